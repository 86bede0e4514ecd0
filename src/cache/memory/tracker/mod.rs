//! What all workers know of one tracking connection, and the rules for serving and storing the entries that depend on
//! that connection.
//!
//! `connection.rs` has the methods for the connection's life: opening it, listening on it, and passing it on.

mod connection;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use bytemuck::Zeroable;

use super::Cache;
use super::atomic::AtomicWord;
use super::coverage::CoverageRecord;
use super::store::{EntryKey, Validity};
use crate::buffer::Buffer;
use crate::config::{Role, Server};
use crate::net::connection::identifies_server;
use crate::system::robust_futex::RobustFutex;
use crate::system::{Instant, Throttle};

/// How long a tracking connection stays open after its last entry has reached `max_age`.
const LINGER: Duration = Duration::from_secs(60);

/// A tracker's shared memory. Times are those of `Instant::to_bits`.
#[derive(Zeroable)]
#[repr(C)]
pub(super) struct TrackerState {
    /// A hash of the Unix user, server, Redis user and settings. It is 0 until it is assigned, and then never changes.
    id: AtomicWord,
    /// A part of the version of each of this tracker's entries. Raising it invalidates them all.
    epoch: AtomicWord,
    /// When the last heartbeat that got its reply was sent. The invalidations for all earlier writes have arrived.
    last_heartbeat: AtomicWord,
    /// No entry is served until a heartbeat that was sent after this time has got its reply.
    barrier: AtomicWord,
    /// The last `barrier` that a reader has met. The listener sends a heartbeat for it.
    heartbeat_needed_after: AtomicWord,
    /// When the listener closes the connection, unless a miss extends this time.
    needed_until: AtomicWord,
    /// When the latest tracking connection opened. This identifies the connection.
    opened_at: AtomicWord,
    /// Identifies the redis-server process that the tracking connection leads to.
    run_id: AtomicWord,
    /// A secret hash of the password that the tracking connection has logged in with.
    listener_password: AtomicWord,
    /// When a worker may next open the connection. A running listener keeps postponing that time.
    connect_throttle: Throttle,
    /// When a worker may next replace a healthy connection by one with more prefixes.
    widen_throttle: Throttle,
    /// `NO_TAKEOVER`, `PARKED`, or the time until which readers wait for the worker that takes the connection over.
    takeover: AtomicWord,
    /// Held by the listener thread. The kernel releases it if the thread dies.
    listener: RobustFutex,
    /// The `Server::fingerprint` of the server's address.
    address: AtomicU64,
    /// Whether a client has found this server through Sentinel.
    is_under_sentinel: AtomicBool,
    /// The Unix user's id plus one, so that 0 means nobody.
    user: AtomicU32,
    /// `Features`, as bits.
    features: AtomicU32,
    /// A bit for each `UncachedReason` that has been logged since the connection last opened.
    logged_reasons: AtomicU32,
    coverage: CoverageRecord,
    pub counters: TrackingCounters,
}

/// A tracker's statistics. They have a CPU cache line of their own, because every read changes them.
#[derive(Zeroable)]
#[repr(align(64))]
pub(super) struct TrackingCounters {
    pub hits: AtomicU64,
    pub misses: AtomicU64,
    pub invalidations: AtomicU64,
    pub uncovered: AtomicU64,
}

/// What the handshake has found out about the server.
#[derive(Clone, Copy, Default)]
pub struct Features {
    pub is_cluster_node: bool,
    /// The server has HPTTL, so the fields of a hash can expire.
    pub has_field_expiry: bool,
}

/// Why a server's reads are not cached.
#[derive(Clone, Copy)]
pub enum UncachedReason {
    /// The tracking connection could not be opened, for a reason that may soon pass.
    Unreachable,
    /// The server has refused the connection or tracking, or it is a proxy.
    Refused,
    /// The server has refused the password of the client that tried to open the connection.
    PasswordRefused,
    /// The server has refused to report a TTL.
    TtlRefused,
}

/// The conditions under which a client accepts an entry.
#[derive(Clone, Copy)]
pub struct FreshnessLimits {
    pub now: Instant,
    /// The option `heartbeat`. No entry is served if the last confirmed heartbeat is older.
    pub max_heartbeat_age: Duration,
    /// The option `max_age`. No entry is served if it was read longer ago.
    pub max_age: Duration,
    /// Whether to serve an entry that was read while its key did not exist.
    pub accepts_missing_key: bool,
}

/// A key's version and the time, from before a read was sent. They are stored with the read's reply.
#[derive(Clone, Copy)]
pub struct ReadSnapshot {
    counter_index: u32,
    version: u64,
    limits: FreshnessLimits,
}

/// A handle on the shared state of one tracking connection. Entries are read and stored through it. There is a tracker
/// for each Unix user, server, Redis user and `heartbeat`. It outlives its connections.
#[derive(Clone)]
pub struct Tracker {
    cache: Arc<Cache>,
    /// The index in `Cache::trackers`.
    index: u32,
    state: &'static TrackerState,
}

impl TrackerState {
    /// Assigns this state to the tracker `id` if it is free. Returns whether it belongs to that tracker.
    pub fn try_assign(&self, id: u64, user: u32) -> bool {
        let is_assigned = self.id.compare_and_set(0, id) || self.id.load() == id;
        if is_assigned && !self.belongs_to(user) {
            self.user.store(user.wrapping_add(1), Relaxed);
        }
        is_assigned
    }

    pub fn belongs_to(&self, user: u32) -> bool {
        self.user.load(Relaxed) == user.wrapping_add(1)
    }

    #[inline(always)]
    pub fn has_listener(&self) -> bool {
        self.listener.is_alive()
    }

    /// Returns false if the tracking connection is known to lead to another redis-server.
    pub fn may_lead_to(&self, run_id: u64) -> bool {
        let own = self.run_id.load();
        own == run_id || !identifies_server(own)
    }

    /// Returns whether the tracking connection has led to that redis-server from `since` until now.
    pub fn has_led_to_since(&self, run_id: u64, since: Instant) -> bool {
        self.has_listener() && self.run_id.load() == run_id && self.opened_at.load() < since.to_bits()
    }

    pub fn has_address(&self, address: u64) -> bool {
        self.address.load(SeqCst) == address
    }

    pub fn can_fail_over(&self) -> bool {
        self.is_under_sentinel.load(SeqCst) || self.features().is_cluster_node
    }

    fn features(&self) -> Features {
        let bits = self.features.load(SeqCst);
        Features { is_cluster_node: bits & 1 != 0, has_field_expiry: bits & 2 != 0 }
    }

    pub fn raise_epoch(&self) {
        self.epoch.increment();
    }

    pub fn raise_barrier(&self, now: Instant) {
        self.barrier.raise_to(now.to_bits());
    }
}

/// Serving entries.
impl Tracker {
    pub(super) fn new(cache: Arc<Cache>, index: usize) -> Self {
        Self { state: &cache.trackers.all()[index], cache, index: index as u32 }
    }

    /// Records what a writer must know of the server. This comes before the first entry.
    pub(super) fn note_server(&self, server: &Server) {
        // Nothing is stored that is there already, since every read needs this CPU cache line.
        if !self.state.has_address(server.fingerprint) {
            self.state.address.store(server.fingerprint, SeqCst);
        }
        if server.role != Role::Unchecked && !self.state.is_under_sentinel.load(SeqCst) {
            self.state.is_under_sentinel.store(true, SeqCst);
        }
    }

    /// Looks up the reply to `command`. On a hit, appends the entry to `out`, and returns the range of the reply there.
    #[inline]
    pub fn get(&self, db: u32, command: &[u8], limits: FreshnessLimits, out: &mut Vec<u8>) -> Option<Range<usize>> {
        // The heartbeat is read before the version. Otherwise a new listener's heartbeat could be paired with a version
        // from before that listener raised the epoch.
        let last_heartbeat = self.recent_heartbeat(limits)?;
        let barrier = self.state.barrier.load();
        if last_heartbeat <= barrier {
            self.request_heartbeat_after(barrier);
            return None;
        }
        let entry_key = EntryKey { tracker: self.index, db, command };
        self.cache.store.get(entry_key, |validity| self.is_valid(validity, limits), out)
    }

    /// Returns whether a listener is alive, and has confirmed a heartbeat recently enough.
    pub fn is_healthy(&self, limits: FreshnessLimits) -> bool {
        self.recent_heartbeat(limits).is_some()
    }

    #[inline(always)]
    pub fn count_hit(&self) {
        self.state.counters.hits.fetch_add(1, Relaxed);
    }

    pub fn count_miss(&self) {
        self.state.counters.misses.fetch_add(1, Relaxed);
    }

    pub fn count_uncovered(&self, reads: u64) {
        self.state.counters.uncovered.fetch_add(reads, Relaxed);
    }

    /// Returns when the last confirmed heartbeat was sent. Returns `None` if it is too old, or no listener is alive.
    #[inline(always)]
    fn recent_heartbeat(&self, limits: FreshnessLimits) -> Option<u64> {
        let sent_at = Instant::from_bits(self.state.last_heartbeat.load());
        let is_recent = self.state.has_listener() && limits.now < sent_at + limits.max_heartbeat_age;
        is_recent.then_some(sent_at.to_bits())
    }

    /// Asks the listener for a heartbeat ahead of its schedule, so that hits soon resume after a barrier.
    #[cold]
    fn request_heartbeat_after(&self, barrier: u64) {
        if self.state.heartbeat_needed_after.raise_to(barrier) {
            self.wake_listener();
        }
    }

    #[inline(always)]
    fn is_valid(&self, validity: &Validity, limits: FreshnessLimits) -> bool {
        let too_old_at = Instant::from_bits(validity.read_at) + limits.max_age;
        let valid_until = Instant::from_bits(validity.expires_at).min(too_old_at);
        let is_accepted = validity.is_key_missing == 0 || limits.accepts_missing_key;
        limits.now < valid_until && is_accepted && self.version(validity.counter_index) == validity.version
    }

    /// Returns the current version of the keys whose counter is at `counter_index`.
    #[inline(always)]
    fn version(&self, counter_index: u32) -> u64 {
        // The index may come from a torn entry, and be out of range. The entry's checksum rejects that entry later.
        let key_counter = self.cache.key_counters.all().get(counter_index as usize).map_or(0, AtomicWord::load);
        key_counter + self.state.epoch.load() + self.cache.header().epoch.load()
    }
}

/// Storing entries.
impl Tracker {
    /// Returns false if the command alone is larger than an entry may be.
    pub fn could_store(&self, command: &[u8]) -> bool {
        command.len() <= self.cache.store.max_entry_size
    }

    /// Reads the key's version. This must happen before the read is sent, so that any later write changes the version.
    ///
    /// `covered_by` is the `opened_at` of a `Coverage` that has the key. Returns `None` if a later connection has
    /// opened, since that connection may lack the key's prefix.
    pub fn snapshot(&self, key: &[u8], covered_by: Instant, limits: FreshnessLimits) -> Option<ReadSnapshot> {
        self.keep_connection_open(limits);
        let counter_index = self.cache.counter_index(key) as u32;
        let version = self.version(counter_index);
        (self.opened_at() == covered_by).then_some(ReadSnapshot { counter_index, version, limits })
    }

    /// Stores the reply to `command`, unless the key's version has changed. `ttl` counts from the snapshot's time.
    pub fn put(
        &self,
        snapshot: ReadSnapshot,
        db: u32,
        command: &[u8],
        reply: &[u8],
        ttl: Duration,
        is_key_missing: bool,
    ) {
        let ReadSnapshot { counter_index, version, limits } = snapshot;
        let validity = Validity {
            version,
            read_at: limits.now.to_bits(),
            expires_at: (limits.now + ttl).to_bits(),
            counter_index,
            is_key_missing: is_key_missing.into(),
        };
        // A missing key is stored even if this client would not accept it, since other clients may.
        let limits = FreshnessLimits { accepts_missing_key: true, ..limits };
        let is_valid = |validity: &Validity| self.is_valid(validity, limits);
        if !is_valid(&validity) {
            return;
        }
        let entry_key = EntryKey { tracker: self.index, db, command };
        let is_consistent = self.cache.store.put(entry_key, validity, reply, is_valid, Buffer::default().for_writing());
        if !is_consistent {
            // Two different replies under one version reveal a write whose invalidation is still on its way. Either
            // reply may be the older, so neither is served.
            self.cache.key_counters.all()[counter_index as usize].increment();
        }
    }

    pub fn features(&self) -> Features {
        self.state.features()
    }

    /// Returns whether a connection leads to the same redis-server process as the tracking connection.
    ///
    /// If it does not, and it is the newer of the two connections, the address has moved to another server. The
    /// listener is then told to stop.
    pub fn check_run_id(&self, run_id: u64, opened_at: Instant) -> bool {
        let is_same = self.state.run_id.load() == run_id;
        if !is_same && opened_at.to_bits() > self.state.opened_at.load() {
            self.state.listener.clear();
        }
        is_same
    }

    /// Keeps the tracking connection open for as long as an entry that is read now may be served.
    fn keep_connection_open(&self, limits: FreshnessLimits) {
        let needed_until = limits.now + limits.max_age;
        // The time is extended in large steps, so that most misses only read it.
        if self.state.needed_until.load() < (needed_until + LINGER / 2).to_bits() {
            self.state.needed_until.raise_to((needed_until + LINGER).to_bits());
        }
    }
}
