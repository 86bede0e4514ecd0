//! Checks that the keys of a command are on one shard, and groups the keys of a command that can be split. No I/O.

use std::collections::BTreeMap;

use super::Executor;
use crate::command::{Batch, Key, Place, Request};
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::routing::NodeBinding;
use crate::routing::placement::tag_or_key;

#[derive(Clone, Copy)]
pub struct PlacedKey<'k> {
    pub place: Place,
    pub key: &'k [u8],
}

pub struct Colocator<'a> {
    pub executor: &'a Executor,
    pub binding: Option<NodeBinding>,
}

impl Colocator<'_> {
    /// Returns the one place of a request's keys and of `earlier_key`, which a WATCH or a transaction has used before.
    /// Returns `None` if there are no keys at all, and an error if the keys are on several shards.
    pub fn place_of_request<'k>(
        &self,
        batch: &'k Batch,
        request: &Request,
        earlier_key: Option<PlacedKey<'k>>,
    ) -> Result<Option<Place>> {
        self.check_patterns(batch, request)?;
        let locator = self.executor.locator(self.binding);
        let own_keys = batch.keys(request).map(|key| PlacedKey { place: locator.place_of(key), key: key.full });
        let mut keys = earlier_key.into_iter().chain(own_keys);
        let Some(first) = keys.next() else { return Ok(None) };
        let Some(other) = keys.find(|&other| !self.are_together(first, other)) else { return Ok(Some(first.place)) };
        let name = batch.printable_name(request);
        let one = self.describe(first);
        let other = self.describe(other);
        Err(self.cross_shard(format!("{name}: the keys {one} and {other} do not share a shard")))
    }

    fn are_together(&self, one: PlacedKey<'_>, other: PlacedKey<'_>) -> bool {
        self.executor.topology.is_same_database(one.place, other.place)
            && self.backend_of(one.key) == self.backend_of(other.key)
    }

    fn describe(&self, PlacedKey { place, key }: PlacedKey<'_>) -> String {
        let topology = &self.executor.topology;
        match topology.shards() {
            Some(_) => format!("{} (on {})", quoted(key), topology.name(place)),
            None => format!("{} (slot {place})", quoted(key)),
        }
    }

    /// Groups the keys that can be sent in one command. Returns each group's place, and the positions of its keys.
    pub fn split<'k>(&self, keys: impl Iterator<Item = Key<'k>>) -> Vec<(Place, Vec<u32>)> {
        let locator = self.executor.locator(self.binding);
        if !self.executor.topology.awaits_handover() && !self.executor.capabilities().has_backends {
            return group_by_place(keys.map(|key| locator.place_of(key)));
        }
        // If a handover moves a group, all its keys must have the same new place.
        let group_of = |key| (locator.place_of(key), locator.place_after_handover(key), self.backend_of(key.full));
        let mut positions_by_group = BTreeMap::<_, Vec<u32>>::new();
        for (position, key) in (0..).zip(keys) {
            positions_by_group.entry(group_of(key)).or_default().push(position);
        }
        positions_by_group.into_iter().map(|((place, ..), positions)| (place, positions)).collect()
    }

    /// Checks the patterns of a SORT. Only a common hash tag shows that the keys they match are on the request's shard.
    fn check_patterns(&self, batch: &Batch, request: &Request) -> Result<()> {
        let lacks_common_tag = |pattern| {
            let tag = tag_or_key(pattern);
            let own_tag = batch.keys(request).next().map(|key| tag_or_key(key.full));
            !self.uses_tags() || Some(tag) != own_tag || tag.contains(&b'*')
        };
        let is_one_server = || {
            !self.executor.capabilities().has_backends
                && (self.binding.is_some() || self.executor.topology.has_one_database())
        };
        if request.spec.keys.patterns(batch.arguments(request)).any(lacks_common_tag) && !is_one_server() {
            let name = batch.printable_name(request);
            return Err(self.cross_shard(format!("{name} reads keys by a pattern, and they may be on other shards")));
        }
        Ok(())
    }

    fn uses_tags(&self) -> bool {
        self.executor.topology.shards().is_none_or(|shards| shards.uses_tags())
    }

    /// Returns the bytes by which a proxy chooses the key's backend server, or `None` if there is no such proxy.
    fn backend_of<'k>(&self, key: &'k [u8]) -> Option<&'k [u8]> {
        if !self.executor.capabilities().has_backends {
            return None;
        }
        Some(if self.uses_tags() { tag_or_key(key) } else { key })
    }

    fn cross_shard(&self, problem: String) -> Error {
        let remedy = match (self.uses_tags(), self.executor.capabilities().has_backends) {
            (true, _) => "give them a common {tag}",
            (false, true) => "behind a proxy, turn on hash_tags and give them a common {tag}",
            (false, false) => {
                "keep them beside one key with redis($key), or turn on hash_tags and give them a common {tag}"
            }
        };
        Error::new(ErrorKind::CrossShard, format!("{problem}; {remedy}"))
    }
}

/// Takes the place of each key. Returns each distinct place, in ascending order, with the positions of its keys.
fn group_by_place(places: impl Iterator<Item = Place>) -> Vec<(Place, Vec<u32>)> {
    // One integer holds the place and the position, since integers sort several times faster than pairs.
    let mut entries = Vec::with_capacity(places.size_hint().0);
    for place in places {
        entries.push(u64::from(place) << 32 | entries.len() as u64);
    }
    entries.sort_unstable();
    let place_of = |entry: u64| (entry >> 32) as Place;
    let positions_of = |group: &[u64]| group.iter().map(|&entry| entry as u32).collect();
    let groups = entries.chunk_by(|&one, &other| place_of(one) == place_of(other));
    groups.map(|group| (place_of(group[0]), positions_of(group))).collect()
}
