//! The process's sockets. Every connection is either here or leased to a running exchange, so a
//! fatal error in PHP can strand none.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustix::event::{Timespec, poll};

use super::connection::Connection;
use super::fork;
use super::server_batch::{Claim, ServerBatch};

/// How long closing waits for the replies to commands that were left on their way, such as lock releases.
const FLUSH_TIME: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub struct Settings {
    pub max_connections: usize,
    pub max_idle: usize,
    /// Zero means no limit.
    pub idle_timeout: Duration,
    pub persistent: bool,
    pub announce_connects: bool,
}

#[derive(Clone, Copy)]
pub struct Counters {
    pub connects: usize,
    pub reuses: usize,
    pub evictions: usize,
    pub expirations: usize,
}

struct Pooled {
    connection: Box<Connection>,
    /// `None` while it is idle.
    owner: Option<u64>,
    persistent: bool,
    pin: Option<u64>,
    listens: bool,
}

struct Pool {
    entries: Vec<Pooled>,
    leased: usize,
    settings: Settings,
    counters: Counters,
    announcements: Vec<String>,
    generation: u64,
}

const NO_COUNTS: Counters = Counters { connects: 0, reuses: 0, evictions: 0, expirations: 0 };

static POOL: Mutex<Pool> = Mutex::new(Pool {
    entries: Vec::new(),
    leased: 0,
    // The INI entries replace these at start-up.
    settings: Settings {
        max_connections: 1,
        max_idle: 0,
        idle_timeout: Duration::ZERO,
        persistent: false,
        announce_connects: false,
    },
    counters: NO_COUNTS,
    announcements: Vec::new(),
    generation: 0,
});
static HAS_ANNOUNCEMENTS: AtomicBool = AtomicBool::new(false);

fn pool() -> MutexGuard<'static, Pool> {
    let mut pool = POOL.lock();
    let generation = fork::generation();
    if mem::replace(&mut pool.generation, generation) != generation {
        pool.entries.clear();
        pool.counters = NO_COUNTS;
    }
    pool
}

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Pool {
    fn expire(&mut self, now: Instant) {
        let (timeout, before) = (self.settings.idle_timeout, self.entries.len());
        if let Some(oldest) = now.checked_sub(timeout).filter(|_| !timeout.is_zero()) {
            self.entries.retain(|entry| entry.connection.last_used >= oldest || entry.pin.is_some());
            self.counters.expirations += before - self.entries.len();
        }
    }

    /// Takes out the least recently used entry of those that qualify.
    fn evict(&mut self, qualifies: impl Fn(&Pooled) -> bool) -> Option<Pooled> {
        let candidates = self.entries.iter().enumerate().filter(|(_, entry)| qualifies(entry));
        let (index, _) = candidates.min_by_key(|(_, entry)| entry.connection.last_used)?;
        self.counters.evictions += 1;
        Some(self.entries.swap_remove(index))
    }

    /// Evicts until `wanted` more sockets fit under the cap.
    fn make_room(&mut self, wanted: usize) -> bool {
        while self.entries.len() + self.leased + wanted > self.settings.max_connections {
            if self.evict(|entry| entry.pin.is_none()).is_none() {
                return false;
            }
        }
        true
    }

    fn idle(&self) -> usize {
        self.entries.iter().filter(|entry| entry.owner.is_none()).count()
    }
}

/// Ends the ownership of the chosen entries: each stays as idle if it may and there is room, or is closed.
fn release(chosen: impl Fn(&Pooled) -> bool, keep: bool) {
    let mut pool = pool();
    pool.expire(Instant::now());
    let stays = |entry: &Pooled| keep && entry.persistent && entry.pin.is_none();
    let mut closing: Vec<Pooled> = pool.entries.extract_if(.., |entry| chosen(entry) && !stays(entry)).collect();
    pool.entries.iter_mut().filter(|entry| chosen(entry)).for_each(|entry| entry.owner = None);
    for _ in pool.settings.max_idle..pool.idle() {
        closing.extend(pool.evict(|entry| entry.owner.is_none()));
    }
    drop(pool);
    closing.retain(|entry| entry.connection.owed() > 0);
    if !closing.is_empty() {
        flush(closing);
    }
}

fn flush(mut closing: Vec<Pooled>) {
    let deadline = Instant::now() + FLUSH_TIME;
    loop {
        let now = Instant::now();
        closing.retain_mut(|Pooled { connection, .. }| {
            connection.flush().is_ok() && connection.is_alive(now) && connection.owed() > 0
        });
        let left = deadline.checked_duration_since(now).and_then(|left| Timespec::try_from(left).ok());
        let Some(left) = left.filter(|_| !closing.is_empty()) else { return };
        let mut sockets: Vec<_> = closing.iter().map(|entry| entry.connection.poll_fd()).collect();
        // Whatever ended the wait, the next round looks at every socket.
        let _ = poll(&mut sockets, Some(&left));
    }
}

/// The holder of some connections. Dropping it deals with each of them.
pub struct Owner {
    id: u64,
    persistent: bool,
}

impl Owner {
    /// `None` follows the INI setting.
    pub fn new(persistent: Option<bool>) -> Self {
        Self { id: next_id(), persistent: persistent.unwrap_or_else(|| pool().settings.persistent) }
    }

    /// Gives up the connections that no `Pin` holds.
    pub fn release(&self) {
        release(|entry| entry.owner == Some(self.id) && entry.pin.is_none(), true);
    }

    pub fn close(&self) {
        release(|entry| entry.owner == Some(self.id), false);
    }

    pub(super) fn checkout(&self, batch: &ServerBatch, now: Instant) -> Option<(Lease, Box<Connection>)> {
        let mut pool = pool();
        pool.expire(now);
        let rank = |entry: &Pooled| match (batch.claim, entry.pin, entry.owner) {
            (Claim::Pinned(wanted), pin, _) => (pin == Some(wanted)).then_some(0),
            (_, None, Some(owner)) => (owner == self.id).then_some(0),
            (Claim::Any, Some(_), Some(owner)) => (owner == self.id && !entry.listens).then_some(1),
            (_, None, None) => self.persistent.then_some(2),
            _ => None,
        };
        let to_server = pool.entries.iter().enumerate().filter(|(_, entry)| entry.connection.server == batch.server);
        let (_, index) = to_server.filter_map(|(index, entry)| Some((rank(entry)?, index))).min()?;
        let entry = pool.entries.swap_remove(index);
        pool.counters.reuses += usize::from(entry.owner.is_none());
        pool.leased += 1;
        Some((Lease { pin: entry.pin }, entry.connection))
    }

    pub(super) fn checkin(&self, lease: Lease, connection: Box<Connection>, batch: &ServerBatch) {
        let pin = match batch.claim {
            Claim::Pin(pin) => Some(pin),
            _ => lease.pin,
        };
        let persistent = self.persistent && !connection.is_personalized;
        pool().entries.push(Pooled { connection, owner: Some(self.id), persistent, pin, listens: batch.listens });
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        release(|entry| entry.owner == Some(self.id), true);
    }
}

/// Keeps connections that carry a WATCH or a subscription from eviction and reuse. Dropping it closes them.
pub struct Pin(u64);

impl Pin {
    pub fn unique() -> Self {
        Self(next_id())
    }

    pub fn id(&self) -> u64 {
        self.0
    }

    /// Frees its connections for any use, once they are known to be clean.
    pub fn lift(&self) {
        pool().entries.iter_mut().filter(|entry| entry.pin == Some(self.0)).for_each(|entry| entry.pin = None);
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        pool().entries.retain(|entry| entry.pin != Some(self.0));
    }
}

/// One place under the cap, given back on drop.
pub(super) struct Lease {
    pin: Option<u64>,
}

impl Lease {
    pub fn for_new_connection() -> Option<Self> {
        let mut pool = pool();
        let has_room = pool.make_room(1);
        pool.leased += usize::from(has_room);
        has_room.then(|| Self { pin: None })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        POOL.lock().leased -= 1;
    }
}

pub(super) fn count_connect(server: &Arc<crate::config::Server>) {
    let mut pool = pool();
    pool.counters.connects += 1;
    if pool.settings.announce_connects {
        pool.announcements.push(server.host.to_string());
        HAS_ANNOUNCEMENTS.store(true, Ordering::Relaxed);
    }
}

#[inline]
pub fn has_announcements() -> bool {
    HAS_ANNOUNCEMENTS.load(Ordering::Relaxed)
}

/// The hosts newly connected to, if the settings ask for them.
pub fn take_announcements() -> Vec<String> {
    HAS_ANNOUNCEMENTS.store(false, Ordering::Relaxed);
    mem::take(&mut pool().announcements)
}

pub fn configure(change: impl FnOnce(&mut Settings)) {
    let mut pool = pool();
    change(&mut pool.settings);
    pool.make_room(0);
}

/// After a request: deals with the connections of objects that were never destroyed.
pub fn sweep() {
    take_announcements();
    release(|entry| entry.owner.is_some(), true);
}

pub fn close_all() {
    release(|_| true, false);
}

pub fn stats() -> [(&'static str, usize); 7] {
    let mut pool = pool();
    pool.expire(Instant::now());
    [
        ("open", pool.entries.len() + pool.leased),
        ("idle", pool.idle()),
        ("pinned", pool.entries.iter().filter(|entry| entry.pin.is_some()).count()),
        ("connects", pool.counters.connects),
        ("reuses", pool.counters.reuses),
        ("evictions", pool.counters.evictions),
        ("expirations", pool.counters.expirations),
    ]
}
