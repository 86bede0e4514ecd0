//! Why a server's batch did not get all its replies.

use std::fmt::Display;

use crate::error::{Error, ErrorKind, Fault};
use crate::resp::{MAX_DEPTH, ScanError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The connect failed.
    Unreached,
    LoginRefused,
    /// The db or the TLS handshake was refused.
    Misconfigured,
    MultiRefused,
    PoolExhausted,
    Lost,
    TimedOut,
    /// The reply is past a limit.
    Oversized,
}

impl Cause {
    pub fn is_before_any_command(self) -> bool {
        !matches!(self, Self::Lost | Self::TimedOut | Self::Oversized)
    }
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    detail: String,
    fault: Option<Fault>,
}

impl Failure {
    #[cold]
    pub fn new(cause: Cause, detail: impl Into<String>) -> Self {
        let fault = matches!(cause, Cause::Lost | Cause::TimedOut).then_some(Fault::Unanswered);
        Self { cause, detail: detail.into(), fault }
    }

    pub(super) fn with_fault(self, fault: Fault) -> Self {
        Self { fault: Some(fault), ..self }
    }

    pub(super) fn unreached(why: impl Display) -> Self {
        Self::new(Cause::Unreached, format!("cannot connect: {why}")).with_fault(Fault::Unreached(why.to_string()))
    }

    pub(super) fn tls_refused(why: impl Display) -> Self {
        Self { cause: Cause::Misconfigured, ..Self::unreached(why) }
    }

    pub(super) fn unreadable(error: ScanError) -> Self {
        match error {
            ScanError::Malformed => Self::new(Cause::Lost, "protocol error: the reply is malformed"),
            ScanError::TooDeep => {
                Self::new(Cause::Oversized, format!("the reply is nested too deep, over {MAX_DEPTH} levels"))
            }
            ScanError::TooLarge => {
                Self::new(Cause::Oversized, "the reply is too large for what is left of memory_limit")
            }
        }
    }

    /// The error of a command that changed nothing.
    pub fn error(&self, shard: &str) -> Error {
        let kind = match self.cause {
            Cause::Unreached | Cause::Lost | Cause::TimedOut => ErrorKind::Connection,
            Cause::LoginRefused => ErrorKind::Auth,
            Cause::Misconfigured => ErrorKind::Misconfigured,
            Cause::MultiRefused => ErrorKind::Server,
            Cause::PoolExhausted => ErrorKind::PoolExhausted,
            Cause::Oversized => ErrorKind::Refused,
        };
        Error::on_shard(kind, shard, &self.detail).with_fault(self.fault.clone())
    }

    /// The error of a write that had been sent.
    pub fn error_after_write(&self, shard: &str) -> Error {
        let kind = if self.cause == Cause::Oversized { ErrorKind::Refused } else { ErrorKind::OutcomeUnknown };
        self.error(shard).with_remark(kind, "the write may have been applied")
    }
}
