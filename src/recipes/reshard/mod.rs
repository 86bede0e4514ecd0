//! Brings keys from the previous layout to the current one, by the journalled move.

mod rebalance;

use std::time::Instant;

pub use rebalance::{Progress, Rebalancer};

use crate::error::{Error, ErrorKind, Result, quoted};
use crate::exec::{Calls, Client};
use crate::recipes::rename::key_move::{self, KeyMove, Outcome};
use crate::recipes::rename::{End, JournalEntry, LEAVING, Purpose};
use crate::routing::Place;

/// Each shard has its own counters under this name, so they never move.
pub const ID_KEYS: &[u8] = b"_id_";
/// How many keys share the round trips of a move.
const BATCH: usize = 250;
/// A move is undone only by a recovery that happens to meet it, so a few tries are plenty.
const MOST_TRIES: usize = 16;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Relocation {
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
pub fn bring(client: &Client, mut relocations: Vec<Relocation>, deadline: Instant) -> Result<()> {
    relocations.retain(|relocation| !client.topology.is_same_database(relocation.from, relocation.to));
    relocations.sort();
    relocations.dedup();
    for batch in still_there(client, relocations, deadline)?.chunks(BATCH) {
        let outcomes = carry(client, batch, &|| deadline).map_err(|error| match error.kind() {
            ErrorKind::OutcomeUnknown => error.with_known_outcome("the command was not sent"),
            _ => error,
        })?;
        for (relocation, outcome) in batch.iter().zip(outcomes) {
            if let Outcome::TooLarge(size) = outcome {
                return Err(key_move::too_large(client, &relocation.key, size));
            }
        }
    }
    Ok(())
}

/// The relocations whose key is on its old shard, or on its way from there.
fn still_there(client: &Client, relocations: Vec<Relocation>, deadline: Instant) -> Result<Vec<Relocation>> {
    let mut calls = Calls::default();
    for relocation in &relocations {
        calls.read(
            relocation.from,
            &[b"EXISTS", &relocation.key, &client.topology.own_key(relocation.from, &[LEAVING, &relocation.key])],
        );
    }
    let mut found = Vec::new();
    for (relocation, result) in relocations.into_iter().zip(calls.run(client, deadline).iter()) {
        if client.checked(relocation.from, result)?.int() != Some(0) {
            found.push(relocation);
        }
    }
    Ok(found)
}

/// One outcome for each relocation: moved, missing, in both places, parked or too large.
fn carry(client: &Client, relocations: &[Relocation], deadline: &dyn Fn() -> Instant) -> Result<Vec<Outcome>> {
    let start = |relocation: &Relocation| {
        let [source, target] = [relocation.from, relocation.to].map(|place| End { key: relocation.key.clone(), place });
        JournalEntry::new(client, Purpose::Reshard, source, target, deadline()).map(KeyMove::start)
    };
    let mut moves = relocations.iter().map(start).collect::<Result<Vec<_>>>()?;
    let mut open: Vec<usize> = (0..relocations.len()).collect();
    let mut outcomes = vec![Outcome::Gone; relocations.len()];
    for _ in 0..MOST_TRIES {
        key_move::run(client, &mut moves, deadline());
        let is_alone = moves.len() == 1;
        for (index, key_move) in std::mem::take(&mut open).into_iter().zip(std::mem::take(&mut moves)) {
            let relocation = &relocations[index];
            let foreign = || {
                Error::refused(format!(
                    "{} is being moved by a client with another shard list",
                    quoted(&relocation.key)
                ))
            };
            let next = match key_move.result? {
                Outcome::Busy(entry) => {
                    KeyMove::settle(JournalEntry::parse(&client.topology, &entry).ok_or_else(foreign)?)
                }
                Outcome::Foreign => return Err(foreign()),
                Outcome::Restored | Outcome::Gone => start(relocation)?,
                // It had only its share of the limit.
                Outcome::TooLarge(_) if !is_alone => {
                    outcomes[index] = carry(client, std::slice::from_ref(relocation), deadline)?.remove(0);
                    continue;
                }
                outcome => {
                    outcomes[index] = outcome;
                    continue;
                }
            };
            open.push(index);
            moves.push(next);
        }
        if open.is_empty() {
            return Ok(outcomes);
        }
    }
    Err(Error::refused(format!("other clients keep undoing the move of {}", quoted(&relocations[open[0]].key))))
}
