//! Scans the previous shards and moves every key that the current layout puts elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use super::{BATCH, ID_KEYS, Relocation, carry};
use crate::error::{Error, Result};
use crate::exec::{Calls, Client};
use crate::recipes::rename::key_move::Outcome;
use crate::recipes::rename::{HELD, LEAVING, Purpose, settle_all};
use crate::resp::Reply;
use crate::routing::placement::Key;
use crate::routing::{OWN_KEYS, Place, Shards, queue_of_own_key};
use crate::value::Value;

/// Beyond this many names, a list in the report stops growing and its count goes on.
const MOST_NAMES: usize = 10_000;
/// A pass that moves nothing ends the work. Only clients on the old layout can keep that from happening.
const MOST_PASSES: usize = 5;

#[derive(Default)]
struct Names {
    names: BTreeSet<Vec<u8>>,
    count: usize,
}

impl Names {
    fn add(&mut self, name: &[u8]) {
        if self.names.len() >= MOST_NAMES || self.names.insert(name.to_vec()) {
            self.count += 1;
        }
    }

    fn to_value(&self) -> Value<'static> {
        Value::list(self.names.iter().cloned().map(Value::from))
    }
}

#[derive(Default)]
pub struct Progress {
    pass: usize,
    scanned: usize,
    /// Keys on the previous shards when the pass began.
    total: usize,
    moved: usize,
    by_route: BTreeMap<(Place, Place), usize>,
    skipped: Names,
    conflicts: Names,
}

impl Progress {
    pub fn counts(&self) -> Value<'static> {
        let counts = [("moved", self.moved), ("scanned", self.scanned), ("total", self.total), ("pass", self.pass)];
        Value::Array(counts.map(|(name, count)| (name.into(), count.into())).into())
    }

    pub fn report(&self, client: &Client) -> Value<'static> {
        let name = |place: Place| Value::from(client.topology.name(place).into_bytes());
        let route = |(&(from, to), &keys): (&(Place, Place), &usize)| {
            Value::Array(vec![("from".into(), name(from)), ("to".into(), name(to)), ("keys".into(), keys.into())])
        };
        Value::Array(vec![
            ("moved".into(), self.moved.into()),
            ("skipped".into(), self.skipped.to_value()),
            ("conflicts".into(), self.conflicts.to_value()),
            ("skipped_count".into(), self.skipped.count.into()),
            ("conflict_count".into(), self.conflicts.count.into()),
            ("routes".into(), Value::list(self.by_route.iter().map(route))),
        ])
    }
}

type PlacedBy<'a> = &'a dyn Fn(&[u8]) -> Result<Option<Vec<u8>>>;

pub struct Rebalancer<'a> {
    pub client: &'a Client,
    /// Only counts what would move.
    pub is_dry_run: bool,
    /// Names the key that a key was put beside. Both are without the prefix.
    pub placed_by: PlacedBy<'a>,
    pub on_progress: &'a dyn Fn(&Progress) -> Result<()>,
}

impl Rebalancer<'_> {
    pub fn run(&self) -> Result<Progress> {
        let client = self.client;
        let Some(shards) = client.topology.shards() else {
            return Err(Error::refused("rebalance() does not apply to Redis Cluster: use redis-cli --cluster"));
        };
        let mut places = shards.previous_places().to_vec();
        places.sort_unstable();
        places.dedup();
        if places.is_empty() {
            return Err(Error::refused("rebalance() needs the option previous: the shards that keys are moving from"));
        }
        let mut progress = Progress::default();
        for pass in 1..=MOST_PASSES {
            progress = Progress { pass, moved: progress.moved, by_route: progress.by_route, ..Progress::default() };
            let mut met = 0;
            if !self.is_dry_run {
                let recovery = settle_all(client, |entry| entry.purpose == Purpose::Reshard || entry.is_overdue())?;
                progress.moved += recovery.completed;
                recovery.parked.iter().for_each(|name| progress.conflicts.add(name));
            }
            for &place in &places {
                let size = Calls::default().read(place, &[b"DBSIZE"]).run_one(client, client.deadline())?;
                progress.total += Reply(&size).int().unwrap_or(0) as usize;
            }
            for &place in &places {
                met += self.scan(shards, place, &mut progress)?;
            }
            if self.is_dry_run || met == 0 {
                return Ok(progress);
            }
        }
        Err(Error::refused("keys keep appearing on the previous shards: some client still uses the old configuration"))
    }

    /// Returns how many keys were still to move, whoever moved them.
    fn scan(&self, shards: &Shards, place: Place, progress: &mut Progress) -> Result<usize> {
        let (client, mut cursor, mut met) = (self.client, b"0".to_vec(), 0);
        loop {
            let words: [&[u8]; 4] = [b"SCAN", &cursor, b"COUNT", b"1000"];
            let page = Calls::default().read(place, &words).run_one(client, client.deadline())?;
            let [next, keys] = Reply(&page).fields();
            let mut relocations = Vec::new();
            for key in keys.strings() {
                progress.scanned += 1;
                let own = key.strip_prefix(OWN_KEYS.as_bytes()).unwrap_or_default();
                met += usize::from(own.starts_with(LEAVING));
                // A rename is carrying it, and this shard may be about to be switched off.
                if own.starts_with(HELD) {
                    progress.skipped.add(key);
                }
                relocations.extend(self.relocation(shards, place, key, &mut progress.skipped)?);
            }
            for batch in relocations.chunks(BATCH) {
                met += self.move_batch(batch, progress)?;
            }
            (self.on_progress)(progress)?;
            cursor = next.bytes().unwrap_or(b"0").to_vec();
            if cursor == b"0" {
                return Ok(met);
            }
        }
    }

    fn relocation(&self, shards: &Shards, from: Place, key: &[u8], skipped: &mut Names) -> Result<Option<Relocation>> {
        let queue = queue_of_own_key(key);
        let prefix = self.client.options().prefix.clone();
        let name = queue.unwrap_or(key).strip_prefix(&prefix[..]);
        let Some(name) = name.filter(|_| queue.is_some() || !key.starts_with(OWN_KEYS.as_bytes())) else {
            return Ok(None);
        };
        if queue.is_none() && name.starts_with(ID_KEYS) {
            skipped.add(name);
            return Ok(None);
        }
        let beside = if queue.is_none() { (self.placed_by)(name)? } else { None };
        let full = [&prefix, beside.as_deref().unwrap_or(name)].concat();
        let anchor = Key { full: &full, prefix_len: prefix.len() };
        let to = shards.place(anchor);
        if shards.is_same_database(from, to) {
            return Ok(None);
        }
        // Neither layout puts it here, so someone did by hand, beside a key that we were not told of.
        if !shards.previous_place(anchor).is_some_and(|old| shards.is_same_database(old, from)) {
            skipped.add(self.bare(key));
            return Ok(None);
        }
        Ok(Some(Relocation { key: key.to_vec(), from, to }))
    }

    fn move_batch(&self, relocations: &[Relocation], progress: &mut Progress) -> Result<usize> {
        let client = self.client;
        let outcomes = if self.is_dry_run {
            vec![Outcome::Moved; relocations.len()]
        } else {
            carry(client, relocations, &|| client.deadline())?
        };
        let (mut met, mut doubles) = (0, Vec::new());
        for (relocation, outcome) in relocations.iter().zip(outcomes) {
            match outcome {
                Outcome::Moved => {
                    met += 1;
                    progress.moved += 1;
                    *progress.by_route.entry((relocation.from, relocation.to)).or_default() += 1;
                }
                Outcome::Exists | Outcome::Parked(_) => doubles.push(relocation.clone()),
                Outcome::TooLarge(_) => progress.skipped.add(self.bare(&relocation.key)),
                _ => met += 1,
            }
        }
        // The key on the new shard may be the very one that another client has just moved.
        let mut calls = Calls::default();
        for relocation in &doubles {
            calls.read(relocation.from, &[b"EXISTS", &relocation.key]);
        }
        for (relocation, result) in doubles.iter().zip(calls.run(client, client.deadline()).iter()) {
            if client.checked(relocation.from, result)?.int() != Some(0) {
                progress.conflicts.add(self.bare(&relocation.key));
            }
        }
        Ok(met)
    }

    fn bare<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        key.strip_prefix(&self.client.options().prefix[..]).unwrap_or(key)
    }
}
