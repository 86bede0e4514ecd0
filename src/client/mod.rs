//! The state of one `RedisShard` or `Node`: its pipeline or transaction, its watches and its subscription.
//!
//! A `Client` encodes calls into a batch. A direct call's batch goes through the chain of stages at once. After
//! `pipeline()` or `multi()`, the calls collect in one batch until `exec()`.
//!
//! Userland code may call the same object again, so no borrow of the client's state lasts across a call into userland.
//!
//! | Module | Job |
//! | --- | --- |
//! | `chain` | The chain of stages. Start here. |
//! | `pipeline` | Collecting calls for `exec()`, and WATCH |
//! | `nodes` | Which shard a key or a `Node` is on |
//! | `blocking` | BLPOP, WAIT and the other commands that wait on the server |
//! | `subscribe`, `subscription` | The loop of `subscribe()`, and its connections |
//! | `scan` | One cursor over all shards |
//! | `id` | Cyclic ids |
//! | `failures` | The options `errors` and `on_failure`, which turn some errors into results |
//! | `health`, `verify` | Testing the servers, for `health()` and for phpredis's `connect()` |

mod blocking;
pub mod chain;
mod failures;
pub mod health;
mod id;
mod nodes;
mod pipeline;
mod scan;
mod subscribe;
mod subscription;
pub mod verify;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Once;

pub use chain::{executor_for_addresses, executor_for_cluster, executor_for_seeds, executor_for_shards};
use pipeline::Collected;
pub use pipeline::Mode;
pub use scan::{Cursor, KeyIterator};
pub use subscribe::Subscriber;
pub use subscription::{Message, NameKind, Subscription};

use crate::cache::{self, CacheReader};
use crate::command::{Batch, Command, Encoder, Place};
use crate::error::Result;
use crate::exec::{CallOptions, Executor, Response, Watches};
use crate::net::{Affinity, ConnectionOptions};
use crate::resp::Reply;
use crate::routing::NodeBinding;
use crate::scan::CursorLog;
use crate::value::Value;
use crate::{observe, runtime};

thread_local! {
    /// The batch of the last call, kept for its memory.
    static SPARE_BATCH: Cell<Option<Box<Batch>>> = const { Cell::new(None) };
}

pub struct Client {
    pub executor: Rc<Executor>,
    /// Set for a `Node`, which sends all its commands to one shard.
    pub binding: Option<NodeBinding>,
    collected: RefCell<Collected>,
    watches: Rc<Watches>,
    cursors: Rc<CursorLog>,
    cache_reader: Rc<CacheReader>,
    /// The shard of the last command with exactly one key. `id()` counts on that shard.
    current_shard: Cell<Option<Place>>,
    subscription: RefCell<Option<Subscription>>,
}

impl Client {
    pub fn new(executor: Rc<Executor>) -> Self {
        Self {
            executor,
            binding: None,
            collected: RefCell::default(),
            watches: Rc::default(),
            cursors: Rc::default(),
            cache_reader: Rc::default(),
            current_shard: Cell::default(),
            subscription: RefCell::default(),
        }
    }

    /// Returns the client of one of this object's nodes.
    pub fn bound(&self, binding: NodeBinding) -> Self {
        Self {
            binding: Some(binding),
            watches: Rc::clone(&self.watches),
            cursors: Rc::clone(&self.cursors),
            cache_reader: Rc::clone(&self.cache_reader),
            ..Self::new(Rc::clone(&self.executor))
        }
    }

    /// Returns a client for `executor` that takes over the open pipeline and the watches, as after `select()`.
    pub fn moved_to(&self, executor: Executor) -> Self {
        Self {
            watches: Rc::clone(&self.watches),
            collected: RefCell::new(self.collected.take()),
            ..Self::new(Rc::new(executor))
        }
    }

    /// Forgets any pipeline, transaction, watch or subscription.
    pub fn reset(&self) {
        self.collected.take();
        self.watches.clear();
        self.subscription.take();
    }

    /// Lends `work` an empty batch. Its memory is reused, so that a call allocates none.
    #[inline(always)]
    pub fn with_batch<T>(&self, work: impl FnOnce(&mut Batch) -> T) -> T {
        SPARE_BATCH.with(|spare| {
            let mut batch = spare.take().unwrap_or_default();
            let result = work(&mut batch);
            batch.clear();
            spare.set(Some(batch));
            result
        })
    }

    /// Appends a call of `command` to `batch`, with the option `prefix` before its keys.
    pub fn encode(&self, batch: &mut Batch, command: &'static Command, values: &[Value<'_>]) -> Result<()> {
        let options = self.executor.options();
        Encoder::write(batch, command, values, &options.prefix)
            .map_err(|error| error.about(format_args!("{}()", command.name)))?;
        if !options.prefix.is_empty() && self.binding.is_none() {
            self.warn_of_prefix_in_raw_command(batch);
        }
        Ok(())
    }

    /// Warns if the last request names a key with the prefix written out, and that changes the key's shard. Some
    /// distributions hash a key without its prefix, and a raw command does not say where the prefix ends.
    fn warn_of_prefix_in_raw_command(&self, batch: &Batch) {
        static ONCE: Once = Once::new();
        let executor = &self.executor;
        let Some(key) = batch.requests.last().and_then(|request| batch.keys(request).next()) else { return };
        if key.prefix_len == 0 && executor.topology.place(key) != executor.topology.place(executor.stored_key(key.full))
        {
            runtime::warn_once(&ONCE, || {
                "rawCommand() was given a key with the prefix, and so went to another shard than the methods use for \
                 that key; write redis($key)->rawCommand(…, $redis->_prefix($key))"
                    .to_owned()
            });
        }
    }

    /// Takes a batch through the chain of stages, with this object's binding and watches.
    #[inline(always)]
    pub fn execute(&self, batch: &mut Batch) -> Result<Response> {
        self.execute_on(Affinity::Any, batch)
    }

    /// Like `execute`, on the connections that `affinity` allows.
    #[inline(always)]
    pub fn execute_on(&self, affinity: Affinity, batch: &mut Batch) -> Result<Response> {
        if let Some(credentials) = &self.executor.options().defaults.credentials {
            credentials.refresh_before_call();
        }
        let options = CallOptions {
            binding: self.binding,
            watches: Some(&self.watches),
            connection: ConnectionOptions::with_affinity(affinity),
            ..CallOptions::until(self.executor.deadline())
        };
        let reads_cache = cache::is_stage_on() && affinity == Affinity::Any && self.may_read_cache();
        let cache_reader = reads_cache.then_some(&*self.cache_reader);
        let mut response = chain::pass_through_stages(&self.executor, cache_reader, batch, &options);
        match &response {
            Ok(response) => self.current_shard.set(response.last_place.or(self.current_shard.get())),
            Err(_) => self.allow_misses_for_unsent(batch, &mut response),
        }
        response
    }

    /// Returns false under a WATCH, since a read then decides a write and must be as new as the WATCH. Also returns
    /// false for a node that a handover is about to move. Such a node may copy a key, and the old shard would send no
    /// invalidation for the copy.
    #[inline(always)]
    pub fn may_read_cache(&self) -> bool {
        self.watches.is_empty()
            && !(self.binding.is_some() && self.executor.locator(self.binding).will_bound_shard_change())
    }

    /// Returns the reply to a single read from the cache, with no pass through the chain. The reply is copied to `out`.
    /// Returns `None` on a miss, and if the call has to be reported.
    #[inline(always)]
    pub fn cached_reply<'o>(&self, batch: &Batch, out: &'o mut Vec<u8>) -> Option<Reply<'o>> {
        if !self.may_read_cache() || observe::is_wanted() {
            return None;
        }
        let (place, reply) = cache::single_hit(&self.executor, &self.cache_reader, batch, self.binding, out)?;
        self.current_shard.set(Some(place));
        Some(Reply(&out[reply]))
    }
}
