//! The one error type. Its kind tells the caller what it may do next, above all whether the command may have run.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use crate::resp::{ErrorCode, ErrorLine};

const CROSS_SLOT_ADVICE: &str = "; the server keeps its keys in slots, so connect with RedisShard::cluster(), or set the \
                                 option proxy, or give the keys or the queue a common {tag}";

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// An argument or option has a bad value. Nothing was sent.
    Value,
    /// An argument has the wrong type. Nothing was sent.
    Type,
    /// The call is not possible in this state or configuration, or it exceeded a limit.
    Refused,
    /// The PHP object has no state, because its constructor was not run.
    Unconstructed,
    /// A key cannot be moved to another shard without manual intervention.
    Immovable,
    /// The server was not reached, or a read got no reply. Safe to repeat.
    Connection,
    /// The server refused the login.
    Auth,
    /// The server refused the db, or the TLS handshake was rejected by either side.
    Misconfigured,
    /// A write was sent and no reply came.
    OutcomeUnknown,
    /// The server answered with an error.
    Server,
    /// The command needs one shard, but its keys or its scope span several.
    CrossShard,
    /// No socket of the shared pool became free in time.
    PoolExhausted,
    /// A Redlock operation failed.
    Lock,
    /// Another worker claimed the job before this worker had recorded its result.
    ClaimLost,
    JobTimeout,
    /// Userland code threw, exited or hit a fatal error. PHP holds the details.
    Userland,
}

/// What went wrong between the client and a server. phpredis's classes build their own messages from it.
#[derive(Clone, Debug)]
pub enum TransportFault {
    /// Connecting failed. Holds the system's error text.
    Unreachable(String),
    /// The circuit breaker or a full server declined the connection. Holds the reason.
    Declined(String),
    /// The server refused the login or the SELECT. Holds its error reply, without the password.
    SetupRefused(String),
    /// The connection was lost, or the reply did not come in time.
    NoReply,
    /// The server answered, but a failover has replaced it since.
    Replaced,
}

/// An error with its kind, its message and the shards involved. It is cheap to clone, because one lost connection fails
/// every command that was sent on it.
#[derive(Clone, Debug)]
pub struct Error(Arc<ErrorDetails>);

#[derive(Clone, Debug)]
struct ErrorDetails {
    kind: ErrorKind,
    /// The cause, optionally followed by a remark on what became of the data.
    message: String,
    /// The length of the cause at the start of `message`.
    cause_length: usize,
    /// The names of the shards that failed.
    shards: Vec<String>,
    /// The server's error reply, if that is the cause.
    reply: Option<String>,
    fault: Option<TransportFault>,
}

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::build(kind, message.into(), Vec::new(), None)
    }

    fn build(kind: ErrorKind, message: String, shards: Vec<String>, reply: Option<String>) -> Self {
        Self(Arc::new(ErrorDetails { kind, cause_length: message.len(), message, shards, reply, fault: None }))
    }

    pub fn on_shard(kind: ErrorKind, shard: &str, cause: &str) -> Self {
        Self::build(kind, format!("{shard}: {cause}"), vec![shard.to_owned()], None)
    }

    pub fn from_reply(shard: String, line: ErrorLine<'_>) -> Self {
        let text = line.text();
        let advice = if line.code() == ErrorCode::CrossSlot { CROSS_SLOT_ADVICE } else { "" };
        Self::build(ErrorKind::Server, format!("{text} (on {shard}){advice}"), vec![shard], Some(text))
    }

    /// The error for a write that was acknowledged by a primary which a failover has since replaced.
    pub fn primary_replaced(shard: &str) -> Self {
        let error = Self::on_shard(ErrorKind::OutcomeUnknown, shard, "a failover has replaced this primary");
        error
            .with_remark(ErrorKind::OutcomeUnknown, "the write may have been lost")
            .with_fault(Some(TransportFault::Replaced))
    }

    pub fn value(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Value, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// Joins the errors of one call into one. Returns `None` if there are none.
    ///
    /// An unknown outcome decides the kind, since it forbids a blind retry. Next comes a failure that waiting cannot
    /// fix. Otherwise the first error decides.
    pub fn join<'a>(errors: impl IntoIterator<Item = &'a Error>) -> Option<Self> {
        const MAX_CAUSES: usize = 16;
        let rank = |kind| match kind {
            ErrorKind::OutcomeUnknown => 0,
            ErrorKind::Auth | ErrorKind::Misconfigured => 1,
            _ => 2,
        };
        let mut kind = None;
        let mut first_fault = None;
        let mut causes = Vec::new();
        let mut shards = Vec::new();
        let mut seen_shards = HashSet::new();
        for error in errors {
            if kind.is_none_or(|kind| rank(error.kind()) < rank(kind)) {
                kind = Some(error.kind());
            }
            first_fault = first_fault.or(error.fault());
            if causes.len() < MAX_CAUSES && !causes.contains(&error.message()) {
                causes.push(error.message());
            }
            for shard in error.shards() {
                if seen_shards.insert(shard) {
                    shards.push(shard.clone());
                }
            }
        }
        let fault = if causes.len() == 1 { first_fault.cloned() } else { None };
        Some(Self::build(kind?, causes.join("; "), shards, None).with_fault(fault))
    }

    /// Like `reworded`, with the same kind and with `subject` put before the message.
    pub fn about(&self, subject: impl fmt::Display) -> Self {
        self.reworded(self.kind(), format!("{subject}: {self}"))
    }

    /// A new error about the same shards. It keeps neither the server's reply nor the transport fault.
    pub fn reworded(&self, kind: ErrorKind, message: String) -> Self {
        Self::build(kind, message, self.shards().to_vec(), None)
    }

    /// An error with the same cause. `remark` says what became of the data, and replaces any earlier remark.
    pub fn with_remark(&self, kind: ErrorKind, remark: &str) -> Self {
        let message = format!("{}; {remark}", self.cause());
        Self(Arc::new(ErrorDetails { kind, message, ..ErrorDetails::clone(&self.0) }))
    }

    pub fn with_fault(mut self, fault: Option<TransportFault>) -> Self {
        Arc::make_mut(&mut self.0).fault = fault;
        self
    }

    pub fn fault(&self) -> Option<&TransportFault> {
        self.0.fault.as_ref()
    }

    pub fn is_server_replaced(&self) -> bool {
        matches!(self.fault(), Some(TransportFault::Replaced))
    }

    /// The message without its remark.
    pub fn cause(&self) -> &str {
        &self.0.message[..self.0.cause_length]
    }

    /// The remark on what became of the data, including the `; ` before it. Empty if there is no remark.
    pub fn remark(&self) -> &str {
        &self.0.message[self.0.cause_length..]
    }

    /// The same error after the outcome has been found out. `remark` states the outcome.
    pub fn with_known_outcome(&self, remark: &str) -> Self {
        let kind = if self.kind() == ErrorKind::OutcomeUnknown { ErrorKind::Connection } else { self.kind() };
        self.with_remark(kind, remark)
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn shards(&self) -> &[String] {
        &self.0.shards
    }

    /// The server's error reply, if that is the cause.
    pub fn reply(&self) -> Option<ErrorLine<'_>> {
        self.0.reply.as_ref().map(|text| ErrorLine(text.as_bytes()))
    }

    pub fn code(&self) -> Option<ErrorCode> {
        self.reply().map(ErrorLine::code)
    }

    /// Returns whether a shard is down for now. A refused login, db or certificate does not count: it would not go
    /// away.
    pub fn is_outage(&self) -> bool {
        let is_restarting =
            matches!(self.code(), Some(ErrorCode::Loading | ErrorCode::MasterDown | ErrorCode::ClusterDown));
        // The shared sockets run out when a frozen shard holds them all.
        matches!(self.kind(), ErrorKind::Connection | ErrorKind::PoolExhausted) || is_restarting
    }

    /// False only if the command is known to have changed nothing.
    pub fn may_have_run(&self) -> bool {
        use ErrorKind::*;
        match self.reply() {
            Some(line) => !line.proves_nothing_ran(),
            None => !matches!(self.kind(), Connection | Auth | Misconfigured | PoolExhausted),
        }
    }

    /// Whether a later retry may succeed without manual intervention.
    pub fn is_transient(&self) -> bool {
        match self.kind() {
            ErrorKind::Server => self.code().is_some_and(ErrorCode::is_transient),
            ErrorKind::Auth | ErrorKind::Misconfigured | ErrorKind::Immovable => false,
            _ => true,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message())
    }
}

/// Formats a key or a name for a message: quoted, escaped and of bounded length.
pub fn quoted(bytes: &[u8]) -> String {
    const LONGEST: usize = 160;
    match bytes.split_at_checked(LONGEST) {
        Some((head, [_, ..])) => format!("\"{}...\"", head.escape_ascii()),
        _ => format!("\"{}\"", bytes.escape_ascii()),
    }
}
