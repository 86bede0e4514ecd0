//! One server's share of an exchange: the commands to send, and afterwards their replies or their failure.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::connection::setup::{RunId, Setup, UNKNOWN_RUN_ID};
use super::failure::Failure;
use super::stats::{self, ServerState};
use crate::buffer::Buffer;
use crate::config::Server;
use crate::resp::{Reply, encode};
use crate::system::Instant;

/// Which of its owner's connections a batch may use. The numbers are the ids of `Pin`s.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Affinity {
    /// Any connection, even one that a WATCH has pinned.
    Any,
    Unpinned,
    /// An unpinned connection, which becomes pinned afterwards.
    ToPin(u64),
    /// The pinned connection. The batch fails if that connection is gone.
    Pinned(u64),
    /// An unpinned connection, which its owner keeps for the next command even if sockets are shared.
    RetainSocket,
}

/// How a batch may get past a circuit breaker that is open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BreakerBypass {
    None,
    /// The batch may probe the server without waiting for the pause between probes. Health checks do this.
    SkipPause,
    /// The batch is sent if a socket is open. A Redlock's release does this, since its SET may be on that socket.
    IfConnected,
}

/// What a call asks of each connection that it uses.
#[derive(Clone, Copy)]
pub struct ConnectionOptions {
    pub affinity: Affinity,
    /// The call changes a setting of the connection, so no other object may have the connection afterwards.
    pub changes_state: bool,
    /// The call fails at once on a connection that is still waiting for this many replies to earlier calls.
    pub max_pending_replies: usize,
    pub breaker_bypass: BreakerBypass,
}

impl ConnectionOptions {
    pub fn with_affinity(affinity: Affinity) -> Self {
        Self { affinity, changes_state: false, max_pending_replies: usize::MAX, breaker_bypass: BreakerBypass::None }
    }
}

impl Default for ConnectionOptions {
    fn default() -> Self {
        Self::with_affinity(Affinity::Any)
    }
}

/// Which connection carried a batch, and when.
#[derive(Clone, Copy)]
pub struct RoundTrip {
    /// The id of the connection that took the commands. `None` if no connection did.
    pub connection: Option<u64>,
    /// When that connection became ready for commands.
    pub opened_at: Instant,
    /// Which redis-server that connection leads to, if the connection has been asked.
    pub run_id: RunId,
    /// How many bytes of the commands may have reached the server.
    pub sent: usize,
    /// When the exchange began. It is set together with `took_nanos`.
    pub started: Instant,
    /// The time from the start of the exchange to the batch's last reply.
    pub took_nanos: u64,
}

impl RoundTrip {
    pub const NONE: Self = Self {
        connection: None,
        opened_at: Instant::from_bits(0),
        run_id: UNKNOWN_RUN_ID,
        sent: 0,
        started: Instant::from_bits(0),
        took_nanos: 0,
    };
}

/// What the next replies on a connection are for.
#[derive(Clone, Copy)]
pub(super) enum ExpectedReply {
    /// The reply to a setup command. No batch's commands are sent until it has come.
    Setup(Setup),
    /// The reply to a SELECT that has succeeded on this connection before.
    Select,
    /// This many replies for the current batch.
    Deliver(usize),
    /// This many replies for a call that has returned.
    Discard(usize),
}

pub struct ServerBatch {
    pub server: Arc<Server>,
    pub connect_timeout: Duration,
    /// False if the server's address may be out of date, so that only a connection that is already open may be used.
    pub may_connect: bool,
    /// False while the server is being replaced. The batch then fails unsent if it `is_unrepeatable`.
    pub accepts_writes: bool,
    pub options: ConnectionOptions,
    /// The batch has a command that must not be sent twice, so its connection is first checked for a hang-up.
    pub is_unrepeatable: bool,
    /// The connection must first verify that the server allows MULTI.
    pub uses_multi: bool,
    /// The connection must first ask the server for its `run_id`.
    pub needs_run_id: bool,
    /// The caller will take the connection, and may pass it to another process.
    pub will_pass_connection_on: bool,
    /// The batch takes whatever messages arrive, and reaching the deadline is not a failure.
    pub is_subscription: bool,
    /// The batch is the circuit breaker's PING. It is not counted as a call, and its connection is not kept.
    pub(super) is_probe_ping: bool,
    /// The server's counters and circuit breaker, once the exchange has looked them up.
    pub(super) server_state: Option<&'static ServerState>,
    /// The encoded commands, until a connection takes them.
    pub(super) outgoing: Buffer,
    pub(super) expected_replies: SmallVec<[ExpectedReply; 2]>,
    /// The dbs that the commands use, in the order of their first use.
    pub(super) dbs: SmallVec<[u32; 2]>,
    /// The db of the last command. `None` if `select` has not been called.
    pub(super) last_db: Option<u32>,

    /// The bytes that were received.
    pub incoming: Buffer,
    /// Where each reply starts in `incoming`.
    pub reply_starts: SmallVec<[usize; 2]>,
    pub has_error_replies: bool,
    /// Whether any bytes came, even if no complete reply did.
    pub has_received: bool,
    pub round_trip: RoundTrip,
    pub failure: Option<Failure>,
    pub(super) is_finished: bool,
    /// Whether a timeout expired during the TCP connect.
    pub(super) timed_out_connecting: bool,
}

impl ServerBatch {
    #[inline(always)]
    pub fn new(server: Arc<Server>, connect_timeout: Duration) -> Self {
        Self {
            server,
            connect_timeout,
            may_connect: true,
            accepts_writes: true,
            is_unrepeatable: false,
            uses_multi: false,
            needs_run_id: false,
            will_pass_connection_on: false,
            is_subscription: false,
            is_probe_ping: false,
            server_state: None,
            outgoing: Buffer::default(),
            expected_replies: SmallVec::new(),
            dbs: SmallVec::new(),
            last_db: None,
            incoming: Buffer::default(),
            reply_starts: SmallVec::new(),
            has_error_replies: false,
            has_received: false,
            options: ConnectionOptions::default(),
            round_trip: RoundTrip::NONE,
            failure: None,
            is_finished: false,
            timed_out_connecting: false,
        }
    }

    /// Makes the commands that are pushed after this call run in `db`.
    #[inline(always)]
    pub fn select(&mut self, db: u32) {
        if self.last_db == Some(db) {
            return;
        }
        if self.last_db.is_none() {
            // The connection selects the first db, if it is not in that db already.
            self.dbs.push(db);
        } else {
            write_select(self.outgoing.for_writing(), db);
            self.expected_replies.push(ExpectedReply::Select);
            if !self.dbs.contains(&db) {
                self.dbs.push(db);
            }
        }
        self.last_db = Some(db);
    }

    /// Makes a batch with no commands verify that `db` can be selected. The connection need not end up in that db.
    pub fn verify_db(&mut self, db: u32) {
        self.dbs.push(db);
    }

    /// Adds encoded commands, and the number of replies that they will get.
    #[inline(always)]
    pub fn push(&mut self, wire: &[u8], replies: usize) {
        self.outgoing.for_writing().extend_from_slice(wire);
        match self.expected_replies.last_mut() {
            Some(ExpectedReply::Deliver(count)) => *count += replies,
            _ if replies > 0 => self.expected_replies.push(ExpectedReply::Deliver(replies)),
            _ => {}
        }
    }

    /// Returns the length of the commands that have been added so far.
    pub fn outgoing_len(&self) -> usize {
        self.outgoing.len()
    }

    /// Returns whether the batch has all its replies, or has failed.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub fn reply(&self, index: usize) -> Option<Reply<'_>> {
        self.incoming.get(*self.reply_starts.get(index)?..).filter(|bytes| !bytes.is_empty()).map(Reply)
    }

    pub fn replies(&self) -> impl Iterator<Item = Reply<'_>> {
        (0..self.reply_starts.len()).filter_map(|index| self.reply(index))
    }

    #[cold]
    pub(super) fn fail(&mut self, failure: Failure) {
        self.server_state = self.server_state.or_else(|| stats::state_of(&self.server));
        self.count_failure(&failure);
        self.fail_uncounted(failure);
    }

    /// Returns whether an exchange has yet to give the batch's commands to a connection, or to fail the batch.
    #[inline(always)]
    pub(super) fn is_unsent(&self) -> bool {
        !self.is_finished && self.round_trip.connection.is_none()
    }

    /// Makes a batch whose login was refused unsent again.
    pub(super) fn forget_refusal(&mut self) {
        self.failure = None;
        self.is_finished = false;
        self.has_received = false;
        self.has_error_replies = false;
    }

    /// Fails the batch without counting an error for the server. Nothing was sent, and the caller will try again.
    pub(super) fn fail_uncounted(&mut self, failure: Failure) {
        self.failure = Some(failure);
        self.is_finished = true;
    }
}

pub(super) fn write_select(out: &mut Vec<u8>, db: u32) {
    encode::command(out, &[b"SELECT", itoa::Buffer::new().format(db).as_bytes()]);
}
