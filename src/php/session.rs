//! The save handler `redis_shard`. This file adds the INI settings, compression and warnings to `crate::session`.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::convert::packing::Unpacker;
use super::engine::{self, Opener, SaveHandler};
use super::settings;
use crate::config::{EntryReader, Format, Packing, may_hold_password, parse_save_path};
use crate::error::{ErrorKind, Result};
use crate::session::{Change, Hosts, Locking, Session};

/// The lease of a lock that is renewed, because its request has no `max_execution_time`.
const RENEWED_LEASE: Duration = Duration::from_secs(30);
/// PHP's default for `session.gc_maxlifetime`, in seconds.
const DEFAULT_LIFETIME: i64 = 1440;

/// The settings that differ between our own save handler and phpredis's.
pub struct HandlerSettings {
    /// `None` if locking is off.
    pub locking: Option<Locking>,
    /// Only the compression and its level are used.
    pub packing: Packing,
    /// Whether reading a session also resets its expiry.
    pub refreshes_early: bool,
    /// Whether a request that cannot get the lock goes on with a read-only session.
    pub reads_without_lock: bool,
    /// A parser that is tried on each entry of `session.save_path` before our own.
    pub entry_reader: Option<EntryReader>,
}

pub struct OwnHandler;

impl Opener for OwnHandler {
    fn open(save_path: &str) -> Option<Rc<dyn SaveHandler>> {
        let seconds = |name| settings::value(name).seconds().unwrap_or_default();
        let locking = settings::is_on(settings::SESSION_LOCKING)
            .then(|| locking(seconds(settings::SESSION_LOCK_WAIT), seconds(settings::SESSION_LOCK_EXPIRE)));
        let compression =
            Packing::parse_compression(&settings::value(settings::SESSION_COMPRESSION)).unwrap_or_default();
        let packing = Packing { compression, ..Packing::default() };
        open(
            save_path,
            HandlerSettings { locking, packing, refreshes_early: false, reads_without_lock: false, entry_reader: None },
        )
    }
}

/// Returns the lock's settings, for a request that waits at most `wait` for the lock.
///
/// A `lease` of zero stands for `max_execution_time`. That limit counts only CPU time, so the request may well outlive
/// such a lease. With no `max_execution_time` either, the lock is renewed for as long as its request lasts.
pub fn locking(wait: Duration, lease: Duration) -> Locking {
    let may_outlive_lease = lease.is_zero();
    let limit = if may_outlive_lease {
        settings::value("max_execution_time").positive_seconds().ok()
    } else {
        Some(lease.max(Duration::from_millis(1)))
    };
    Locking { wait, pause: None, lease: limit.unwrap_or(RENEWED_LEASE), is_renewed: limit.is_none(), may_outlive_lease }
}

pub fn open(save_path: &str, settings: HandlerSettings) -> Option<Rc<dyn SaveHandler>> {
    let HandlerSettings { locking, packing, refreshes_early, reads_without_lock, entry_reader } = settings;
    let hosts = ok_or_warn("Cannot open the session", parse_save_path(save_path, entry_reader).and_then(Hosts::new))?;
    let session = RefCell::new(Session::new(hosts, locking, refreshes_early));
    Some(Rc::new(SessionHandler { session, packing, reads_without_lock }))
}

/// Returns the value of `result`, or raises a warning that starts with `what`. The session must not be borrowed during
/// this call, since a warning can run userland code.
fn ok_or_warn<T>(what: &str, result: Result<T>) -> Option<T> {
    let error = match result {
        Ok(value) => return Some(value),
        Err(error) => error,
    };
    // An exception from the user's error handler stays pending in the engine.
    let _ = engine::warning(&format!("{what}: {error}"));
    if let Some(path) = engine::setting("session.save_path").filter(|path| may_hold_password(path)) {
        engine::save_path::hide(path);
    }
    None
}

/// Returns a session's lifetime in seconds.
fn lifetime() -> i64 {
    let seconds = settings::value("session.gc_maxlifetime").int().filter(|&seconds| seconds > 0);
    seconds.unwrap_or(DEFAULT_LIFETIME).min(i32::MAX.into())
}

struct SessionHandler {
    session: RefCell<Session>,
    packing: Packing,
    reads_without_lock: bool,
}

impl SessionHandler {
    /// Returns the session's bytes as they are stored.
    fn read_stored(&self, id: &[u8]) -> Result<Vec<u8>> {
        let stored = self.session.borrow_mut().read(id, lifetime());
        if !self.reads_without_lock || !stored.as_ref().is_err_and(|error| error.kind() == ErrorKind::Lock) {
            return stored;
        }
        let stored = self.session.borrow_mut().read_without_lock(id)?;
        // This is phpredis's message. An exception from the user's error handler stays pending in the engine.
        let _ = engine::warning("Failed to acquire session lock, session will be read only");
        Ok(stored)
    }

    fn change(&self, id: &[u8], change: Change<'_>, what: &str) -> Option<()> {
        let changed = self.session.borrow_mut().change(id, change, lifetime());
        ok_or_warn(what, changed)
    }
}

impl SaveHandler for SessionHandler {
    /// Reads the session. Data that does not decompress is returned as it is, so compression can be turned on at any
    /// time.
    fn read(&self, id: &[u8]) -> Option<Vec<u8>> {
        let unpacker = Unpacker::new(Format { packing: self.packing, ..Format::default() });
        let data = self.read_stored(id).and_then(|stored| Ok(unpacker.uncompress(&stored)?.unwrap_or(stored)));
        ok_or_warn("Cannot read the session", data)
    }

    fn write(&self, id: &[u8], data: &[u8]) -> Option<()> {
        let compressed = self.packing.compression.compress(data, self.packing.compression_level);
        self.change(id, Change::Write(compressed.as_deref().unwrap_or(data)), "Cannot write the session")
    }

    fn touch(&self, id: &[u8]) -> Option<()> {
        self.change(id, Change::Touch, "Cannot extend the session's lifetime")
    }

    fn destroy(&self, id: &[u8]) -> Option<()> {
        self.change(id, Change::Destroy, "Cannot destroy the session")
    }

    fn exists(&self, id: &[u8]) -> bool {
        self.session.borrow_mut().exists(id, lifetime())
    }

    fn close(&self) -> Option<()> {
        let closed = self.session.borrow_mut().close();
        ok_or_warn("Cannot unlock the session", closed)
    }

    /// Unlocks the session and ignores a failure, after which the lock expires by itself.
    fn abandon(&self) {
        let _ = self.session.borrow_mut().close();
    }
}
