//! Finds and settles the moves that dead clients left.

use std::time::Duration;

use super::journal::{JOURNAL, JournalEntry, PARKED, TICKETS};
use super::key_move::{self, KeyMove, Outcome};
use super::scripts::{LIST, STILL_PARKED};
use crate::error::{Error, Result};
use crate::exec::{Calls, Client};
use crate::routing::Place;
use crate::routing::placement::slot::SLOTS;

/// Behind a proxy, this many names are tried in the hope of meeting every backend.
const PROBES: usize = 256;
const BATCH: usize = 64;

#[derive(Default)]
pub struct Recovery {
    pub completed: usize,
    pub restored: usize,
    pub parked: Vec<Vec<u8>>,
    /// Entries that name a shard which this client does not have, or that a later release wrote.
    pub foreign: usize,
}

/// A database, or a backend of one, and the key that leads a script there.
type Door = (Place, Vec<u8>);

fn doors(client: &Client) -> Result<Vec<Door>> {
    let topology = &client.topology;
    let door =
        |place: Place, probe: usize| (place, topology.own_key(place, &[b"probe:", probe.to_string().as_bytes()]));
    if let Some(shards) = topology.shards() {
        let probes = if client.options().proxy { PROBES } else { 1 };
        // Some hash functions of proxies barely mix, so the names must differ in many bytes.
        let scattered = |probe: usize| crc32fast::hash(&probe.to_le_bytes()) as usize;
        return Ok(shards
            .distinct_places()
            .into_iter()
            .flat_map(|place| (0..probes).map(move |probe| door(place, scattered(probe))))
            .collect());
    }
    let mut calls = Calls::default();
    for slot in 0..SLOTS as Place {
        let [journal, tickets, parked] = books(client, slot);
        calls.read(slot, &[b"EXISTS", &journal, &tickets, &parked]);
    }
    let replies = calls.run(client, client.deadline());
    let mut doors = Vec::new();
    for (slot, result) in (0..).zip(replies.iter()) {
        if client.checked(slot, result)?.int() != Some(0) {
            doors.push(door(slot, 0));
        }
    }
    Ok(doors)
}

fn books(client: &Client, place: Place) -> [Vec<u8>; 3] {
    [JOURNAL, TICKETS, PARKED].map(|name| client.topology.own_key(place, &[name]))
}

#[derive(Default)]
struct Listing<'a> {
    entries: Vec<Vec<u8>>,
    parked: Vec<(Vec<u8>, &'a Door)>,
    failures: Vec<Error>,
}

fn list<'a>(client: &Client, doors: &'a [Door]) -> Listing<'a> {
    let mut calls = Calls::default();
    for (place, key) in doors {
        let [journal, tickets, parked] = books(client, *place);
        calls.script(*place, &LIST, &[key, &journal, &tickets, &parked], &[]);
    }
    let mut listing = Listing::default();
    for (door, result) in doors.iter().zip(calls.run(client, client.deadline()).iter()) {
        match client.checked(door.0, result).map(|reply| reply.fields()) {
            Ok([journal, tickets, parked]) => {
                let tickets = tickets.strings().filter_map(|ticket| ticket.get(1..));
                listing.entries.extend(journal.strings().chain(tickets).map(<[u8]>::to_vec));
                listing.parked.extend(parked.strings().map(|name| (name.to_vec(), door)));
            }
            Err(error) => listing.failures.push(error),
        }
    }
    listing.entries.sort();
    listing.entries.dedup();
    listing.parked.sort();
    listing.parked.dedup_by(|one, other| one.0 == other.0);
    listing
}

/// Settles the `chosen` moves. Shards that answer are dealt with even if another fails.
pub fn settle_all(client: &Client, chosen: impl Fn(&JournalEntry) -> bool) -> Result<Recovery> {
    let doors = doors(client)?;
    let Listing { entries, mut failures, .. } = list(client, &doors);
    let known: Vec<JournalEntry> =
        entries.iter().filter_map(|bytes| JournalEntry::parse(&client.topology, bytes)).collect();
    let mut recovery = Recovery { foreign: entries.len() - known.len(), ..Recovery::default() };
    let mut moves: Vec<KeyMove> = known.into_iter().filter(chosen).map(KeyMove::settle).collect();
    for batch in moves.chunks_mut(BATCH) {
        key_move::run(client, batch, client.deadline());
    }
    for mut key_move in moves {
        if matches!(key_move.result, Ok(Outcome::TooLarge(_))) {
            key_move = KeyMove::settle(key_move.entry);
            key_move::run(client, std::slice::from_mut(&mut key_move), client.deadline());
        }
        match key_move.result {
            Ok(Outcome::Moved) => recovery.completed += 1,
            Ok(Outcome::Restored | Outcome::Exists) => recovery.restored += 1,
            Ok(Outcome::TooLarge(size)) => failures.push(key_move::too_large(client, &key_move.entry.source.key, size)),
            Ok(Outcome::Foreign) => recovery.foreign += 1,
            Ok(_) => {}
            Err(error) => failures.push(error),
        }
    }
    if let Some(error) = Error::join(&failures) {
        return Err(error);
    }
    for (name, (place, key)) in list(client, &doors).parked {
        let [_, _, set] = books(client, *place);
        if client.script(*place, &STILL_PARKED, &[key, &name, &set], &[])? == b":1\r\n" {
            recovery.parked.push(name);
        }
    }
    Ok(recovery)
}

pub fn recover(client: &Client, older_than: Duration) -> Result<Recovery> {
    settle_all(client, |entry| entry.is_older_than(older_than))
}
