//! The cache's shared memory: the entries, and the counters that say whether an entry is still valid.
//!
//! Invalidation never touches an entry. It raises one of three counters, and a key's *version* is their sum:
//!
//! | Counter | Rises when |
//! | --- | --- |
//! | The key's counter | A worker writes the key, or a server sends an invalidation for it |
//! | The tracker's epoch | A tracking connection opens afresh, a worker flushes its address, or its server reports a flush |
//! | The global epoch | A worker sends SWAPDB |
//!
//! A reader takes the version before it sends its read, and stores the version with the reply. The entry is served only
//! while the version is the same. All three counters only rise, so the sum is the same only if each of them is.
//!
//! A worker can be killed or stopped at any instruction. So there are no locks, only atomics, and the tests check the
//! real code in every interleaving.
//!
//! | File | Contents |
//! | --- | --- |
//! | `mod.rs` | `Cache`: how the memory is divided, invalidation, and the statistics |
//! | `tracker/` | `Tracker`: the shared state of one tracking connection, and when an entry may be served |
//! | `coverage.rs` | `Coverage`: the prefixes of one tracking connection |
//! | `store.rs` | `Store`: the ring buffer of entries, and its hash index |
//! | `atomic.rs` | `AtomicWord`, an atomic that the model checker can intercept |
//! | `model.rs` | The model checker, for `tests.rs` |

mod atomic;
mod coverage;
#[cfg(test)]
mod model;
mod store;
#[cfg(test)]
mod tests;
mod tracker;

use std::hash::{BuildHasher, Hash, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use atomic::AtomicWord;
use bytemuck::Zeroable;
pub use coverage::{Coverage, folded_union};
use rustix::event::{EventfdFlags, eventfd};
use store::{SLOTS_PER_BUCKET, Store, hash_to_index};
use tracker::TrackerState;
pub use tracker::{Features, FreshnessLimits, ReadSnapshot, Tracker, UncachedReason};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::tracking::PARKED_INFO_SIZE;
use crate::config::Server;
use crate::login::user_of;
use crate::system::descriptors::HighDescriptors;
use crate::system::mapping::Mapping;
use crate::system::socket_queue::SocketQueue;
use crate::system::{Instant, Mutex, current_user};

/// The smallest `redis_shard.cache_size`.
pub const SMALLEST: usize = 64 << 10;
/// The largest `redis_shard.cache_size`. An offset in the ring buffer has 32 bits, and counts words of 8 bytes.
pub const LARGEST: usize = 32 << 30;
const MIN_TRACKERS: usize = 16;
const MAX_TRACKERS: usize = 4096;
/// Several trackers may share an eventfd. That only causes spurious wakeups.
const WAKEUP_FDS: usize = 8;
const MAX_PARKED: usize = 256;
/// Within this time after a failover, the old primary's listener has seen the new role or has timed out.
const FAILOVER_WINDOW: Duration = Duration::from_secs(7);

static CACHE: Mutex<Option<Arc<Cache>>> = Mutex::new(None);
/// Whether `CACHE` is set. It can be read with no lock.
static IS_ON: AtomicBool = AtomicBool::new(false);

/// For each of the cache's metrics: its name, whether it is a counter or else a gauge, its help text and its value.
pub type Totals = [(&'static str, bool, &'static str, u64); 7];

/// A server that has run a write whose keys are unknown.
#[derive(Clone, Copy)]
pub struct WrittenServer {
    pub run_id: u64,
    /// The `Server::fingerprint` that the writer has used.
    pub address: u64,
    /// Whether it is a primary under Sentinel or in a Cluster.
    pub can_fail_over: bool,
}

/// The shared values that exist once for the whole cache.
#[derive(Zeroable)]
#[repr(C)]
struct Header {
    /// The global epoch, which is a part of every key's version.
    epoch: AtomicWord,
    /// A bit for each tracker that has been assigned. It also keeps the cursor, which every new entry moves, off the
    /// CPU cache line that every read needs.
    assigned_trackers: [AtomicU64; MAX_TRACKERS / 64],
    /// The store's write position.
    cursor: AtomicWord,
}

/// A process's handle on the shared memory.
pub struct Cache {
    /// The setting `redis_shard.cache_size`, in bytes.
    size: usize,
    header: Mapping<Header>,
    /// A hash table with linear probing.
    trackers: Mapping<TrackerState>,
    /// Indexed by a hash of the key alone, so that a write counts whichever host name, db, login or user it came by.
    /// Keys that share a counter only invalidate each other needlessly.
    key_counters: Mapping<AtomicWord>,
    store: Store,
    _store_memory: Mapping<AtomicWord>,
    /// Its hash keys are secret, so shared memory reveals nothing about a password.
    hasher: RandomState,
    /// The eventfds through which any worker can wake a listener thread.
    wakeup_fds: Vec<OwnedFd>,
    /// The tracking connections of workers that have ended.
    pub parked_connections: SocketQueue<PARKED_INFO_SIZE>,
}

/// Maps the cache's memory. Must be called before any worker is forked.
pub fn start(size: usize) -> io::Result<()> {
    *CACHE.lock() = Some(Arc::new(Cache::new(size)?));
    IS_ON.store(true, Relaxed);
    Ok(())
}

pub fn stop() {
    IS_ON.store(false, Relaxed);
    CACHE.lock().take();
}

#[inline(always)]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

pub fn get() -> Option<Arc<Cache>> {
    CACHE.lock().clone()
}

/// Returns the cache's size in bytes, or 0 if there is no cache.
pub fn size() -> usize {
    get().map_or(0, |cache| cache.size)
}

/// Returns the cache's statistics. The counts cover only this Unix user's trackers.
pub fn totals() -> Totals {
    let cache = get();
    let user = current_user();
    let sum = |count: fn(&TrackerState) -> u64| -> u64 {
        let trackers = cache.iter().flat_map(|cache| cache.assigned_trackers());
        trackers.filter(|tracker| tracker.belongs_to(user)).map(count).sum()
    };
    let bytes = cache.as_ref().map_or(0, |cache| cache.store.used_bytes());
    let hits = sum(|tracker| tracker.counters.hits.load(Relaxed));
    let misses = sum(|tracker| tracker.counters.misses.load(Relaxed));
    let invalidations = sum(|tracker| tracker.counters.invalidations.load(Relaxed));
    let uncovered = sum(|tracker| tracker.counters.uncovered.load(Relaxed));
    let connections = sum(|tracker| tracker.has_listener().into());
    [
        ("hits", true, "Reads that the cache answered.", hits),
        ("misses", true, "Reads of cached prefixes that went to a server.", misses),
        ("invalidations", true, "Changes that servers announced.", invalidations),
        ("links", false, "Connections that listen for changes.", connections),
        ("bytes", false, "Memory that entries take, valid or not.", bytes as u64),
        ("size", false, "The setting redis_shard.cache_size.", size() as u64),
        ("uncovered", true, "Reads that no cached prefix covers.", uncovered),
    ]
}

impl Cache {
    /// Divides `size` bytes. About 1/16 is for the trackers. Of the rest, 1/8 is for the key counters, 1/16 for the
    /// store's index, and the remainder for the entries.
    fn new(size: usize) -> io::Result<Self> {
        let tracker_count = (size / 16 / size_of::<TrackerState>()).clamp(MIN_TRACKERS, MAX_TRACKERS);
        let words = (size - size_of::<Header>() - tracker_count * size_of::<TrackerState>()) / size_of::<AtomicWord>();
        let counter_words = words / 8;
        let index_words = words / 16 / SLOTS_PER_BUCKET * SLOTS_PER_BUCKET;

        let header = Mapping::<Header>::new(1)?;
        let store_memory = Mapping::new(words - counter_words)?;
        let (index, ring) = store_memory.all().split_at(index_words);
        let hasher = RandomState::new();
        let store = Store {
            ring,
            cursor: &header.all()[0].cursor,
            index,
            slots_per_bucket: SLOTS_PER_BUCKET,
            max_entry_size: (size / 16).min(u32::MAX as usize),
            seed: hasher.hash_one("seed"),
        };
        let descriptors = HighDescriptors::open();
        let new_wakeup_fd = |_| descriptors.renumber(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        Ok(Self {
            size,
            header,
            trackers: Mapping::new(tracker_count)?,
            key_counters: Mapping::new(counter_words)?,
            store,
            _store_memory: store_memory,
            hasher,
            parked_connections: SocketQueue::new(MAX_PARKED, &descriptors)?,
            wakeup_fds: (0..WAKEUP_FDS).map(new_wakeup_fd).collect::<Result<_, _>>()?,
        })
    }

    /// Finds or adds the tracker for this Unix user, the server with its Redis user, and the `settings`. Returns `None`
    /// if the table of trackers is full.
    pub fn tracker(self: &Arc<Self>, server: &Server, settings: impl Hash) -> Option<Tracker> {
        let user = current_user();
        let redis_user = user_of(&server.credentials);
        let login = self.hasher.hash_one((user, &server.host, server.socket_file(), redis_user, &server.tls));
        let tracker = self.find_or_add_tracker(self.hasher.hash_one((login, settings)), user)?;
        tracker.note_server(server);
        Some(tracker)
    }

    /// Returns a tracker of no server, which holds this Unix user's count of uncovered reads.
    pub fn totals_of_user(self: &Arc<Self>) -> Option<Tracker> {
        let user = current_user();
        self.find_or_add_tracker(self.hasher.hash_one(user), user)
    }

    fn find_or_add_tracker(self: &Arc<Self>, hash: u64, user: u32) -> Option<Tracker> {
        let trackers = self.trackers.all();
        let id = hash.max(1);
        let first = hash_to_index(trackers.len(), id);
        for step in 0..trackers.len() {
            let index = (first + step) % trackers.len();
            if trackers[index].try_assign(id, user) {
                let bits = &self.header().assigned_trackers[index / 64];
                let bit = 1 << (index % 64);
                if bits.load(SeqCst) & bit == 0 {
                    bits.fetch_or(bit, SeqCst);
                }
                return Some(Tracker::new(Arc::clone(self), index));
            }
        }
        None
    }

    pub fn invalidate(&self, key: &[u8]) {
        self.key_counters.all()[self.counter_index(key)].increment();
    }

    pub fn invalidate_all(&self) {
        self.header().epoch.increment();
    }

    /// Invalidates the entries of every tracker for the address with this `Server::fingerprint`.
    pub fn invalidate_address(&self, address: u64) {
        for tracker in self.assigned_trackers().filter(|tracker| tracker.has_address(address)) {
            tracker.raise_epoch();
        }
    }

    /// Stops the hits that a write on `written` may have made stale, or with `None` all hits, until a heartbeat that is
    /// sent after `now` has its reply.
    ///
    /// A tracker that changes to that server meanwhile needs no barrier, since it then raises its epoch.
    pub fn raise_barrier(&self, written: Option<WrittenServer>, now: Instant) {
        let Some(WrittenServer { run_id, address, can_fail_over }) = written else {
            for tracker in self.assigned_trackers() {
                tracker.raise_barrier(now);
            }
            return;
        };
        // Just after a failover, other workers may still be served by the old primary's tracker. Its next heartbeat
        // shows the change of role.
        let is_settled = |tracker: &TrackerState| tracker.has_led_to_since(run_id, now - FAILOVER_WINDOW);
        let may_follow_failover = can_fail_over && !self.assigned_trackers().any(is_settled);
        for tracker in self.assigned_trackers() {
            if tracker.may_lead_to(run_id) || (may_follow_failover && tracker.can_fail_over()) {
                tracker.raise_barrier(now);
            } else if tracker.has_address(address) {
                // The address has moved. The tracked server will send no invalidation.
                tracker.raise_epoch();
            }
        }
    }

    pub fn has_any_listener(&self) -> bool {
        self.assigned_trackers().any(TrackerState::has_listener)
    }

    fn assigned_trackers(&self) -> impl Iterator<Item = &'static TrackerState> {
        let groups = self.trackers.all().chunks(64).zip(&self.header().assigned_trackers);
        groups.flat_map(|(trackers, bits)| {
            let without_lowest = |bits: &u64| Some(bits & bits.wrapping_sub(1));
            let remaining = std::iter::successors(Some(bits.load(SeqCst)), without_lowest);
            remaining.map_while(|bits| trackers.get(bits.trailing_zeros() as usize))
        })
    }

    #[inline(always)]
    fn header(&self) -> &'static Header {
        &self.header.all()[0]
    }

    /// Returns the index of the key's counter in `key_counters`.
    fn counter_index(&self, key: &[u8]) -> usize {
        hash_to_index(self.key_counters.all().len(), xxh3_64_with_seed(key, self.store.seed))
    }
}
