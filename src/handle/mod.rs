//! The calls of one `RedisShard` or `Node`: at once, in a pipeline or in a transaction.
//!
//! No borrow of a handle's state lasts across a call into userland, which may come back in.

mod blocking;
mod id;
mod merge;
mod plan;
mod results;
mod run;
mod scan;
mod subscription;
mod watch;

use std::cell::{Cell, RefCell};
use std::mem;
use std::rc::Rc;

pub use results::{Judged, Results, Transaction};
pub use scan::{Cursor, KeyWalk};
pub use subscription::{Listener, Message};

use watch::Watch;

use crate::command::{Batch, Command, Encoder, Given};
use crate::error::{Error, Result};
use crate::exec::Client;
use crate::routing::Place;
use crate::routing::placement::Key;
use crate::runtime;
use crate::system::keep_heap_between_calls;

/// What an element of a PHP list takes.
const RESULT_BYTES: usize = if cfg!(php82) { 16 } else { 32 };

/// The discriminants are phpredis's constants.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Atomic = 0,
    Multi = 1,
    Pipeline = 2,
}

/// What a `Node` is bound to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Binding {
    pub place: Place,
    /// While resharding: the old shard of the key that chose this node.
    origin: Option<Place>,
}

#[derive(Default)]
struct State {
    batch: Batch,
    in_pipeline: bool,
    /// Where the open transaction starts in the batch.
    multi_start: Option<usize>,
}

pub struct Handle {
    pub client: Rc<Client>,
    pub binding: Option<Binding>,
    state: RefCell<State>,
    watches: Rc<RefCell<Vec<Watch>>>,
    /// The shard that `id()` counts on.
    current: Cell<Option<Place>>,
    subscription: RefCell<Option<subscription::Subscription>>,
}

impl Handle {
    pub fn new(client: Rc<Client>) -> Self {
        let (state, watches, current, subscription) = Default::default();
        Self { client, binding: None, state, watches, current, subscription }
    }

    /// The handle of one of this object's nodes.
    pub fn bound(&self, binding: Binding) -> Self {
        Self { binding: Some(binding), watches: Rc::clone(&self.watches), ..Self::new(Rc::clone(&self.client)) }
    }

    pub fn shard_of(&self, name: &[u8]) -> Place {
        self.client.topology.place(self.client.name_key(name).key())
    }

    /// Also makes it the current shard.
    pub fn binding_for(&self, name: &[u8]) -> Binding {
        let (topology, key) = (&self.client.topology, self.client.name_key(name));
        let place = topology.place(key.key());
        self.current.set(Some(place));
        Binding { place, origin: topology.shards().and_then(|shards| shards.previous_place(key.key())) }
    }

    pub fn bindings(&self) -> Result<Vec<Binding>> {
        let places = self.client.topology.node_places(self.client.lookup(self.client.deadline()))?;
        Ok(places.into_iter().map(|place| Binding { place, origin: None }).collect())
    }

    /// A node of a Cluster still sends each key to its slot.
    #[inline(always)]
    fn place_of(&self, key: Key<'_>) -> Place {
        match (self.binding, self.client.topology.shards()) {
            (Some(binding), Some(_)) => binding.place,
            _ => self.client.topology.place(key),
        }
    }

    #[inline(always)]
    pub fn mode(&self) -> Mode {
        match &*self.state.borrow() {
            State { multi_start: Some(_), .. } => Mode::Multi,
            State { in_pipeline: true, .. } => Mode::Pipeline,
            _ => Mode::Atomic,
        }
    }

    /// For methods that have no place in a pipeline or a transaction.
    pub fn require_atomic(&self, method: &str) -> Result<()> {
        match self.mode() {
            Mode::Atomic => Ok(()),
            _ => Err(Error::refused(format!("{method}() cannot be used inside pipeline() or multi()"))),
        }
    }

    fn require_transactions(&self) -> Result<()> {
        if self.client.options().proxy { Err(Error::refused("a proxy passes no transactions")) } else { Ok(()) }
    }

    #[inline(always)]
    pub fn queue(&self, command: &'static Command, arguments: Given<'_>) -> Result<()> {
        self.encode(&mut self.state.borrow_mut().batch, command, arguments)
    }

    /// Runs one command at once.
    #[inline(always)]
    pub fn call(&self, command: &'static Command, arguments: Given<'_>) -> Result<Results> {
        let mut batch = Batch::default();
        self.encode(&mut batch, command, arguments)?;
        self.run(batch, true)
    }

    #[inline(always)]
    fn encode(&self, batch: &mut Batch, command: &'static Command, arguments: Given<'_>) -> Result<()> {
        Encoder::write(batch, command, arguments, &self.client.options().prefix)
            .map_err(|error| error.about(format_args!("{}()", command.name)))
    }

    /// Beginning the mode that is already on changes nothing, as in phpredis.
    pub fn begin(&self, mode: Mode) -> Result<()> {
        let mut state = self.state.borrow_mut();
        match mode {
            Mode::Multi => {
                self.require_transactions()?;
                state.multi_start = state.multi_start.or(Some(state.batch.requests.len()));
            }
            Mode::Pipeline if state.multi_start.is_some() => {
                return Err(Error::refused("pipeline() cannot begin inside multi(): call pipeline() first"));
            }
            Mode::Pipeline => {
                keep_heap_between_calls();
                state.in_pipeline = true;
            }
            Mode::Atomic => {}
        }
        Ok(())
    }

    /// Ends the innermost mode. `None` if that was a transaction inside a pipeline, which goes on.
    pub fn exec(&self) -> Result<Option<Results>> {
        let mut state = self.state.borrow_mut();
        if let Some(start) = state.multi_start.take() {
            let end = state.batch.requests.len();
            state.batch.transactions.push(start..end);
            if state.in_pipeline {
                return Ok(None);
            }
        }
        state.in_pipeline = false;
        let batch = mem::take(&mut state.batch);
        drop(state);
        // The array of results must fit too, and once the commands have run it is too late to say so.
        if batch.requests.len().next_power_of_two() > runtime::memory_room() / RESULT_BYTES {
            return Err(Error::refused("the results would not fit in what is left of memory_limit; nothing was sent"));
        }
        self.run(batch, false).map(Some)
    }

    /// False if there was nothing to discard.
    pub fn discard(&self) -> bool {
        let mode = self.mode();
        let mut state = self.state.borrow_mut();
        (state.batch, state.in_pipeline, state.multi_start) = (Batch::default(), false, None);
        drop(state);
        if mode == Mode::Multi {
            self.unwatch();
        }
        mode != Mode::Atomic
    }

    /// Forgets a pipeline, transaction, watch or subscription.
    pub fn reset(&self) {
        self.state.take();
        self.watches.take();
        self.subscription.take();
    }
}
