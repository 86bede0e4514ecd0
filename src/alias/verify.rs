//! Verifies a connection, a login or a db on one shard that answers.
//!
//! Asking all shards would make `connect()` fail while any shard is down, and would open sockets that the request may
//! not need. The other shards check the login and the db when they are first used.

use crate::client::verify::{VerifyLevel, verify_shards};
use crate::command::Place;
use crate::error::Result;
use crate::exec::Executor;
use crate::net::breaker;
use crate::system::Instant;

/// After this many timeouts' worth of waiting, no further shard is tried.
const MOST_TIMEOUTS: u32 = 2;

/// Returns the first answer, or the last failure if no shard answers.
pub fn verify_any_shard(executor: &Executor, level: VerifyLevel) -> Result<()> {
    first_to_answer(executor, level).1
}

/// Returns a place whose server answers, or any place if none does.
pub fn responsive_place(executor: &Executor) -> Place {
    first_to_answer(executor, VerifyLevel::Server).0
}

fn first_to_answer(executor: &Executor, level: VerifyLevel) -> (Place, Result<()>) {
    let timeout = executor.options().connect_timeout.max(executor.options().read_timeout);
    let gives_up_at = Instant::now() + timeout.saturating_mul(MOST_TIMEOUTS);
    let mut tried = Vec::new();
    let mut place = places_by_health(executor).first().copied().unwrap_or(0);
    loop {
        let result = verify_shards(executor, &[place], level);
        if !result.as_ref().is_err_and(|error| error.is_outage()) || Instant::now() >= gives_up_at {
            return (place, result);
        }
        tried.push(place);
        // The list is read again, since the first try may have fetched a Cluster's nodes.
        match places_by_health(executor).into_iter().find(|place| !tried.contains(place)) {
            Some(next) => place = next,
            None => return (place, result),
        }
    }
}

/// Returns a place for each server, with those whose circuit breaker has tripped last.
fn places_by_health(executor: &Executor) -> Vec<Place> {
    let topology = &executor.topology;
    let mut places = topology.known_node_places();
    places.sort_by_cached_key(|&place| {
        topology.known_primary(place).is_some_and(|(server, _)| breaker::is_tripped(&server))
    });
    places
}
