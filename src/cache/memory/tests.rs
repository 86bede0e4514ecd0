use std::cell::Cell;
use std::time::Duration;

use super::model::{Actor, explore};
use super::*;
use crate::config::Host;
use crate::system::robust_futex::RobustFutexGuard;

const HEARTBEAT: Duration = Duration::from_nanos(50);
const RUN_ID: u64 = 7;
const FOR_EVER: Duration = Duration::from_secs(1000);

/// A cache with a listener, and a fake server that has one key.
struct World {
    cache: Arc<Cache>,
    tracker: Tracker,
    clock: AtomicWord,
    /// The value of the key `k` on the server. A write increments it.
    server_value: AtomicWord,
    /// The lowest value that a read may return if it starts now. A lower value is stale.
    min_fresh_value: AtomicWord,
    hits: Cell<usize>,
    _listener: RobustFutexGuard,
}

fn server() -> Server {
    Server::new(Host::Tcp("cache".to_owned(), 1), None, None)
}

impl World {
    fn new(size: usize, shrink: impl FnOnce(&mut Store)) -> Self {
        let mut cache = Cache::new(size).unwrap();
        shrink(&mut cache.store);
        let cache = Arc::new(cache);
        let tracker = cache.tracker(&server(), ()).unwrap();
        let _listener = tracker.listener().hold();
        let [clock, server_value, min_fresh_value] = Zeroable::zeroed();
        let world = Self { cache, tracker, clock, server_value, min_fresh_value, hits: Cell::new(0), _listener };
        world.clock.store(2);
        world.tracker.confirm_heartbeat(Instant::from_bits(1));
        world.tracker.snapshot(b"", FreshnessLimits { max_age: FOR_EVER * 2, ..world.limits() });
        world
    }

    /// Returns a world with a tiny ring, and an index of one slot for all entries.
    fn with_ring_of(words: usize) -> Self {
        Self::new(SMALLEST, |store| {
            store.ring = &store.ring[..words];
            store.index = &store.index[..1];
            store.slots_per_bucket = 1;
        })
    }

    fn now(&self) -> Instant {
        Instant::from_bits(self.clock.load())
    }

    fn limits(&self) -> FreshnessLimits {
        FreshnessLimits { now: self.now(), max_heartbeat_age: HEARTBEAT, max_age: FOR_EVER, accepts_missing_key: true }
    }

    fn put(&self, key: &[u8], reply: &[u8]) {
        self.tracker.put(self.tracker.snapshot(key, self.limits()), 0, key, reply, FOR_EVER, false);
    }

    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        let reply = self.tracker.get(0, key, self.limits(), &mut out)?;
        self.hits.set(self.hits.get() + 1);
        Some(out[reply].to_vec())
    }

    /// Acts as a worker that misses: reads `k` from the server, and stores the reply.
    fn fill(&self) -> bool {
        let snapshot = self.tracker.snapshot(b"k", self.limits());
        self.tracker.put(snapshot, 0, b"k", &[self.server_value.load() as u8], FOR_EVER, false);
        true
    }

    /// Acts as a worker that reads `k` from the cache. Returns false if it gets a stale value.
    fn read(&self) -> bool {
        let min_fresh_value = self.min_fresh_value.load();
        self.get(b"k").is_none_or(|reply| u64::from(reply[0]) >= min_fresh_value)
    }

    /// Returns whether no read is stale, in every interleaving of `fill`, `read` and the `others`.
    fn is_fresh_beside(&self, others: &[Actor<'_>]) -> bool {
        let fill = || self.fill();
        let read = || self.read();
        let states = explore(&[&[&fill as Actor<'_>, &read], others].concat(), self.cache.store.ring);
        assert!(self.hits.get() > 0);
        states.is_some()
    }

    /// Acts as a writer: runs `before`, changes the value, and runs `after`. From then on, the old value is stale.
    fn write(&self, before: impl Fn(), after: impl Fn()) -> bool {
        before();
        self.server_value.increment();
        after();
        self.min_fresh_value.store(1);
        true
    }
}

#[test]
fn in_every_order_a_write_of_our_own_is_seen_once_it_has_returned() {
    for is_filled in [false, true] {
        let world = World::with_ring_of(64);
        if is_filled {
            world.fill();
        }
        let invalidate = || world.cache.invalidate(b"k");
        let invalidate_all = || world.cache.invalidate_all();
        assert!(world.is_fresh_beside(&[&|| world.write(invalidate, invalidate)]));
        assert!(world.is_fresh_beside(&[&|| world.write(invalidate_all, invalidate_all)]));
        assert!(!world.is_fresh_beside(&[&|| world.write(invalidate, || ())]));
    }
}

#[test]
fn in_every_order_of_two_workers_that_fill_a_write_is_seen_once_its_invalidation_has_come() {
    let world = World::with_ring_of(64);
    for key in [Some(&b"k"[..]), None] {
        assert!(
            world
                .is_fresh_beside(&[&|| world.fill(), &|| world.write(|| (), || world.tracker.apply_invalidation(key))])
        );
    }
    let take_snapshot_too_late = || {
        let reply = [world.server_value.load() as u8];
        world.put(b"k", &reply);
        true
    };
    assert!(!world.is_fresh_beside(&[&take_snapshot_too_late, &|| {
        world.write(|| (), || world.tracker.apply_invalidation(None))
    }]));
}

#[test]
fn in_every_order_a_new_listener_does_not_revive_entries_whose_invalidation_was_missed() {
    let world = World::with_ring_of(64);
    world.fill();
    let begin_epoch = || world.tracker.begin_epoch(1, Features::default(), world.now());
    let confirm_heartbeat = || world.tracker.confirm_heartbeat(world.now());
    let replace_listener = |first: &dyn Fn(), second: &dyn Fn()| {
        world.write(|| (), || world.clock.store(100));
        first();
        second();
        true
    };
    let late_heartbeat_of_old_listener = || {
        world.tracker.confirm_heartbeat(Instant::from_bits(2));
        true
    };
    assert!(
        world.is_fresh_beside(&[
            &|| replace_listener(&begin_epoch, &confirm_heartbeat),
            &late_heartbeat_of_old_listener
        ])
    );
    assert!(!world.is_fresh_beside(&[&|| replace_listener(&confirm_heartbeat, &begin_epoch)]));
}

#[test]
fn in_every_order_a_script_is_seen_once_it_has_returned() {
    let world = World::with_ring_of(64);
    world.tracker.begin_epoch(RUN_ID, Features::default(), world.now());
    world.fill();
    let listen = || {
        world.clock.increment();
        let sent_at = world.now();
        if world.server_value.load() == 1 {
            world.tracker.apply_invalidation(Some(b"k"));
        }
        world.tracker.confirm_heartbeat(sent_at);
        true
    };
    let script_on = |run_id| world.write(|| (), || world.cache.raise_barrier(run_id, world.now()));
    assert!(world.is_fresh_beside(&[&listen, &|| script_on(Some(RUN_ID))]));
    assert!(world.is_fresh_beside(&[&listen, &|| script_on(None)]));
    assert!(!world.is_fresh_beside(&[&listen, &|| script_on(Some(RUN_ID + 1))]));
}

#[test]
fn in_every_order_of_writers_that_overwrite_each_other_only_whole_entries_are_read() {
    // An entry takes nine words, so each overwrites the one before.
    let world = World::with_ring_of(10);
    let own = [b"first own reply", b"other own reply"];
    let foreign = b"a foreign reply";
    let put = |key: &[u8], reply: &[u8]| {
        world.put(key, reply);
        true
    };
    let read = || world.get(b"k").is_none_or(|reply| own.iter().any(|own| reply == *own));
    for (key, reply) in [(b"k", own[1]), (b"x", foreign)] {
        let states = explore(&[&|| put(b"k", own[0]), &|| put(key, reply), &read], &[]);
        assert!(states.is_some() && world.hits.take() > 0);
    }
}

#[test]
fn of_two_replies_under_one_version_neither_is_served() {
    let world = World::new(SMALLEST, |_| ());
    world.put(b"k", b"1");
    world.put(b"k", b"1");
    assert_eq!(world.get(b"k").unwrap(), b"1");
    world.put(b"k", b"2");
    assert_eq!(world.get(b"k"), None);
}

#[test]
fn a_full_cache_drops_what_is_not_read_and_never_gives_another_reply() {
    let world = World::new(SMALLEST, |_| ());
    let mut random = fastrand::Rng::with_seed(19);
    let reply_of = |number: usize| number.to_string().repeat(number % 97).into_bytes();
    world.put(b"read", b"kept");
    world.put(b"idle", b"kept");
    let mut evictions = 0;
    for _ in 0..20_000 {
        let number = random.usize(..1000);
        match world.get(&number.to_ne_bytes()) {
            Some(reply) => assert_eq!(reply, reply_of(number)),
            None => world.put(&number.to_ne_bytes(), &reply_of(number)),
        }
        // Two entries may have the same bucket and tag, and then evict each other.
        if world.get(b"read").is_none() {
            world.put(b"read", b"kept");
            evictions += 1;
        }
    }
    assert!(evictions < 30, "{evictions}");
    assert!(world.hits.get() > 22_000);
    assert_eq!(world.get(b"idle"), None);
    assert!(world.cache.store.used_bytes() < SMALLEST);
}

#[test]
fn all_parts_together_keep_to_the_size() {
    for size in [SMALLEST, SMALLEST + 1, 1_000_000, 64 << 20] {
        let Cache { trackers, key_counters, store, .. } = &Cache::new(size).unwrap();
        let parts = [
            size_of_val(trackers.all()),
            size_of_val(key_counters.all()),
            size_of_val(store.index),
            size_of_val(store.ring),
        ];
        assert!((size - 8..=size).contains(&(size_of::<Header>() + parts.iter().sum::<usize>())));
        assert!(store.max_entry_size * 8 < size_of_val(store.ring));
    }
}
