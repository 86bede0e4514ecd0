//! Makes a write visible at once whose keys only the server knows: a script, a flush or an unknown command.
//!
//! After such a write, a *barrier* stops the hits of its server until the server has answered a later heartbeat. By
//! then the write's invalidations have arrived.
//!
//! One server can have several names, so the writer's connection asks for the server's run id, once. Where the run id
//! is unknown, the barrier stops the hits of all servers.

use std::sync::Arc;
use std::time::Duration;

use super::NextStage;
use super::memory::{self, Cache};
use super::writes::may_write_other_keys;
use crate::command::{Batch, Place, Routing};
use crate::config::Server;
use crate::error::Result;
use crate::exec::{CallOptions, Executor, Response};
use crate::net::connection::identifies_server;
use crate::net::{ExchangeOptions, ServerBatch, exchange};
use crate::system::{BoundedCache, Instant};

const ANSWER_LIFETIME: Duration = Duration::from_secs(60);

/// Whether a server tells its run id, and until when that holds. The key is `Server::fingerprint`.
static TELLS_RUN_ID: BoundedCache<u64, (bool, Instant)> = BoundedCache::empty();

pub fn is_needed_for(batch: &Batch) -> bool {
    batch.requests.iter().any(|request| may_write_other_keys(batch, request))
}

/// Sends the batch through `next`, and then raises a barrier for each server that it went to.
#[inline(never)]
pub fn send_and_raise(
    executor: &Executor,
    batch: &mut Batch,
    options: &CallOptions<'_>,
    next: NextStage<'_>,
) -> Result<Response> {
    let Some(cache) = memory::get() else { return next(batch, options) };
    let mut servers = options.needs_run_id_of.to_vec();
    if cache.has_any_listener() && executor.capabilities().keyless_commands {
        servers.extend(servers_that_tell_run_id(executor, &places_of_writes(executor, batch, options), options));
    }
    let response = next(batch, &CallOptions { needs_run_id_of: &servers, ..*options })?;
    raise_for(&cache, &response);
    Ok(response)
}

fn raise_for(cache: &Cache, response: &Response) {
    let now = Instant::now();
    if response.server_responses.is_empty() {
        cache.raise_barrier(None, now);
    }
    for source in &response.server_responses {
        if source.round_trip.connection.is_some() {
            cache.raise_barrier(Some(source.round_trip.run_id).filter(|&run_id| identifies_server(run_id)), now);
        }
    }
}

/// Returns where the batch's requests are likely to go. A place that is missed only makes the barrier wider.
fn places_of_writes(executor: &Executor, batch: &Batch, options: &CallOptions<'_>) -> Vec<Place> {
    let locator = executor.locator(options.binding);
    let mut places = Vec::new();
    for request in &batch.requests {
        let place_of_key = || batch.keys(request).next().map(|key| locator.place_of(key));
        match request.routing.chosen_place().or_else(place_of_key) {
            Some(place) => places.push(place),
            None if options.binding.is_none() && matches!(request.routing, Routing::EveryShard(_)) => {
                places.extend(executor.topology.known_node_places());
            }
            None => places.push(locator.keyless_place()),
        }
    }
    places.sort_unstable();
    places.dedup();
    places
}

/// Returns the servers of `places` that may be asked for their run id on the connection of a write.
///
/// A proxy may hang up on that question. So a server that has not answered it lately is first asked in an exchange of
/// its own, whose failure does no harm.
fn servers_that_tell_run_id(executor: &Executor, places: &[Place], options: &CallOptions<'_>) -> Vec<Arc<Server>> {
    let now = Instant::now();
    let mut telling: Vec<Arc<Server>> = Vec::new();
    let mut questions: Vec<ServerBatch> = Vec::new();
    for &place in places {
        let Ok(route) = executor.route(place, options.deadline) else { continue };
        match TELLS_RUN_ID.get(&route.server.fingerprint) {
            Some((true, until)) if now < until => telling.push(route.server),
            Some((false, until)) if now < until => {}
            _ if questions.iter().any(|question| question.server == route.server) => {}
            _ => {
                let mut question = route.into_batch();
                question.needs_run_id = true;
                questions.push(question);
            }
        }
    }
    if !questions.is_empty() {
        exchange(&mut questions, ExchangeOptions::new(&executor.state.owner, options.deadline));
    }
    for question in questions {
        let has_told = question.failure.is_none() && identifies_server(question.round_trip.run_id);
        TELLS_RUN_ID.set(question.server.fingerprint, (has_told, now + ANSWER_LIFETIME));
        if has_told {
            telling.push(Arc::clone(&question.server));
        }
    }
    telling
}
