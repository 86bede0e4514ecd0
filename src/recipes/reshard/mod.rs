//! Brings keys from the previous layout to the current one, by the journalled move.

mod rebalance;

use std::time::Instant;

pub use rebalance::{Progress, Rebalancer};

use crate::error::{Error, Kind, Result, quoted};
use crate::exec::{Calls, Client};
use crate::recipes::rename::transfer::{self, Outcome, Transfer};
use crate::recipes::rename::{End, Entry, LEAVING, Purpose};
use crate::routing::Place;

/// Each shard has its own counters under this name, so they never move.
pub const ID_KEYS: &[u8] = b"_id_";
/// How many keys share the round trips of a move.
const BATCH: usize = 250;
/// A move is undone only by a recovery that happens to meet it, so a few tries are plenty.
const MOST_TRIES: usize = 16;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Trip {
    pub key: Vec<u8>,
    pub from: Place,
    pub to: Place,
}

/// Whether keys may still be on the shards of a previous layout.
#[inline]
pub fn is_under_way(client: &Client) -> bool {
    client.topology.shards().is_some_and(|shards| !shards.previous_places().is_empty())
}

/// Returns once none of the keys is left on its old shard, except those that are on both.
pub fn bring(client: &Client, mut trips: Vec<Trip>, deadline: Instant) -> Result<()> {
    trips.retain(|trip| !client.topology.is_same_database(trip.from, trip.to));
    trips.sort();
    trips.dedup();
    for batch in still_there(client, trips, deadline)?.chunks(BATCH) {
        let outcomes = carry(client, batch, &|| deadline).map_err(|error| match error.kind() {
            Kind::OutcomeUnknown => transfer::known(&error, "the command was not sent"),
            _ => error,
        })?;
        for (trip, outcome) in batch.iter().zip(outcomes) {
            if let Outcome::TooLarge(size) = outcome {
                return Err(transfer::too_large(client, &trip.key, size));
            }
        }
    }
    Ok(())
}

/// The trips whose key is on its old shard, or on its way from there.
fn still_there(client: &Client, trips: Vec<Trip>, deadline: Instant) -> Result<Vec<Trip>> {
    let mut calls = Calls::default();
    for trip in &trips {
        calls.read(trip.from, &[b"EXISTS", &trip.key, &client.topology.own_key(trip.from, &[LEAVING, &trip.key])]);
    }
    let mut found = Vec::new();
    for (trip, result) in trips.into_iter().zip(calls.run(client, deadline).iter()) {
        if client.checked(trip.from, result)?.int() != Some(0) {
            found.push(trip);
        }
    }
    Ok(found)
}

/// One outcome for each trip: moved, missing, in both places, parked or too large.
fn carry(client: &Client, trips: &[Trip], deadline: &dyn Fn() -> Instant) -> Result<Vec<Outcome>> {
    let start = |trip: &Trip| {
        let [source, target] = [trip.from, trip.to].map(|place| End { key: trip.key.clone(), place });
        Entry::new(client, Purpose::Reshard, source, target, deadline()).map(Transfer::start)
    };
    let mut transfers = trips.iter().map(start).collect::<Result<Vec<_>>>()?;
    let mut open: Vec<usize> = (0..trips.len()).collect();
    let mut outcomes = vec![Outcome::Gone; trips.len()];
    for _ in 0..MOST_TRIES {
        transfer::run(client, &mut transfers, deadline());
        let is_alone = transfers.len() == 1;
        for (index, transfer) in std::mem::take(&mut open).into_iter().zip(std::mem::take(&mut transfers)) {
            let trip = &trips[index];
            let foreign =
                || Error::refused(format!("{} is being moved by a client with another shard list", quoted(&trip.key)));
            let next = match transfer.result? {
                Outcome::Busy(entry) => Transfer::settle(Entry::parse(&client.topology, &entry).ok_or_else(foreign)?),
                Outcome::Foreign => return Err(foreign()),
                Outcome::Restored | Outcome::Gone => start(trip)?,
                // It had only its share of the limit.
                Outcome::TooLarge(_) if !is_alone => {
                    outcomes[index] = carry(client, std::slice::from_ref(trip), deadline)?.remove(0);
                    continue;
                }
                outcome => {
                    outcomes[index] = outcome;
                    continue;
                }
            };
            open.push(index);
            transfers.push(next);
        }
        if open.is_empty() {
            return Ok(outcomes);
        }
    }
    Err(Error::refused(format!("other clients keep undoing the move of {}", quoted(&trips[open[0]].key))))
}
