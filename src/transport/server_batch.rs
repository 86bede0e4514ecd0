//! One server's part of an exchange: what to send, and what came of it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::config::Server;
use crate::error::{Error, ErrorKind};
use crate::resp::{Reply, encode};

/// Which of its owner's sockets a batch may use. The numbers are those of `Pin`s.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// Any, also one that a WATCH has pinned.
    Any,
    Unpinned,
    /// An unpinned one, which stays pinned afterwards.
    Pin(u64),
    /// The pinned one, or fail.
    Pinned(u64),
}

/// What the next replies on a connection are for.
#[derive(Clone, Copy)]
pub(super) enum Expect {
    /// Nothing more is sent until this has succeeded.
    Setup(Setup),
    /// A SELECT that has succeeded on this socket before.
    Select,
    Keep(usize),
    /// Owed to a call that has returned.
    Discard(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Setup {
    Login,
    Role,
    Select(u32),
    Multi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The connect failed, so no command ran.
    Unreached,
    LoginRefused,
    /// The db or the TLS handshake was refused.
    Misconfigured,
    /// The server refused MULTI, so no command was sent.
    Denied,
    Lost,
    TimedOut,
    /// The reply is past a limit.
    Oversized,
    Exhausted,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    pub detail: String,
}

impl Failure {
    #[cold]
    pub(super) fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause, detail: detail.into() }
    }

    pub fn error(&self, shard: &str, write_was_sent: bool) -> Error {
        let kind = match self.cause {
            Cause::Exhausted => ErrorKind::PoolExhausted,
            Cause::Denied => ErrorKind::Server,
            Cause::LoginRefused => ErrorKind::Auth,
            Cause::Misconfigured => ErrorKind::Misconfigured,
            Cause::Oversized => ErrorKind::Refused,
            _ if write_was_sent => ErrorKind::OutcomeUnknown,
            _ => ErrorKind::Connection,
        };
        let error = Error::on_shard(kind, shard, &self.detail);
        if write_was_sent { error.with_remark(kind, "the write may have been applied") } else { error }
    }
}

pub struct ServerBatch {
    pub server: Arc<Server>,
    pub connect_timeout: Duration,
    pub claim: Claim,
    /// It holds a write, so a dead socket must be found before it is sent.
    pub writes: bool,
    pub transacts: bool,
    /// It changes a setting of the connection, which must then be closed instead of pooled.
    pub personalizes: bool,
    /// It is a subscription: it takes whatever arrives, and the deadline is no failure.
    pub listens: bool,
    /// It fails at once on a connection that owes this many replies.
    pub most_owed: usize,
    pub(super) out: Vec<u8>,
    pub(super) expects: SmallVec<[Expect; 2]>,
    /// The dbs that it uses, the first one first.
    pub(super) dbs: SmallVec<[u32; 2]>,
    pub(super) last_db: Option<u32>,

    /// Where each reply is in `buffer`.
    pub replies: Vec<Range<usize>>,
    pub has_errors: bool,
    pub buffer: Vec<u8>,
    pub failure: Option<Failure>,
    /// After a failure, how many of its bytes may have reached the server.
    pub sent: usize,
    pub(super) finished: bool,
}

impl ServerBatch {
    pub fn new(server: Arc<Server>, connect_timeout: Duration) -> Self {
        Self {
            server,
            connect_timeout,
            claim: Claim::Any,
            writes: false,
            transacts: false,
            personalizes: false,
            listens: false,
            most_owed: usize::MAX,
            out: Vec::new(),
            expects: SmallVec::new(),
            dbs: SmallVec::new(),
            last_db: None,
            replies: Vec::new(),
            has_errors: false,
            buffer: Vec::new(),
            failure: None,
            sent: 0,
            finished: false,
        }
    }

    pub fn reserve(&mut self, bytes: usize, replies: usize) {
        self.out.reserve(bytes);
        self.replies.reserve(replies);
    }

    /// The commands pushed after this run in `db`.
    #[inline(always)]
    pub fn select(&mut self, db: u32) {
        if self.last_db == Some(db) {
            return;
        }
        if self.last_db.replace(db).is_some() {
            write_select(&mut self.out, db);
            self.expects.push(Expect::Select);
        }
        if !self.dbs.contains(&db) {
            self.dbs.push(db);
        }
    }

    /// Adds encoded commands, and returns the value that `sent` has once they have all left.
    #[inline(always)]
    pub fn push(&mut self, wire: &[u8], replies: usize) -> usize {
        self.out.extend_from_slice(wire);
        match self.expects.last_mut() {
            Some(Expect::Keep(count)) => *count += replies,
            _ if replies > 0 => self.expects.push(Expect::Keep(replies)),
            _ => {}
        }
        self.out.len()
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    pub fn reply(&self, index: usize) -> Option<Reply<'_>> {
        self.buffer.get(self.replies.get(index)?.clone()).map(Reply)
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        (self.failure, self.finished) = (Some(failure), true);
    }
}

pub(super) fn write_select(out: &mut Vec<u8>, db: u32) {
    encode::command(out, &[b"SELECT", itoa::Buffer::new().format(db).as_bytes()]);
}
