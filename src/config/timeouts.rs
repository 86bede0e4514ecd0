//! The connect and read timeouts that a client, an alias or php.ini sets.

use std::cell::Cell;
use std::time::Duration;

use super::OptionMap;
use crate::error::Result;
use crate::value::Value;

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const DEFAULT_READ_TIMEOUT: Duration = Duration::from_secs(5);

thread_local! {
    static FROM_INI: Cell<Timeouts> = Cell::default();
}

/// A timeout is `None` if it is not set.
#[derive(Clone, Copy, Default)]
pub struct Timeouts {
    pub connect: Option<Duration>,
    pub read: Option<Duration>,
}

impl Timeouts {
    /// Returns the settings `redis_shard.connect_timeout` and `redis_shard.read_timeout`.
    pub fn from_ini() -> Self {
        FROM_INI.get()
    }

    /// Changes the INI settings. Objects that already exist keep their timeouts.
    pub fn change_ini(change: impl FnOnce(&mut Self)) {
        let mut timeouts = FROM_INI.get();
        change(&mut timeouts);
        FROM_INI.set(timeouts);
    }

    /// Reads the options `connect_timeout` and `read_timeout`.
    pub fn read(given: &mut OptionMap<'_>) -> Result<Self> {
        Ok(Self {
            connect: given.get("connect_timeout", Value::positive_seconds)?,
            read: given.get("read_timeout", Value::positive_seconds)?,
        })
    }

    /// Takes each timeout that is not set from `defaults`.
    pub fn or(self, defaults: Self) -> Self {
        Self { connect: self.connect.or(defaults.connect), read: self.read.or(defaults.read) }
    }

    /// Returns the connect timeout, or else that of php.ini, or else our default.
    pub fn connect_or_default(self) -> Duration {
        self.or(Self::from_ini()).connect.unwrap_or(DEFAULT_CONNECT_TIMEOUT)
    }

    /// Returns the read timeout, or else that of php.ini, or else our default.
    pub fn read_or_default(self) -> Duration {
        self.or(Self::from_ini()).read.unwrap_or(DEFAULT_READ_TIMEOUT)
    }
}
