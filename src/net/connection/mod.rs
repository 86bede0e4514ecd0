//! One connection to a server, as a state machine that never waits. After any `Err` it must be dropped.
//!
//! A connection first *opens*: it connects, does the TLS handshake, and sends its setup commands, such as AUTH and
//! SELECT. Only when those have succeeded is it *ready* for a batch's commands.
//!
//! For every command that it sends, the connection queues an `ExpectedReply`. If a call returns before its replies have
//! come, their entries become `Discard`. So a late reply can never reach another call.
//!
//! | File | Contents |
//! | --- | --- |
//! | `mod.rs` | The state, and sending |
//! | `opening.rs` | Connecting, and the time limit on opening |
//! | `setup.rs` | The setup commands, and the checks of their replies |
//! | `login.rs` | When to send AUTH |
//! | `receiving.rs` | Reading replies, and giving them to the batch |
//! | `sharing.rs` | Conversion to and from an idle socket of the shared pool |

mod login;
mod opening;
mod receiving;
pub(super) mod setup;
mod sharing;

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::mem;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Zeroable;
pub use login::LastLogin;
use rustix::net::SocketAddrAny;
use setup::RunId;
pub use setup::{UNKNOWN_RUN_ID, identifies_server};
use smallvec::SmallVec;

use super::failure::{Cause, Failure};
use super::server_batch::{Affinity, ExpectedReply, ServerBatch, write_select};
use super::stats::ServerState;
use super::stream::Stream;
use crate::buffer::Buffer;
use crate::config::Server;
use crate::resp::Scanner;
use crate::runtime;
use crate::system::sha256::Digest;
use crate::system::{Instant, next_id};

/// Before a read, a socket that was used this recently is not checked for a hang-up. A read can be sent again anyway.
const ASSUMED_ALIVE_FOR: Duration = Duration::from_millis(1);

pub struct Connection {
    pub id: u64,
    pub server: Arc<Server>,
    /// The server's counters and circuit breaker. `None` if the table of servers is full.
    pub server_state: Option<&'static ServerState>,
    stream: Stream,
    /// When the connection became ready for commands. Until then, when it was created.
    pub opened_at: Instant,
    pub last_used: Instant,
    /// False if the connection must be closed after the current batch.
    pub is_reusable: bool,
    pub is_subscribed: bool,
    /// A command has changed a setting of the connection, so no other object may use it.
    pub has_changed_state: bool,
    /// Set on a new connection that may leave this process, so that its TLS session becomes portable.
    pub will_be_shared: bool,
    /// The server's `tls_digest` from before the handshake.
    tls_digest: Digest,

    /// While the connect is under way: the addresses that are left to try, the next one last.
    untried_addresses: Option<Vec<SocketAddrAny>>,
    addresses_tried: u32,
    /// While the connection is opening: when opening began.
    opening_since: Option<Instant>,

    write_buffer: Buffer,
    /// How many bytes of `write_buffer` have been sent.
    written: usize,
    read_buffer: Buffer,
    /// How many bytes of `read_buffer` are complete replies.
    consumed: usize,
    scanner: Scanner,
    expected_replies: VecDeque<ExpectedReply>,
    /// Whether any reply has ever come.
    has_answered: bool,
    /// Set if a call has returned with replies pending, and nothing has arrived since.
    silent_since: Option<Instant>,

    pub last_login: LastLogin,
    /// Another password of the same user, which the borrower of a shared socket has proven on another socket.
    pub equivalent_password: Option<Digest>,
    /// How many setup commands have no reply yet.
    pending_setups: usize,
    /// The selected db, once all queued commands have run.
    db: u32,
    /// The dbs whose SELECT has been sent as a setup command, and so is known to succeed on a ready connection.
    verified_dbs: SmallVec<[u32; 4]>,
    /// The same for MULTI.
    is_multi_verified: bool,
    run_id: RunId,
}

impl Connection {
    fn new(
        stream: Stream,
        server: &Arc<Server>,
        server_state: Option<&'static ServerState>,
        opened_at: Instant,
    ) -> Box<Self> {
        Box::new(Self {
            id: next_id(),
            server: Arc::clone(server),
            server_state,
            stream,
            opened_at,
            last_used: opened_at,
            is_reusable: true,
            is_subscribed: false,
            has_changed_state: false,
            will_be_shared: false,
            tls_digest: Digest::default(),
            untried_addresses: None,
            addresses_tried: 1,
            opening_since: None,
            write_buffer: Buffer::default(),
            written: 0,
            read_buffer: Buffer::default(),
            consumed: 0,
            scanner: Scanner::new(runtime::allocation_costs()),
            expected_replies: VecDeque::new(),
            has_answered: false,
            silent_since: None,
            last_login: LastLogin::zeroed(),
            equivalent_password: None,
            pending_setups: 0,
            db: 0,
            verified_dbs: SmallVec::new(),
            is_multi_verified: false,
            run_id: UNKNOWN_RUN_ID,
        })
    }

    /// Returns whether the connection may take a batch's commands.
    pub fn is_ready(&self) -> bool {
        !self.is_connecting() && self.pending_setups == 0 && !self.stream.is_handshaking()
    }

    /// Returns whether a connection from a pool can take `batch`, as far as that can be seen without waiting.
    #[inline(always)]
    pub fn is_usable_for(&mut self, batch: &ServerBatch, now: Instant) -> bool {
        if !batch.is_unrepeatable && !self.expects_replies() && now < self.last_used + ASSUMED_ALIVE_FOR {
            return true;
        }
        // `is_alive` would discard a subscription's messages.
        let is_subscribed = batch.is_subscription && matches!(batch.options.affinity, Affinity::Pinned(_));
        is_subscribed || self.is_alive(now)
    }

    /// Moves the batch's commands to the write buffer of a ready connection. Returns where they start in that buffer.
    #[inline(always)]
    pub fn queue_commands(&mut self, batch: &mut ServerBatch) -> usize {
        if self.opening_since.take().is_some() {
            self.opened_at = Instant::now();
        }
        batch.round_trip.connection = Some(self.id);
        batch.round_trip.opened_at = self.opened_at;
        batch.round_trip.run_id = self.run_id;
        batch.round_trip.sent = batch.outgoing.len();
        self.has_changed_state |= batch.options.changes_state;
        self.is_subscribed |= batch.is_subscription;

        if let (Some(&first_db), Some(last_db)) = (batch.dbs.first(), batch.last_db) {
            if first_db != self.db {
                write_select(self.write_buffer.for_writing(), first_db);
                self.expected_replies.push_back(ExpectedReply::Select);
            }
            self.db = last_db;
        }

        let start = self.write_buffer.len();
        if start == 0 {
            mem::swap(&mut self.write_buffer, &mut batch.outgoing);
        } else {
            self.write_buffer.append(&mut batch.outgoing);
        }
        for &expected in &batch.expected_replies {
            self.expected_replies.push_back(expected);
        }
        start
    }

    /// Sends as much of the write buffer as the socket takes without waiting.
    #[inline(always)]
    pub fn flush(&mut self) -> Result<(), Failure> {
        if self.is_connecting() || !self.has_unsent() {
            return Ok(());
        }
        let unsent = &self.write_buffer[self.written..];
        self.stream.send(unsent, &mut self.written).map_err(|cause| self.failure_from_io(&cause))
    }

    /// Returns how many bytes of the write buffer have been sent.
    pub fn written(&self) -> usize {
        self.written
    }

    pub fn has_unsent(&self) -> bool {
        self.stream.has_unsent() || (self.written < self.write_buffer.len() && !self.stream.is_handshaking())
    }

    pub fn has_answered(&self) -> bool {
        self.has_answered
    }

    /// Returns the socket, with the events that the connection waits for.
    pub fn poll_fd(&self) -> libc::pollfd {
        let writable = if self.is_connecting() || self.has_unsent() { libc::POLLOUT } else { 0 };
        libc::pollfd { fd: self.stream.as_fd().as_raw_fd(), events: libc::POLLIN | writable, revents: 0 }
    }

    pub fn is_older_than(&self, age: Duration, now: Instant) -> bool {
        now > self.opened_at + age
    }

    /// Returns whether the server has lately refused a connection because it is at its `maxclients`.
    pub fn is_to_full_server(&self, now: Instant) -> bool {
        self.server_state.is_some_and(|server_state| server_state.is_full(now))
    }

    pub fn into_stream(self) -> Stream {
        self.stream
    }

    /// Classifies an error of the socket or of TLS by how far the connection had come.
    #[cold]
    fn failure_from_io(&self, cause: &io::Error) -> Failure {
        let is_opening = self.opening_since.is_some();
        let is_tls_error = matches!(cause.kind(), ErrorKind::InvalidData | ErrorKind::PermissionDenied);
        if is_opening && self.stream.is_handshaking() && !is_tls_error {
            Failure::unreachable(format_args!("TLS handshake: {cause}"))
        } else if !self.has_answered && cause.kind() == ErrorKind::PermissionDenied {
            // In TLS 1.3 a server refuses the client's certificate only after the handshake.
            Failure::tls_refused(cause)
        } else if is_opening {
            Failure::unreachable(cause)
        } else {
            Failure::new(Cause::Lost, format!("connection lost: {cause}"))
        }
    }
}
