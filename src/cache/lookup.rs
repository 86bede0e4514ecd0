//! Splits a batch into cache hits and requests that must be sent. Afterwards, merges the hits and the replies into one
//! outcome for each original request.

use std::collections::HashSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::connecting::TrackedRead;
use super::fill::{Fill, add_ttl_requests};
use super::reader::{CacheMode, CacheScope, freshness_limits, place_of_read};
use super::{charge_memory, logins, writes};
use crate::buffer::Buffer;
use crate::command::{Access, Batch, Expiry, Key, Place, Request};
use crate::config::Server;
use crate::error::Result;
use crate::exec::response::{Partial, ServerResponse};
use crate::exec::{CallOptions, Executor, Outcome, PartialResults, Response, Span};
use crate::resp::{ErrorLine, encode};
use crate::runtime;
use crate::system::Instant;

/// The result of looking up one key.
enum KeyLookup {
    /// The reply is in `BatchLookup::hits`, from this offset.
    Hit { start: usize },
    /// The key must be read from the server. With a `Fill`, the reply is then stored.
    Miss(Option<Fill>),
}

impl KeyLookup {
    fn is_miss(&self) -> bool {
        matches!(self, Self::Miss(_))
    }
}

/// The result of looking up one request.
struct RequestLookup {
    /// `None` if the request cannot be cached.
    mode: Option<CacheMode>,
    keys: SmallVec<[KeyLookup; 1]>,
    /// The request's index in the batch that is sent. `None` if all its keys were hits.
    sent_index: Option<usize>,
}

/// The result of looking up a batch. `run` makes it, and `finish` uses it once the misses have their replies.
pub struct BatchLookup<'a> {
    executor: &'a Executor,
    batch: &'a Batch,
    options: &'a CallOptions<'a>,
    /// One for each request of `batch`.
    requests: SmallVec<[RequestLookup; 1]>,
    /// Copies of the entries that were hits.
    hits: Buffer,
    /// The PHP memory that is left for further hits. `None` once the hits need more than there is.
    available_memory: Option<usize>,
    /// How long the call has waited for tracking connections to open. That time is added to its deadline.
    pub waited_for_tracking: Duration,
    /// The server of the last hit. The response names it as the source of all the hits.
    hit_server: Option<Arc<Server>>,
    /// The servers whose replies will be stored. Their connections must report a run id, which `Fill` checks.
    pub fill_servers: SmallVec<[Arc<Server>; 1]>,
    /// The keys that earlier requests of the batch write. A later read of such a key must go to the server.
    written_keys: Option<HashSet<&'a [u8]>>,
    /// An earlier request of the batch may write any key, so all later reads must go to the server.
    may_have_written_any_key: bool,
    /// Whether `logins::prove_for_batch` has run.
    has_proven_logins: bool,
    /// Whether the client was still waiting for a resharding handover when the lookup began.
    awaited_handover: bool,
}

/// Before the misses are sent.
impl<'a> BatchLookup<'a> {
    /// Looks up every request of the batch, and adds to `to_send` all that the cache cannot serve.
    pub fn run(
        executor: &'a Executor,
        scope: &mut CacheScope,
        batch: &'a Batch,
        options: &'a CallOptions<'a>,
        to_send: &mut Batch,
    ) -> Self {
        let mut lookup = Self {
            executor,
            batch,
            options,
            requests: SmallVec::new(),
            hits: Buffer::default(),
            available_memory: Some(runtime::available_memory()),
            waited_for_tracking: Duration::ZERO,
            hit_server: None,
            fill_servers: SmallVec::new(),
            written_keys: None,
            may_have_written_any_key: false,
            has_proven_logins: false,
            awaited_handover: executor.topology.awaits_handover(),
        };
        for request in &batch.requests {
            let request_lookup = lookup.look_up_request(scope, request, to_send);
            lookup.requests.push(request_lookup);
        }
        lookup
    }

    pub fn hits_fit_in_memory(&self) -> bool {
        self.available_memory.is_some()
    }

    fn look_up_request(&mut self, scope: &mut CacheScope, request: &Request, to_send: &mut Batch) -> RequestLookup {
        let batch = self.batch;
        let mode = CacheMode::of(batch, request);
        let arguments = batch.arguments(request);
        let mut keys = SmallVec::new();
        match mode {
            Some(CacheMode::SingleKey) => {
                let command = &batch.bytes[request.wire.clone()];
                keys.push(self.look_up_key(scope, request, arguments.key(0), command, to_send));
            }
            Some(CacheMode::Mget) => {
                let look_up = |key| self.look_up_key(scope, request, key, &encode_get(key), to_send);
                keys.extend(arguments.with_prefixes().map(look_up));
            }
            None if request.access == Access::Write => {
                self.written_keys.get_or_insert_default().extend(batch.keys(request).map(|key| key.full));
                self.may_have_written_any_key |= writes::may_write_other_keys(batch, request);
            }
            None => {}
        }
        if mode.is_some() && !keys.iter().any(KeyLookup::is_miss) {
            return RequestLookup { mode, keys, sent_index: None };
        }

        let sent_index = Some(to_send.requests.len());
        if mode == Some(CacheMode::Mget) {
            let keys_with_lookups = arguments.with_prefixes().zip(&keys);
            let missed: Vec<_> = keys_with_lookups.filter(|(_, lookup)| lookup.is_miss()).map(|(key, _)| key).collect();
            to_send.add_from(batch, request, missed.into_iter());
        } else {
            to_send.add_from(batch, request, arguments.with_prefixes());
        }
        RequestLookup { mode, keys, sent_index }
    }

    /// Looks for the reply to `command`, which reads `key`. If it misses and the reply can be stored, adds the TTL
    /// requests to `to_send`.
    fn look_up_key(
        &mut self,
        scope: &mut CacheScope,
        request: &Request,
        key: Key<'_>,
        command: &[u8],
        to_send: &mut Batch,
    ) -> KeyLookup {
        if self.is_written_earlier(key) || !scope.covers(key.full) || !self.hits_fit_in_memory() {
            return KeyLookup::Miss(None);
        }
        let place = place_of_read(self.executor, request, key, self.options.binding);
        let Some((server, db)) = self.primary_of(place) else { return KeyLookup::Miss(None) };
        let Some(tracker) = scope.tracked(&server, &self.executor.options()).tracker.clone() else {
            return KeyLookup::Miss(None);
        };

        let read = TrackedRead { executor: self.executor, tracker: &tracker, server: &server, place };
        if tracker.is_parked() || tracker.awaits_takeover(Instant::now()) {
            read.complete_takeover(scope, &mut self.waited_for_tracking);
        }
        let is_proven = self.prove_login(scope, &server);
        let limits = freshness_limits(&self.executor.options());
        if is_proven && let Some(reply) = tracker.get(db, command, limits, self.hits.for_writing()) {
            tracker.count_hit();
            self.hit_server = Some(server);
            if let Some(available) = &mut self.available_memory
                && !charge_memory(&self.hits[reply.clone()], available)
            {
                self.available_memory = None;
            }
            return KeyLookup::Hit { start: reply.start };
        }

        tracker.count_miss();
        if !tracker.could_store(command) {
            return KeyLookup::Miss(None);
        }
        let covered_by = read.covering_connection(scope, &mut self.waited_for_tracking);
        let Some(snapshot) = covered_by.and_then(|covered_by| tracker.snapshot(key.full, covered_by, limits)) else {
            return KeyLookup::Miss(None);
        };
        if !self.fill_servers.contains(&server) {
            self.fill_servers.push(Arc::clone(&server));
        }
        let expiry = request.spec.cached.unwrap_or(Expiry::Key);
        let ttl_requests = add_ttl_requests(to_send, &tracker, place, key.full, expiry, self.batch.arguments(request));
        KeyLookup::Miss(Some(Fill { tracker, server, db, snapshot, ttl_requests }))
    }

    /// Returns whether the server is known to accept the client's password. At the first server that is not, logs in to
    /// all of the batch's servers at once.
    fn prove_login(&mut self, scope: &mut CacheScope, server: &Arc<Server>) -> bool {
        let is_proven = |scope: &mut CacheScope| {
            scope.tracked(server, &self.executor.options()).tracker_if_proven(Instant::now()).is_some()
        };
        if is_proven(scope) {
            return true;
        }
        if mem::replace(&mut self.has_proven_logins, true) {
            return false;
        }
        logins::prove_for_batch(self.executor, scope, self.batch, self.options);
        is_proven(scope)
    }

    fn is_written_earlier(&self, key: Key<'_>) -> bool {
        self.may_have_written_any_key || self.written_keys.as_ref().is_some_and(|keys| keys.contains(key.full))
    }

    /// Returns the place's primary and db. An error is dropped here, because sending the read will report it.
    fn primary_of(&self, place: Place) -> Option<(Arc<Server>, u32)> {
        if let Some((server, db)) = self.executor.topology.known_primary(place) {
            return Some((server.into_owned(), db));
        }
        let route = self.executor.route(place, self.options.deadline).ok()?;
        Some((route.server, route.db))
    }
}

/// After the misses have their replies.
impl BatchLookup<'_> {
    /// Stores the replies in `response`, which belongs to the batch that was sent. Returns the response to the
    /// original batch.
    pub fn finish(mut self, mut response: Response) -> Response {
        // After a handover, the replies may come from another db than the one that they would be stored for.
        if self.awaited_handover != self.executor.topology.awaits_handover() {
            self.cancel_fills();
        }
        // The hits join the response as if one more server had sent them.
        let hits_buffer = response.server_responses.len() as u32;
        if let Some(server) = self.hit_server.take() {
            response.server_responses.push(ServerResponse::from_cache(mem::take(&mut self.hits), server));
        }
        let mut outcomes = SmallVec::with_capacity(self.requests.len());
        for (lookup, request) in self.requests.iter().zip(&self.batch.requests) {
            let sent_outcome = match lookup.sent_index {
                Some(index) => mem::take(&mut response.outcomes[index]),
                None => Outcome::default(),
            };
            let outcome = if lookup.mode == Some(CacheMode::Mget) {
                self.finish_mget(request, &lookup.keys, sent_outcome, &response, hits_buffer)
            } else if let [KeyLookup::Hit { start }] = lookup.keys[..] {
                Outcome::Reply(Span { server_response: hits_buffer, start })
            } else {
                if let [KeyLookup::Miss(Some(fill))] = &lookup.keys[..]
                    && let Outcome::Reply(span) = sent_outcome
                {
                    fill.store(&response, &self.batch.bytes[request.wire.clone()], span, false);
                }
                sent_outcome
            };
            outcomes.push(outcome);
        }
        Response { outcomes, last_place: self.last_place(), ..response }
    }

    fn cancel_fills(&mut self) {
        for key in self.requests.iter_mut().flat_map(|request| &mut request.keys) {
            if let KeyLookup::Miss(fill) = key {
                *fill = None;
            }
        }
    }

    /// Stores the values of an MGET's missed keys, and merges them with its hits. `sent_outcome` is the outcome of the
    /// MGET that was sent, which has only the missed keys.
    fn finish_mget(
        &self,
        request: &Request,
        lookups: &[KeyLookup],
        sent_outcome: Outcome,
        response: &Response,
        hits_buffer: u32,
    ) -> Outcome {
        let miss_count = lookups.iter().filter(|lookup| lookup.is_miss()).count();
        let fetched = results_by_key(&sent_outcome, response, miss_count);
        if fetched.len() != miss_count {
            return sent_outcome;
        }
        let mut fetched = fetched.into_iter();
        let mut results = Vec::with_capacity(lookups.len());
        for (lookup, key) in lookups.iter().zip(self.batch.arguments(request).with_prefixes()) {
            match lookup {
                &KeyLookup::Hit { start } => results.push(Ok(Span { server_response: hits_buffer, start })),
                KeyLookup::Miss(fill) => {
                    let Some(result) = fetched.next() else { continue };
                    if let (Some(fill), Ok(span)) = (fill, &result) {
                        fill.store(response, &encode_get(key), *span, true);
                    }
                    results.push(result);
                }
            }
        }
        if miss_count == lookups.len() {
            return sent_outcome;
        }
        match sent_outcome.error().cloned() {
            Some(error) => Outcome::Partial(Box::new(Partial { error, results: PartialResults::ByKey(results) })),
            None => Outcome::List(results.into_iter().flatten().collect()),
        }
    }

    /// Returns the place of the last request that has exactly one key, as if the whole batch had been sent.
    fn last_place(&self) -> Option<Place> {
        for request in self.batch.requests.iter().rev() {
            let mut keys = self.batch.keys(request);
            if let Some(key) = keys.next()
                && keys.next().is_none()
            {
                return Some(place_of_read(self.executor, request, key, self.options.binding));
            }
        }
        None
    }
}

/// Splits the outcome of an MGET of `key_count` keys into a result for each key. Returns no results if the outcome
/// cannot be split, as when the server has rejected the command itself.
fn results_by_key(outcome: &Outcome, response: &Response, key_count: usize) -> Vec<Result<Span>> {
    match outcome {
        Outcome::Reply(span) => response.elements(*span).map(Ok).collect(),
        Outcome::List(spans) => spans.iter().copied().map(Ok).collect(),
        Outcome::Partial(partial) => match &partial.results {
            PartialResults::ByKey(results) => results.clone(),
            PartialResults::ByShard(_) => Vec::new(),
        },
        Outcome::Failed(error) if !error.reply().is_some_and(ErrorLine::is_about_command) => {
            vec![Err(error.clone()); key_count]
        }
        _ => Vec::new(),
    }
}

fn encode_get(key: Key<'_>) -> Buffer {
    let mut command = Buffer::default();
    encode::command(command.for_writing(), &[b"GET", key.full]);
    command
}
