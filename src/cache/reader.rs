//! What one client caches: its prefixes, its tracker for each server, and the requests that can be cached.

use std::cell::{OnceCell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::{Arc, Once};

use super::logins::LoginProof;
use super::memory::{self, FreshnessLimits, Tracker};
use crate::command::{Access, Batch, Key, Merge, Place, Request, Routing, Words};
use crate::config::{CacheOptions, Options, Server, prefixes_on_server};
use crate::exec::Executor;
use crate::routing::NodeBinding;
use crate::runtime;
use crate::system::Instant;

/// A client's access to the cache. It builds the client's `CacheScope` on first use, and again when an option changes.
#[derive(Default)]
pub struct CacheReader(RefCell<Option<CacheScope>>);

/// The keys that a client caches, and the trackers through which it reads them.
pub struct CacheScope {
    /// The cache options that the scope was built from.
    options: Rc<CacheOptions>,
    /// The client's option `prefix` that the scope was built from.
    key_prefix: Vec<u8>,
    /// The cached prefixes, as the keys are named on the server.
    pub prefixes: Vec<Vec<u8>>,
    /// The prefixes that are never cached, in the same form.
    excluded: Vec<Vec<u8>>,
    servers: Vec<TrackedServer>,
    /// Counts the reads that no prefix covers. It is looked up at the first such read.
    user_totals: OnceCell<Option<Tracker>>,
}

/// A server that a client has read cached keys of.
pub struct TrackedServer {
    pub server: Arc<Server>,
    /// `None` if the cache had no room for another tracker.
    pub tracker: Option<Tracker>,
    pub proof: LoginProof,
    /// The `opened_at` of the last tracking connection that was found to cover the client's prefixes.
    pub covered_by: Option<Instant>,
}

impl TrackedServer {
    /// Returns the tracker, if the client's password is known to be good for it.
    #[inline(always)]
    pub fn tracker_if_proven(&mut self, now: Instant) -> Option<&Tracker> {
        let tracker = self.tracker.as_ref()?;
        self.proof.check(tracker, &self.server, now).then_some(tracker)
    }
}

impl CacheReader {
    /// Returns `None` if the scope is in use, as it is while a password's closure runs.
    #[inline(always)]
    pub fn scope(&self, options: &Options) -> Option<RefMut<'_, CacheScope>> {
        let mut scope = self.0.try_borrow_mut().ok()?;
        let is_current = |scope: &CacheScope| {
            Rc::ptr_eq(&scope.options, &options.cache) && scope.key_prefix.iter().eq(&options.prefix)
        };
        if !scope.as_ref().is_some_and(is_current) {
            *scope = Some(CacheScope::new(options));
        }
        RefMut::filter_map(scope, Option::as_mut).ok()
    }
}

impl CacheScope {
    #[cold]
    fn new(options: &Options) -> Self {
        Self {
            options: Rc::clone(&options.cache),
            key_prefix: options.prefix.clone(),
            prefixes: prefixes_on_server(&options.cache.prefixes, &options.prefix),
            excluded: prefixes_on_server(&options.cache.exclude, &options.prefix),
            servers: Vec::new(),
            user_totals: OnceCell::new(),
        }
    }

    /// Returns whether the key starts with a cached prefix, and with no excluded one.
    #[inline(always)]
    pub fn covers(&self, key: &[u8]) -> bool {
        starts_with_any(key, &self.prefixes) && !starts_with_any(key, &self.excluded)
    }

    /// Returns whether the cache covers any read of the batch. Counts the reads that are neither covered nor excluded.
    pub fn covers_any_read(&self, batch: &Batch) -> bool {
        let mut covers_any = false;
        let mut uncovered = 0;
        for request in batch.requests.iter().filter(|request| CacheMode::of(batch, request).is_some()) {
            for key in batch.keys(request).filter(|key| !starts_with_any(key.full, &self.excluded)) {
                let is_covered = starts_with_any(key.full, &self.prefixes);
                covers_any |= is_covered;
                uncovered += u64::from(!is_covered);
            }
        }
        if uncovered > 0
            && let Some(totals) = self.user_totals.get_or_init(|| memory::get()?.totals_of_user())
        {
            totals.count_uncovered(uncovered);
        }
        covers_any
    }

    #[inline(always)]
    pub fn tracked(&mut self, server: &Arc<Server>, options: &Options) -> &mut TrackedServer {
        let known = self.servers.iter().position(|known| known.server == *server);
        let index = known.unwrap_or_else(|| self.add_server(server, options));
        &mut self.servers[index]
    }

    /// Returns the server's index in `servers`.
    #[cold]
    fn add_server(&mut self, server: &Arc<Server>, options: &Options) -> usize {
        static ONCE: Once = Once::new();
        let tracker = memory::get().and_then(|cache| cache.tracker(server, options.heartbeat));
        if tracker.is_none() {
            runtime::warn_once(&ONCE, || {
                let host = &server.host;
                format!("reads from {host} are not cached: redis_shard.cache_size has no room for another link")
            });
        }
        self.servers.push(TrackedServer {
            server: Arc::clone(server),
            tracker,
            proof: LoginProof::initial(server),
            covered_by: None,
        });
        self.servers.len() - 1
    }
}

#[inline(always)]
fn starts_with_any(key: &[u8], prefixes: &[Vec<u8>]) -> bool {
    // Most keys differ from a prefix in the first bytes, so this loop is faster than `starts_with`'s memcmp.
    prefixes.iter().any(|prefix| key.iter().take(prefix.len()).eq(prefix))
}

/// Returns false for a batch that has a transaction or a blocking command. The cache answers none of its reads.
#[inline(always)]
pub fn is_cacheable_batch(batch: &Batch) -> bool {
    batch.transactions.is_empty() && !batch.blocks
}

/// How a request's reply is cached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CacheMode {
    /// The request reads one key, and its whole reply is one entry.
    SingleKey,
    /// The request is an MGET. Each element of its reply is stored as the reply to a GET.
    Mget,
}

impl CacheMode {
    /// Returns `None` if the request cannot be cached.
    #[inline(always)]
    pub fn of(batch: &Batch, request: &Request) -> Option<Self> {
        // The spec alone is not enough, because a raw command is never taken to be a read.
        if request.spec.cached.is_none() || request.access != Access::Read || request.routing == Routing::Nowhere {
            return None;
        }
        match (request.spec.routing, batch.arguments(request).count()) {
            (Routing::Split(Merge::InKeyOrder), 1..) => Some(Self::Mget),
            (Routing::Keys, 1..) | (_, 1) => Some(Self::SingleKey),
            _ => None,
        }
    }
}

/// Returns the place, that is the shard or Cluster slot, from which the request reads the key.
#[inline(always)]
pub fn place_of_read(executor: &Executor, request: &Request, key: Key<'_>, binding: Option<NodeBinding>) -> Place {
    request.routing.chosen_place().unwrap_or_else(|| executor.locator(binding).place_of(key))
}

#[inline(always)]
pub fn freshness_limits(options: &Options) -> FreshnessLimits {
    FreshnessLimits {
        now: Instant::now(),
        max_heartbeat_age: options.heartbeat,
        max_age: options.cache.max_age,
        // During resharding, a key that is missing on its new shard must be looked for on its old shard.
        accepts_missing_key: options.previous.is_empty(),
    }
}
