//! The counts of the busiest groups, in a hash table of a fixed size in shared memory.
//!
//! A new group takes the slot of the least busy group of its bucket, with a chance that falls as that group's count
//! rises. So busy groups stay, and the many groups of one key each, such as `user:7:`, displace only each other.
//!
//! Workers race without locks, so a count can be a little off. A slot's id is a hash of its prefix, so a prefix that is
//! half written is never shown.

use std::cmp::Reverse;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::{Pod, Zeroable};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::segments::{LONGEST_PREFIX, ends_in_token, hazard_named_by, prefixes_of, split_last};
use crate::system::mapping::Mapping;
use crate::system::random_index;

const BUCKETS: usize = 512;
const SLOTS_PER_BUCKET: usize = 4;
/// A group is shown only if it has had this many different keys.
const MIN_KEYS: u32 = 5;
/// A subgroup is shown only if it has at least one in this many of its group's calls.
const MAX_SUBGROUPS: u64 = 200;
const COUNT_WORDS: usize = size_of::<Counts>() / 8;
const PREFIX_WORDS: usize = (LONGEST_PREFIX + 1) / 8;

/// What has happened to the keys of one group.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Counts {
    pub reads: u64,
    pub writes: u64,
    pub hits: u64,
    /// The size of the replies to the reads.
    pub bytes: u64,
    /// The writes that were a SET with NX.
    pub lock_writes: u64,
    /// The writes that were increments.
    pub counter_writes: u64,
    /// The writes to a key that ends in a random token.
    pub session_writes: u64,
}

pub struct Group {
    pub prefix: Vec<u8>,
    pub counts: Counts,
}

#[derive(Zeroable)]
struct Slot {
    /// A hash of the Unix user and the prefix. It is 0 in an empty slot.
    id: AtomicU64,
    /// Each key sets one bit, so the group has had at least as many keys as this has bits.
    key_bits: AtomicU64,
    counts: [AtomicU64; COUNT_WORDS],
    /// Padded with zeros, which a prefix never has.
    prefix: [AtomicU64; PREFIX_WORDS],
}

pub struct Sketch {
    buckets: Mapping<[Slot; SLOTS_PER_BUCKET]>,
    calls: Mapping<AtomicU64>,
}

impl Counts {
    pub fn calls(&self) -> u64 {
        self.reads + self.writes
    }

    /// Subtracts each count of `other` from the same count of `self`.
    pub fn saturating_sub(self, other: Self) -> Self {
        let others: [u64; COUNT_WORDS] = bytemuck::cast(other);
        let own: [u64; COUNT_WORDS] = bytemuck::cast(self);
        bytemuck::cast(std::array::from_fn::<_, COUNT_WORDS, _>(|index| own[index].saturating_sub(others[index])))
    }
}

impl Sketch {
    pub fn new() -> io::Result<Self> {
        Ok(Self { buckets: Mapping::new(BUCKETS)?, calls: Mapping::new(1)? })
    }

    /// Adds to the number of calls of all workers, and returns that number.
    pub fn add_calls(&self, count: u64) -> u64 {
        self.calls.all()[0].fetch_add(count, Relaxed) + count
    }

    /// Adds `counts`, `weight` times, to each group of the key.
    pub fn add(&self, user: u32, key: &[u8], counts: Counts, weight: u64) {
        let key_bit = 1 << (xxh3_64(key) % 64);
        let counts: [u64; COUNT_WORDS] = bytemuck::cast(counts);
        for prefix in prefixes_of(key) {
            let Some(slot) = self.slot_for(id_of(user, prefix), prefix, weight) else { continue };
            slot.key_bits.fetch_or(key_bit, Relaxed);
            for (total, count) in slot.counts.iter().zip(counts).filter(|&(_, count)| count > 0) {
                total.fetch_add(count * weight, Relaxed);
            }
        }
    }

    /// Returns `None` if the group has no slot, and has not won one this time.
    fn slot_for(&self, id: u64, prefix: &[u8], weight: u64) -> Option<&'static Slot> {
        let bucket = &self.buckets.all()[id as usize % BUCKETS];
        if let Some(slot) = bucket.iter().find(|slot| slot.id.load(Acquire) == id) {
            return Some(slot);
        }
        let slot = bucket.iter().min_by_key(|slot| slot.load_counts().calls())?;
        let calls = slot.load_counts().calls();
        let wins = calls == 0 || (random_index((calls + weight) as usize) as u64) < weight;
        if !wins {
            return None;
        }
        // The id is stored last, so a worker that dies here leaves a slot that the next group takes. A worker that
        // loads the new id also sees that the old group's counts are gone.
        slot.id.store(0, Relaxed);
        slot.key_bits.store(0, Relaxed);
        for count in &slot.counts {
            count.store(0, Relaxed);
        }
        let mut padded = [0; PREFIX_WORDS * 8];
        padded[..prefix.len()].copy_from_slice(prefix);
        for (word, value) in slot.prefix.iter().zip(bytemuck::cast::<_, [u64; PREFIX_WORDS]>(padded)) {
            word.store(value, Relaxed);
        }
        slot.id.store(id, Release);
        Some(slot)
    }

    /// Returns the user's groups that may be shown, sorted by prefix.
    pub fn groups(&self, user: u32) -> Vec<Group> {
        let mut all: Vec<(Group, bool)> = Vec::new();
        for slot in self.buckets.all().iter().flatten() {
            let padded = slot.prefix.iter().flat_map(|word| word.load(Relaxed).to_ne_bytes());
            let prefix: Vec<u8> = padded.take_while(|&byte| byte != 0).collect();
            if slot.id.load(Acquire) == id_of(user, &prefix) {
                let has_many_keys = slot.key_bits.load(Relaxed).count_ones() >= MIN_KEYS;
                all.push((Group { prefix, counts: slot.load_counts() }, has_many_keys));
            }
        }
        // Two workers may have given one group a slot each. The busier one is kept.
        all.sort_by_key(|(group, _)| (group.prefix.clone(), Reverse(group.counts.calls())));
        all.dedup_by(|(later, _), (earlier, _)| later.prefix == earlier.prefix);

        let mut shown: Vec<Group> = Vec::new();
        for (group, has_many_keys) in all {
            if may_be_shown(&group, has_many_keys, &shown) {
                shown.push(group);
            }
        }
        shown
    }
}

/// Returns false for a group that may be one person's. `shown` has the groups that sort before it and are shown.
fn may_be_shown(group: &Group, has_many_keys: bool, shown: &[Group]) -> bool {
    let (start, _) = split_last(&group.prefix);
    if start.is_empty() {
        return (has_many_keys && !group.prefix.contains(&b'@')) || hazard_named_by(&group.prefix).is_some();
    }
    // Below a word such as `session` come the ids.
    let parent = shown.iter().rfind(|other| other.prefix == start && hazard_named_by(&other.prefix).is_none());
    let Some(parent) = parent else { return false };
    let is_one_of_few = group.counts.calls() * MAX_SUBGROUPS >= parent.counts.calls();
    let looks_personal = group.prefix.contains(&b'@') || ends_in_token(&group.prefix);
    hazard_named_by(&group.prefix).is_some() || (has_many_keys && is_one_of_few && !looks_personal)
}

impl Slot {
    fn load_counts(&self) -> Counts {
        bytemuck::cast(self.counts.each_ref().map(|count| count.load(Relaxed)))
    }
}

fn id_of(user: u32, prefix: &[u8]) -> u64 {
    xxh3_64_with_seed(prefix, user.into()).max(1)
}
