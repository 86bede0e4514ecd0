//! Decides where each request goes, before anything is sent.

use std::time::Instant;

use super::{Batch, Handle, Watch};
use crate::command::{Keys, Merge, Move, Request, Routing};
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::recipes::reshard::{self, ID_KEYS, Relocation};
use crate::routing::Place;
use crate::routing::placement::{Key, tag_or_key};

/// One shard's share of a request.
pub struct Part {
    pub place: Place,
    /// Positions among the request's keys. None for a command that goes whole to every shard.
    pub keys: Vec<u32>,
}

pub enum Target {
    One(Place),
    Many(Merge, Box<[Part]>),
    /// A rename or copy from one shard to another.
    Across(Move, Place, Place),
    Nowhere,
}

impl Handle {
    #[inline]
    pub(super) fn target(&self, encoded: &Batch, request: &Request, deadline: Instant) -> Result<Target> {
        let mut keys = encoded.keys(request);
        if let (Routing::Keys | Routing::Split(_), 1, Some(key)) =
            (request.routing, keys.clone().count() + usize::from(request.spec.keys == Keys::Sort), keys.next())
        {
            let place = self.place_of(key);
            self.current.set(Some(place));
            return Ok(Target::One(place));
        }
        self.target_of_any(encoded, request, deadline)
    }

    fn target_of_any(&self, encoded: &Batch, request: &Request, deadline: Instant) -> Result<Target> {
        let (keys, name) = (encoded.keys(request), label(encoded, request));
        let (topology, lookup) = (&self.client.topology, self.client.lookup(deadline));
        let is_keyless = keys.clone().next().is_none();
        if self.client.options().proxy && is_keyless && request.routing != Routing::Nowhere && name != "PING" {
            return Err(Error::refused(format!("{name} has no key, and behind a proxy only keyed commands are sent")));
        }
        let whole = |places: Vec<Place>| places.into_iter().map(|place| Part { place, keys: Vec::new() }).collect();
        Ok(match (request.routing, self.binding) {
            (Routing::Nowhere, _) => Target::Nowhere,
            (_, Some(binding)) if is_keyless => Target::One(binding.place),
            (Routing::EveryShard(Merge::ByShard), _) => {
                Target::Many(Merge::ByShard, whole(topology.node_places(lookup)?))
            }
            (Routing::EveryShard(merge), _) => Target::Many(merge, whole(topology.every_place(lookup)?)),
            (Routing::OneServer, _) if is_keyless && !self.has_one_database() => {
                return Err(Error::refused(format!(
                    "{name} is about one server: call it on redis($key) or on one of nodes()"
                )));
            }
            (Routing::OneServer, _) if is_keyless => Target::One(0),
            (Routing::Split(_), _) if is_keyless => Target::Nowhere,
            (Routing::Split(merge), _) => match self.split(keys) {
                parts if parts.len() == 1 => Target::One(parts[0].place),
                parts => Target::Many(merge, parts.into()),
            },
            (Routing::Move(kind), _) => match self.common_place(&name, None, keys.clone()) {
                Ok(place) => Target::One(place.unwrap_or_default()),
                Err(_) if encoded.arguments(request).iter().skip(2).any(|word| word == b"DB") => {
                    return Err(Error::new(
                        ErrorKind::CrossShard,
                        "COPY with the DB option needs both keys on one shard",
                    ));
                }
                Err(_) => {
                    let mut places = keys.map(|key| self.place_of(key));
                    Target::Across(kind, places.next().unwrap_or_default(), places.next().unwrap_or_default())
                }
            },
            _ => Target::One(self.place_of_whole(encoded, request, None)?.unwrap_or_default()),
        })
    }

    fn has_one_database(&self) -> bool {
        self.client.topology.shards().is_some_and(|shards| shards.distinct_places().len() == 1)
    }

    fn uses_tags(&self) -> bool {
        self.client.topology.shards().is_none_or(|shards| shards.uses_tags())
    }

    /// The place of a request that cannot be split.
    fn place_of_whole(
        &self,
        encoded: &Batch,
        request: &Request,
        with: Option<(Place, &[u8])>,
    ) -> Result<Option<Place>> {
        let name = label(encoded, request);
        let patterns: Vec<_> = request.spec.keys.patterns(encoded.arguments(request)).map(tag_or_key).collect();
        if let (Some(key), false) = (encoded.keys(request).next(), patterns.is_empty()) {
            let tagged = patterns.iter().all(|&tag| tag == tag_or_key(key.full) && !tag.contains(&b'*'));
            let is_one_server = !self.client.options().proxy && (self.binding.is_some() || self.has_one_database());
            if !(is_one_server || tagged && self.uses_tags()) {
                let message =
                    format!("{name} reads keys by a pattern, and they may be on other shards: {}", self.way_out());
                return Err(Error::new(ErrorKind::CrossShard, message));
            }
        }
        self.common_place(&name, with, encoded.keys(request))
    }

    /// The one place of a transaction's commands and of the keys that it watches.
    pub(super) fn place_of_transaction(
        &self,
        encoded: &Batch,
        requests: &[Request],
        watch: Option<&Watch>,
    ) -> Result<Place> {
        let mut anchor = watch.map(|watch| (watch.place, &watch.key[..]));
        for request in requests.iter().filter(|request| request.routing != Routing::Nowhere) {
            let name = label(encoded, request);
            let is_for_all = matches!(request.routing, Routing::EveryShard(_) | Routing::OneServer);
            if is_for_all && self.binding.is_none() && !self.has_one_database() && !matches!(&*name, "PING" | "ECHO") {
                let message =
                    format!("{name} has no key, and a transaction runs on one shard: use redis($key)->multi()");
                return Err(Error::new(ErrorKind::CrossShard, message));
            }
            let place = self.place_of_whole(encoded, request, anchor).map_err(|error| error.about("multi()"))?;
            anchor = anchor.or(place.zip(encoded.keys(request).next().map(|key| key.full)));
        }
        Ok(anchor.map(|(place, _)| place).or(self.binding.map(|binding| binding.place)).unwrap_or_default())
    }

    /// The place that all `keys` share, also `with` a key that was placed before.
    pub(super) fn common_place<'k>(
        &self,
        name: &str,
        with: Option<(Place, &'k [u8])>,
        keys: impl Iterator<Item = Key<'k>>,
    ) -> Result<Option<Place>> {
        let mut placed = with.into_iter().chain(keys.map(|key| (self.place_of(key), key.full)));
        let Some(first) = placed.next() else { return Ok(None) };
        let topology = &self.client.topology;
        let is_apart = |other: &(Place, &[u8])| {
            !topology.is_same_database(first.0, other.0) || self.backend_of(first.1) != self.backend_of(other.1)
        };
        let Some(other) = placed.find(is_apart) else { return Ok(Some(first.0)) };
        let [one, other] = [first, other].map(|(place, key)| match topology.shards() {
            Some(_) => format!("{} (on {})", quoted(key), topology.name(place)),
            None => format!("{} (slot {place})", quoted(key)),
        });
        Err(Error::new(
            ErrorKind::CrossShard,
            format!("{name}: the keys {one} and {other} do not share a shard; {}", self.way_out()),
        ))
    }

    fn way_out(&self) -> &'static str {
        match (self.uses_tags(), self.client.options().proxy) {
            (true, _) => "give them a common {tag}",
            (false, true) => "behind a proxy, turn on hash_tags and give them a common {tag}",
            (false, false) => {
                "keep them beside one key with redis($key), or turn on hash_tags and give them a common {tag}"
            }
        }
    }

    /// Behind a proxy, only keys for which this is equal are known to be together.
    fn backend_of<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        match self.client.options().proxy {
            false => b"",
            true if self.uses_tags() => tag_or_key(key),
            true => key,
        }
    }

    fn split<'k>(&self, keys: impl Iterator<Item = Key<'k>>) -> Vec<Part> {
        let mut placed: Vec<_> =
            keys.zip(0..).map(|(key, index)| (self.place_of(key), self.backend_of(key.full), index)).collect();
        placed.sort_unstable();
        let groups = placed.chunk_by(|one, other| (one.0, one.1) == (other.0, other.1));
        groups.map(|group| Part { place: group[0].0, keys: group.iter().map(|key| key.2).collect() }).collect()
    }

    /// While resharding, moves the batch's keys to where it is about to use them.
    #[inline]
    pub(super) fn bring_keys(&self, batch: &Batch, deadline: Instant) -> Result<()> {
        if !reshard::is_under_way(&self.client) {
            return Ok(());
        }
        let Some(shards) = self.client.topology.shards() else { return Ok(()) };
        let relocations = |key: Key<'_>| {
            let to = self.place_of(key);
            let own_origin = shards.previous_place(key).filter(|_| shards.place(key) == to);
            let origins = [own_origin, self.binding.and_then(|binding| binding.origin)];
            origins.map(|from| {
                from.filter(|&from| from != to && !key.bare().starts_with(ID_KEYS)).map(|from| Relocation {
                    key: key.full.to_vec(),
                    from,
                    to,
                })
            })
        };
        let requests = batch.requests.iter().filter(|request| request.spec.keys != Keys::Channel);
        reshard::bring(
            &self.client,
            requests.flat_map(|request| batch.keys(request)).flat_map(relocations).flatten().collect(),
            deadline,
        )
    }
}

/// The Redis command, for messages.
pub fn label(encoded: &Batch, request: &Request) -> String {
    encoded.label(request)
}
