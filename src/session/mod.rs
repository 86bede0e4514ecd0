//! PHP's sessions in Redis, on the hosts and under the keys that phpredis would choose.
//!
//! PHP opens the handler, reads a session, then writes, touches or destroys it, and closes the handler. With locking,
//! one round trip locks and reads the session, and one writes and unlocks it. The write checks the lock's token, so a
//! request that has lost its lock cannot overwrite another request's data.
//!
//! No error message contains a session's id, since the id is as good as a password.
//!
//! - `hosts`: which host has a session, and under which keys.
//! - `alias`: an entry of the save path whose host is an alias.
//! - `lock`: the session's lock.

mod alias;
mod hosts;
mod lock;

pub use hosts::Hosts;
use lock::LockedSession;
pub use lock::Locking;

use crate::error::{Error, Result};

/// What a request does to its session at the end.
#[derive(Clone, Copy)]
pub enum Change<'a> {
    Write(&'a [u8]),
    /// Resets the session's expiry.
    Touch,
    Destroy,
}

impl<'a> Change<'a> {
    /// Returns the command's name, and its arguments after the key.
    fn command(self, lifetime: &'a str) -> (&'static [u8], Vec<&'a [u8]>) {
        match self {
            Self::Write(data) => (b"SETEX", vec![lifetime.as_bytes(), data]),
            Self::Touch => (b"EXPIRE", vec![lifetime.as_bytes()]),
            Self::Destroy => (b"DEL", Vec::new()),
        }
    }
}

/// The result of the read that `Session::exists` has made for the session `id`.
struct Prefetched {
    id: Vec<u8>,
    data: Result<Vec<u8>>,
}

/// What one request knows of its session, from the handler's `open` to its `close`.
pub struct Session {
    hosts: Hosts,
    locking: Option<Locking>,
    /// Whether a read also resets the expiry. Without locking, a request that changes nothing then sends nothing more.
    refreshes_early: bool,
    /// The id of the session that this request has read.
    current: Option<Vec<u8>>,
    /// The current session's lock and data, if locking is on.
    locked: Option<LockedSession>,
    /// Whether the current session was read without its lock, and so must not be changed.
    is_read_only: bool,
    /// Kept from `exists` for the `read` that follows it, which then needs no round trip.
    prefetched: Option<Prefetched>,
}

impl Session {
    pub fn new(hosts: Hosts, locking: Option<Locking>, refreshes_early: bool) -> Self {
        Self { hosts, locking, refreshes_early, current: None, locked: None, is_read_only: false, prefetched: None }
    }

    /// Returns whether a session exists, for strict mode. After a failure it returns true and the following `read`
    /// fails, since false would make PHP start an empty session.
    pub fn exists(&mut self, id: &[u8], lifetime: i64) -> bool {
        let found = match &self.current {
            None => self.begin(id, true, lifetime),
            Some(current) if current == id => return true,
            // PHP checks a new id for a collision. That must leave the current session locked.
            Some(_) => {
                match self.hosts.locate(id).and_then(|location| Ok(location.send(b"EXISTS", &[]).reply(0)?.int())) {
                    Ok(count) => return count == Some(1),
                    Err(error) => Err(error),
                }
            }
        };
        self.prefetched = found.transpose().map(|data| Prefetched { id: id.to_vec(), data });
        self.prefetched.is_some()
    }

    /// Returns a session's data, which is empty for a new session. `lifetime` is in seconds.
    pub fn read(&mut self, id: &[u8], lifetime: i64) -> Result<Vec<u8>> {
        match self.prefetched.take() {
            Some(prefetched) if prefetched.id == id => prefetched.data,
            _ => self.begin(id, false, lifetime).map(Option::unwrap_or_default),
        }
    }

    /// Returns the data of a session whose lock `read` could not get. The session cannot be changed afterwards.
    pub fn read_without_lock(&mut self, id: &[u8]) -> Result<Vec<u8>> {
        self.is_read_only = true;
        Ok(self.hosts.locate(id)?.send(b"GET", &[]).reply(0)?.bytes().unwrap_or_default().to_vec())
    }

    /// Makes `id` the current session, locks it if locking is on, and reads it. Returns `None` if it does not exist.
    /// With `must_exist`, such a session is neither locked nor made current.
    fn begin(&mut self, id: &[u8], must_exist: bool, lifetime: i64) -> Result<Option<Vec<u8>>> {
        if self.current.as_ref().is_some_and(|current| current != id) {
            self.close()?;
        }
        let location = self.hosts.locate(id)?;
        let refresh = if self.refreshes_early { lifetime.to_string() } else { String::new() };
        self.current = Some(id.to_vec());
        self.is_read_only = false;
        let stored = if let Some(locking) = self.locking {
            let locked = self.locked.get_or_insert_with(|| LockedSession::new(locking));
            locked.lock_and_read(&location, must_exist, &refresh)?
        } else if self.refreshes_early {
            location.send(b"GETEX", &[b"EX", refresh.as_bytes()]).reply(0)?.bytes().map(<[u8]>::to_vec)
        } else {
            location.send(b"GET", &[]).reply(0)?.bytes().map(<[u8]>::to_vec)
        };
        if stored.is_none() && must_exist {
            self.current = None;
            self.locked = None;
        }
        Ok(stored)
    }

    /// Applies a change to the session, and unlocks it.
    pub fn change(&mut self, id: &[u8], change: Change<'_>, lifetime: i64) -> Result<()> {
        self.prefetched = None;
        // A handler that wraps this one may write a session that it has not read.
        if self.locking.is_some() && self.current.as_deref() != Some(id) {
            self.begin(id, false, lifetime)?;
        }
        let location = self.hosts.locate(id)?;
        let seconds = lifetime.to_string();
        match (&mut self.locked, change) {
            (_, Change::Touch) if self.is_read_only => Ok(()),
            _ if self.is_read_only => Err(Error::refused("it is read-only, since another request had its lock")),
            (Some(locked), change) => locked.change_and_unlock(&location, change, &seconds),
            (None, Change::Touch) if self.refreshes_early => Ok(()),
            (None, change) => {
                let (name, arguments) = change.command(&seconds);
                location.send(name, &arguments).reply(0)?;
                Ok(())
            }
        }
    }

    /// Unlocks the session, unless a change has done so.
    pub fn close(&mut self) -> Result<()> {
        let Some((id, locked)) = self.current.take().zip(self.locked.take()) else { return Ok(()) };
        locked.unlock(&self.hosts.locate(&id)?)
    }
}
