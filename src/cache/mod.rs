//! Client-side caching. The workers of a master keep replies in shared memory, and Redis's `CLIENT TRACKING` tells them
//! when a key changes.
//!
//! For each server and user, one worker runs a *listener* thread. The listener reads invalidations
//! from a *tracking connection*, and sends heartbeats on it. A *tracker* is the state of that connection in shared
//! memory. Each key has a *version* in shared memory, which rises whenever the key may have changed.
//!
//! A GET of a key under a cached prefix does this:
//!
//! 1. It looks for an entry. The entry is a hit if it has not expired, its key's version is still the one stored with
//!    it, and the server has recently replied to a heartbeat. Nothing is sent.
//! 2. On a miss, it opens the tracking connection if there is none, and reads the key's version.
//! 3. It sends PTTL and GET to the primary, in one round trip.
//! 4. It stores the reply, with the version from step 2 and the expiry from PTTL. This is called a *fill*.
//!
//! A stale reply is not served for long, whatever goes wrong:
//!
//! - The version is read before the GET is sent. So a write that races with the GET makes the new entry invalid.
//! - A write by one of these workers raises the version itself, so it is seen at once. Anyone else's write raises the
//!   version when its invalidation arrives.
//! - If the tracking connection fails silently, the heartbeats stop and nothing is served. A connection that opens
//!   afresh raises the versions of all its entries, because invalidations may have been missed.
//!
//! | File | Contents |
//! | --- | --- |
//! | `mod.rs` | The entry points: `single_hit` for a lone read, and `read_through` for any batch |
//! | `reader.rs` | One client's cached prefixes, and which requests can be cached |
//! | `lookup.rs` | Splits a batch into hits and misses, and merges their outcomes |
//! | `connecting.rs` | Decides which reader opens, widens or takes over a tracking connection |
//! | `logins.rs` | Which passwords get hits |
//! | `fill.rs` | Asks for a key's TTL, and stores the reply of a miss |
//! | `field_lifetime.lua` | Finds the shortest TTL of a hash's fields |
//! | `writes.rs` | Invalidates the keys that this process writes |
//! | `barrier.rs` | Stops a server's hits after a write that does not name its keys |
//! | `scripts.rs` | Recognizes the scripts that do name all the keys that they write |
//! | `advice/` | Counts the calls by prefix, and advises which prefixes to cache |
//! | `memory/` | The shared memory: entries, versions, and the state of each tracking connection |
//! | `tracking/` | The tracking connection and its listener thread |

pub mod advice;
mod barrier;
mod connecting;
mod fill;
mod logins;
mod lookup;
mod memory;
mod reader;
pub mod scripts;
mod tracking;
mod writes;

use std::cell::Cell;
use std::ops::Range;

use lookup::BatchLookup;
pub use memory::{LARGEST, SMALLEST, is_on, size, start, stop, totals};
pub use reader::CacheReader;
use reader::{CacheMode, freshness_limits, is_cacheable_batch, place_of_read};
pub use writes::invalidate_around;

use crate::command::{Batch, Place};
use crate::error::Result;
use crate::exec::{CallOptions, Executor, Response};
use crate::resp::Scanner;
use crate::routing::NodeBinding;
use crate::runtime;

/// A reply up to this size fits in the memory that a call may always take, so it needs no check of `memory_limit`.
const SMALL_REPLY: usize = 4 << 10;

thread_local! {
    /// The batch that collects a call's misses. It is reused, to save allocations.
    static SPARE_BATCH: Cell<Batch> = Cell::default();
}

type NextStage<'a> = &'a dyn Fn(&mut Batch, &CallOptions<'_>) -> Result<Response>;

/// Serves a batch of one read from the cache. This is the fast path, which is tried before `read_through`.
///
/// On a hit, appends the entry to `out`, and returns the key's place and the range of the reply in `out`.
#[inline(always)]
pub fn single_hit(
    executor: &Executor,
    reader: &CacheReader,
    batch: &Batch,
    binding: Option<NodeBinding>,
    out: &mut Vec<u8>,
) -> Option<(Place, Range<usize>)> {
    let [request] = &batch.requests[..] else { return None };
    if CacheMode::of(batch, request) != Some(CacheMode::SingleKey) {
        return None;
    }
    let options = executor.options();
    let key = batch.arguments(request).key(0);
    let mut scope = reader.scope(&options)?;
    if !scope.covers(key.full) {
        return None;
    }
    let place = place_of_read(executor, request, key, binding);
    let (server, db) = executor.topology.known_primary(place)?;
    let limits = freshness_limits(&options);
    let tracker = scope.tracked(&server, &options).tracker_if_proven(limits.now)?;
    let command = &batch.bytes[request.wire.clone()];
    let reply = tracker.get(db, command, limits, out)?;
    if reply.len() > SMALL_REPLY && !charge_memory(&out[reply.clone()], &mut runtime::available_memory()) {
        return None;
    }
    tracker.count_hit();
    advice::count_hit(key, reply.len());
    Some((place, reply))
}

/// Runs the cache's stage of the client's chain: serves the hits, sends the other requests through `next`, and stores
/// their replies. Without a `reader`, only invalidates the keys that the batch writes.
#[inline(always)]
pub fn read_through(
    executor: &Executor,
    reader: Option<&CacheReader>,
    batch: &mut Batch,
    options: &CallOptions<'_>,
    next: impl Fn(&mut Batch, &CallOptions<'_>) -> Result<Response>,
) -> Result<Response> {
    if is_stage_on() { run_and_count(executor, reader, batch, options, &next) } else { next(batch, options) }
}

/// Returns whether the cache or its advice is on.
#[inline(always)]
pub fn is_stage_on() -> bool {
    is_on() || advice::is_on()
}

#[inline(never)]
fn run_and_count(
    executor: &Executor,
    reader: Option<&CacheReader>,
    batch: &mut Batch,
    options: &CallOptions<'_>,
    next: NextStage<'_>,
) -> Result<Response> {
    let response =
        if is_on() { read_and_invalidate(executor, reader, batch, options, next) } else { next(batch, options) };
    // A call with no reader is the extension's own, or is made under a watch.
    if reader.is_some()
        && let Ok(response) = &response
    {
        advice::count_batch(batch, response);
    }
    response
}

fn read_and_invalidate(
    executor: &Executor,
    reader: Option<&CacheReader>,
    batch: &mut Batch,
    options: &CallOptions<'_>,
    next: NextStage<'_>,
) -> Result<Response> {
    let send = |batch: &mut Batch, options: &CallOptions<'_>| {
        // The steps of `invalidate_around`, which cannot lend the batch to a stage.
        writes::invalidate_written_keys(batch);
        let response = if barrier::is_needed_for(batch) {
            barrier::send_and_raise(executor, batch, options, next)
        } else {
            next(batch, options)
        };
        writes::invalidate_written_keys(batch);
        response
    };
    if is_cacheable_batch(batch)
        && let Some(reader) = reader
        && let Some(response) = serve_hits_and_send_misses(executor, reader, batch, options, &send)
    {
        return response;
    }
    send(batch, options)
}

/// Returns `None`, with nothing sent, if the cache is of no use to the batch. The caller then sends the whole batch.
fn serve_hits_and_send_misses(
    executor: &Executor,
    reader: &CacheReader,
    batch: &Batch,
    options: &CallOptions<'_>,
    send: NextStage<'_>,
) -> Option<Result<Response>> {
    let mut scope = reader.scope(&executor.options())?;
    if !scope.covers_any_read(batch) {
        return None;
    }
    let mut to_send = SPARE_BATCH.take();
    let lookup = BatchLookup::run(executor, &mut scope, batch, options, &mut to_send);
    drop(scope);

    let deadline = options.deadline + lookup.waited_for_tracking;
    let response = if !lookup.hits_fit_in_memory() {
        // Sending the whole batch gives the usual error for `memory_limit`.
        None
    } else if to_send.requests.is_empty() {
        Some(Ok(Response::default()))
    } else {
        Some(send(&mut to_send, &CallOptions { needs_run_id_of: &lookup.fill_servers, deadline, ..*options }))
    };
    to_send.clear();
    SPARE_BATCH.set(to_send);
    Some(response?.map(|response| lookup.finish(response)))
}

/// Subtracts the size of the reply as a PHP value from `available`. Returns false if the reply does not fit.
fn charge_memory(reply: &[u8], available: &mut usize) -> bool {
    Scanner::new(runtime::allocation_costs()).scan(reply, available).is_ok()
}
