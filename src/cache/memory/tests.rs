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

fn coverage(opened_at: u64, prefix: &[u8]) -> Coverage {
    Coverage { opened_at: Instant::from_bits(opened_at), server_state: 0, prefixes: vec![prefix.to_vec()] }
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
        world.tracker.begin_epoch(RUN_ID, Features::default(), &coverage(1, b"k"));
        world.tracker.try_begin_connect(FreshnessLimits { max_age: FOR_EVER * 2, ..world.limits() });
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
        if let Some(snapshot) = self.tracker.snapshot(key, Instant::from_bits(1), self.limits()) {
            self.tracker.put(snapshot, 0, key, reply, FOR_EVER, false);
        }
    }

    fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        let reply = self.tracker.get(0, key, self.limits(), &mut out)?;
        self.hits.set(self.hits.get() + 1);
        Some(out[reply].to_vec())
    }

    /// Acts as a worker that misses: reads `k` from the server, and stores the reply.
    fn fill(&self) -> bool {
        self.fill_under(Instant::from_bits(1))
    }

    /// Like `fill`, for a worker that has found the key in the coverage of the connection `opened_at`.
    fn fill_under(&self, opened_at: Instant) -> bool {
        if let Some(snapshot) = self.tracker.snapshot(b"k", opened_at, self.limits()) {
            self.tracker.put(snapshot, 0, b"k", &[self.server_value.load() as u8], FOR_EVER, false);
        }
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
        let flush = || world.cache.invalidate_address(server().fingerprint);
        assert!(world.is_fresh_beside(&[&|| world.write(flush, flush)]));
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
    let begin_epoch = || world.tracker.begin_epoch(RUN_ID, Features::default(), &coverage(100, b"k"));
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
    let script_on = |written| world.write(|| (), || world.cache.raise_barrier(written, world.now()));
    let other = WrittenServer { run_id: RUN_ID + 1, address: 0, can_fail_over: false };
    let under_another_name = WrittenServer { run_id: RUN_ID, ..other };
    let behind_the_same_address = WrittenServer { address: server().fingerprint, ..other };
    for written in [None, Some(under_another_name), Some(behind_the_same_address)] {
        assert!(world.is_fresh_beside(&[&listen, &|| script_on(written)]));
    }
    assert!(!world.is_fresh_beside(&[&listen, &|| script_on(Some(other))]));
}

#[test]
fn in_every_order_a_wider_connection_keeps_no_entry_whose_invalidation_only_the_old_one_was_sent() {
    let world = World::with_ring_of(64);
    world.fill();
    // The write is before the new connection, which opened at time 2.
    world.server_value.store(1);
    let old_listener = || {
        world.clock.increment();
        let sent_at = world.now();
        if world.tracker.needs_connection(Instant::from_bits(1), sent_at) {
            world.tracker.apply_invalidation(Some(b"k"));
            world.tracker.confirm_heartbeat(sent_at);
        }
        true
    };
    let widen = |waits: bool| {
        let wider = coverage(2, b"");
        let has_caught_up = !waits || world.tracker.has_caught_up_to(wider.opened_at);
        if !has_caught_up || !world.tracker.continue_epoch(&coverage(1, b"k"), &wider) {
            world.tracker.begin_epoch(RUN_ID, Features::default(), &wider);
        }
        world.min_fresh_value.store(1);
        true
    };
    assert!(world.is_fresh_beside(&[&old_listener, &|| widen(true)]));
    assert!(!world.is_fresh_beside(&[&old_listener, &|| widen(false)]));
}

#[test]
fn in_every_order_no_entry_is_stored_under_a_connection_that_lacks_its_prefix() {
    let world = World::with_ring_of(64);
    // No invalidation comes for the write.
    let connect_without_the_prefix = || {
        world.tracker.begin_epoch(RUN_ID, Features::default(), &coverage(2, b"x"));
        world.write(|| (), || ())
    };
    let fill_if_covered = || {
        let covering = world.tracker.coverage().filter(|coverage| coverage.covers(&[b"k".to_vec()]));
        covering.is_none_or(|coverage| world.fill_under(coverage.opened_at))
    };
    let fill_anyway = || world.fill_under(world.tracker.opened_at());
    let explore_with = |fill: Actor<'_>| {
        explore(&[fill, &connect_without_the_prefix, &|| world.read()], world.cache.store.ring).is_some()
    };
    assert!(explore_with(&fill_if_covered) && world.hits.get() > 0);
    assert!(!explore_with(&fill_anyway));
}

#[test]
fn in_every_order_a_connection_that_is_taken_over_serves_nothing_before_it_has_been_read() {
    let world = World::with_ring_of(64);
    world.fill();
    // The write happens while the connection is parked. Its invalidation is applied with the first heartbeat.
    let take_over = |resume: &dyn Fn()| {
        world.server_value.increment();
        resume();
        // The new listener holds the futex from here on.
        world.min_fresh_value.store(1);
        world.clock.increment();
        let sent_at = world.now();
        world.tracker.apply_invalidation(Some(b"k"));
        world.tracker.confirm_heartbeat(sent_at);
        true
    };
    assert!(world.is_fresh_beside(&[&|| take_over(&|| world.tracker.resume_epoch(world.now()))]));
    assert!(!world.is_fresh_beside(&[&|| take_over(&|| ())]));
}

#[test]
fn a_folded_union_covers_both_lists_and_survives_its_record() {
    let world = World::new(SMALLEST, |_| ());
    let mut random = fastrand::Rng::with_seed(30);
    for _ in 0..40 {
        let longest = random.usize(1..400);
        let mut new_prefix = || (0..random.usize(1..=longest)).map(|_| random.u8(b'a'..b'f')).collect::<Vec<u8>>();
        let all: Vec<_> = std::iter::repeat_with(&mut new_prefix).take(60).collect();
        let prefixes = all.chunks(20).fold(Vec::new(), |tracked, wanted| folded_union(&tracked, wanted));
        world.tracker.begin_epoch(
            RUN_ID,
            Features::default(),
            &Coverage { prefixes: prefixes.clone(), ..coverage(2, b"") },
        );
        let recorded = world.tracker.coverage().unwrap();
        assert!(recorded.covers(&all) && recorded.prefixes == prefixes && prefixes.len() <= 32);
    }
    let few = [b"config:".to_vec(), b"page:".to_vec()];
    assert_eq!(folded_union(&few[..1], &few[1..]), few);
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
