//! One error type, divided by what the caller may do next.

use std::fmt;
use std::sync::Arc;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// An argument or option has a bad value. Nothing was sent.
    Value,
    /// An argument has the wrong type. Nothing was sent.
    Type,
    /// The call cannot be served in this state or configuration, or went past a limit.
    Refused,
    /// The server was not reached, or a read got no reply. Safe to repeat.
    Connection,
    /// A write was sent and no reply came.
    OutcomeUnknown,
    /// The server answered with an error.
    Server,
    CrossShard,
    PoolExhausted,
    Lock,
    /// Userland code threw, exited or died. The host knows the rest.
    Userland,
}

/// Cheap to clone, because one lost link fails every command that was on it.
#[derive(Clone, Debug)]
pub struct Error(Arc<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    shards: Vec<String>,
}

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::on_shards(kind, message, Vec::new())
    }

    pub fn on_shards(kind: ErrorKind, message: impl Into<String>, shards: Vec<String>) -> Self {
        Self(Arc::new(Details { kind, message: message.into(), shards }))
    }

    pub fn on_shard(kind: ErrorKind, shard: &str, cause: &str) -> Self {
        Self::on_shards(kind, format!("{shard}: {cause}"), vec![shard.to_owned()])
    }

    pub fn value(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Value, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// Joins the failures of one call. An unknown outcome outranks the rest: it forbids a blind repeat.
    pub fn join<'a>(errors: impl IntoIterator<Item = &'a Error>) -> Option<Self> {
        const MOST_CAUSES: usize = 16;
        let mut causes: Vec<&str> = Vec::new();
        let mut shards: Vec<String> = Vec::new();
        let mut kind = None;
        for error in errors {
            if kind.is_none() || error.kind() == ErrorKind::OutcomeUnknown {
                kind = Some(error.kind());
            }
            if causes.len() < MOST_CAUSES && !causes.contains(&error.message()) {
                causes.push(error.message());
            }
            for shard in error.shards() {
                if !shards.contains(shard) {
                    shards.push(shard.clone());
                }
            }
        }
        Some(Self::on_shards(kind?, causes.join("; "), shards))
    }

    /// The same error, with `subject` saying what it is about.
    pub fn about(&self, subject: impl fmt::Display) -> Self {
        self.reworded(self.kind(), format!("{subject}: {self}"))
    }

    pub fn reworded(&self, kind: ErrorKind, message: String) -> Self {
        Self::on_shards(kind, message, self.shards().to_vec())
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
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message())
    }
}

/// A key or name as it may stand in a message: quoted, escaped and of bounded length.
pub fn quoted(bytes: &[u8]) -> String {
    const LONGEST: usize = 160;
    match bytes.split_at_checked(LONGEST) {
        Some((head, [_, ..])) => format!("\"{}...\"", head.escape_ascii()),
        _ => format!("\"{}\"", bytes.escape_ascii()),
    }
}

/// A server's error line, less the arguments that "unknown command" echoes: they hold values and passwords.
pub fn server_text(line: &[u8]) -> String {
    let end = memchr::memmem::find(line, b", with args beginning with").unwrap_or(line.len());
    String::from_utf8_lossy(&line[..end]).into_owned()
}
