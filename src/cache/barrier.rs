//! Makes a write visible at once whose keys only the server knows: a script, a flush or an unknown command.
//!
//! After such a write, a *barrier* stops the hits of its server until the server has answered a later heartbeat. By
//! then the write's invalidations have arrived.
//!
//! One server can have several names, so the writer's connection is asked for the server's run id, once. That happens
//! after the write, so the question can make no call fail. Where the run id stays unknown, the barrier stops the hits
//! of all servers.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use super::NextStage;
use super::memory::{self, Cache, WrittenServer};
use super::writes::may_write_other_keys;
use crate::command::{Batch, Place, Request, Routing};
use crate::config::Role;
use crate::error::Result;
use crate::exec::response::ServerResponse;
use crate::exec::{CallOptions, Executor, Response};
use crate::net::connection::{UNKNOWN_RUN_ID, identifies_server};
use crate::net::{ExchangeOptions, ServerBatch, exchange};
use crate::system::{BoundedCache, Instant};

/// How long the answer may take, beyond twice the time of the write itself.
const QUESTION_TIMEOUT: Duration = Duration::from_millis(100);
/// A server that has not answered the question, such as a proxy that hangs up, is not asked again for this long.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// When a server may be asked again. The key is `Server::fingerprint`.
static NEXT_QUESTION_AT: BoundedCache<u64, Instant> = BoundedCache::empty();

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
    invalidate_flushed_addresses(&cache, executor, batch, options);
    let response = next(batch, options)?;
    invalidate_flushed_addresses(&cache, executor, batch, options);

    // While resharding, a response may lack the servers of an earlier run.
    if response.server_responses.is_empty() || executor.topology.is_resharding() {
        cache.raise_barrier(None, Instant::now());
    }
    // A question that fails could take a watch's connection with it.
    let may_ask = cache.has_any_listener()
        && executor.capabilities().keyless_commands
        && options.watches.is_none_or(|watches| watches.is_empty());
    for source in response.server_responses.iter().filter(|source| source.round_trip.connection.is_some()) {
        let mut run_id = source.round_trip.run_id;
        if run_id == UNKNOWN_RUN_ID && may_ask && !source.has_failed {
            run_id = ask_for_run_id(executor, source);
        }
        let can_fail_over = source.server.role != Role::Unchecked || executor.topology.shards().is_none();
        let written = WrittenServer { run_id, address: source.server.fingerprint, can_fail_over };
        cache.raise_barrier(identifies_server(run_id).then_some(written), Instant::now());
    }
    Ok(response)
}

/// Drops the entries of the addresses that the batch flushes. Like a written key, they are dropped before and after.
fn invalidate_flushed_addresses(cache: &Cache, executor: &Executor, batch: &Batch, options: &CallOptions<'_>) {
    for request in batch.requests.iter().filter(|request| batch.is_flush(request)) {
        for place in places_of_keyless(executor, request, options) {
            if let Some((server, _)) = executor.topology.known_primary(place) {
                cache.invalidate_address(server.fingerprint);
            }
        }
    }
}

fn places_of_keyless(executor: &Executor, request: &Request, options: &CallOptions<'_>) -> Vec<Place> {
    match request.routing {
        Routing::At(place) => vec![place],
        Routing::EveryShard(_) if options.binding.is_none() => executor.topology.known_node_places(),
        _ => vec![executor.locator(options.binding).keyless_place()],
    }
}

/// Returns the run id of the connection that `source` came on. Returns `UNKNOWN_RUN_ID` if the question fails or gets
/// another connection, which may lead to another server.
#[cold]
fn ask_for_run_id(executor: &Executor, source: &ServerResponse) -> u64 {
    let now = Instant::now();
    if NEXT_QUESTION_AT.get(&source.server.fingerprint).is_some_and(|next_at| now < next_at) {
        return UNKNOWN_RUN_ID;
    }
    // A batch with no commands ends as soon as its connection has the run id.
    let mut question = ServerBatch::new(Arc::clone(&source.server), QUESTION_TIMEOUT);
    question.needs_run_id = true;
    let timeout = QUESTION_TIMEOUT + Duration::from_nanos(source.round_trip.took_nanos) * 2;
    exchange(slice::from_mut(&mut question), ExchangeOptions::new(&executor.state.owner, now + timeout));
    if question.failure.is_some() {
        NEXT_QUESTION_AT.set(source.server.fingerprint, now + PAUSE_AFTER_FAILURE);
        return UNKNOWN_RUN_ID;
    }
    let is_same_connection = question.round_trip.connection == source.round_trip.connection;
    if is_same_connection { question.round_trip.run_id } else { UNKNOWN_RUN_ID }
}
