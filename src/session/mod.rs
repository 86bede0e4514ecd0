//! The calls of one `RedisShard` or `Node`: at once, in a pipeline or in a transaction.
//!
//! No borrow of a session's state lasts across a call into userland, which may come back in.

mod blocking;
mod id;
mod merge;
mod plan;
mod results;
mod run;
mod scan;
mod subscription;

use std::cell::{Cell, RefCell};
use std::mem;
use std::ops::Range;
use std::rc::Rc;

use smallvec::SmallVec;

pub use results::{Judged, Results, Transaction};
pub use scan::{Cursor, KeyWalk};
pub use subscription::{Listener, Message};

use crate::client::{Client, Conditions, Parcel, Replies};
use crate::command::{Command, Encoded, Request};
use crate::error::{Error, Result};
use crate::net::{Claim, Pin};
use crate::placement::Key;
use crate::resp::encode;
use crate::topology::Place;
use crate::value::Value;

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

/// Requests that are sent together.
#[derive(Default)]
struct Batch {
    encoded: Encoded,
    requests: SmallVec<[Request; 1]>,
    /// The requests of each transaction.
    transactions: Vec<Range<usize>>,
}

struct Watch {
    pin: Pin,
    place: Place,
    /// A watched key, for messages and for telling shards apart behind a proxy.
    key: Vec<u8>,
}

#[derive(Default)]
struct State {
    batch: Batch,
    in_pipeline: bool,
    /// Where the open transaction starts in the batch.
    multi_start: Option<usize>,
    watch: Option<Watch>,
}

pub struct Session {
    pub client: Rc<Client>,
    pub binding: Option<Binding>,
    state: RefCell<State>,
    /// The shard that `id()` counts on.
    current: Cell<Option<Place>>,
    subscription: RefCell<Option<subscription::Subscription>>,
}

impl Session {
    pub fn new(client: Rc<Client>, binding: Option<Binding>) -> Self {
        Self { client, binding, state: RefCell::default(), current: Cell::default(), subscription: RefCell::default() }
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
    #[inline]
    fn place_of(&self, key: Key<'_>) -> Place {
        match (self.binding, self.client.topology.shards()) {
            (Some(binding), Some(_)) => binding.place,
            _ => self.client.topology.place(key),
        }
    }

    #[inline]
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

    #[inline]
    pub fn queue(&self, command: &'static Command, arguments: &[Value<'_>]) -> Result<()> {
        self.encode(&mut self.state.borrow_mut().batch, command, arguments)
    }

    /// Runs one command at once.
    #[inline]
    pub fn call(&self, command: &'static Command, arguments: &[Value<'_>]) -> Result<Results> {
        let mut batch = Batch::default();
        self.encode(&mut batch, command, arguments)?;
        self.run(batch, None, true)
    }

    #[inline]
    fn encode(&self, batch: &mut Batch, command: &'static Command, arguments: &[Value<'_>]) -> Result<()> {
        let request = batch.encoded.add(command, arguments, &self.client.options().prefix);
        batch.requests.push(request.map_err(|error| error.about(format_args!("{}()", command.name)))?);
        Ok(())
    }

    /// Beginning the mode that is already on changes nothing, as in phpredis.
    pub fn begin(&self, mode: Mode) -> Result<()> {
        let mut state = self.state.borrow_mut();
        match mode {
            Mode::Multi if self.client.options().proxy => return Err(Error::refused("a proxy passes no transactions")),
            Mode::Multi => state.multi_start = state.multi_start.or(Some(state.batch.requests.len())),
            Mode::Pipeline if state.multi_start.is_some() => {
                return Err(Error::refused("pipeline() cannot begin inside multi(): call pipeline() first"));
            }
            Mode::Pipeline => state.in_pipeline = true,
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
        let watch = state.watch.take_if(|_| !batch.transactions.is_empty());
        drop(state);
        self.run(batch, watch, false).map(Some)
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

    pub fn watch(&self, arguments: &[Value<'_>]) -> Result<()> {
        self.require_atomic("watch")?;
        if self.client.options().proxy {
            return Err(Error::refused("a proxy passes no transactions"));
        }
        let mut batch = Batch::default();
        self.encode(&mut batch, &crate::command::WATCH, arguments)?;
        let key = batch.encoded.keys(&batch.requests[0]).next().map(|key| key.full.to_vec());
        let (key, deadline) =
            (key.ok_or_else(|| Error::value("watch(): give at least one key"))?, self.client.deadline());
        let mut state = self.state.borrow_mut();
        let earlier = state.watch.as_ref().map(|watch| (watch.place, &watch.key[..]));
        let place = self.common_place("watch()", earlier, batch.encoded.keys(&batch.requests[0]))?.unwrap_or_default();
        self.bring_keys(&batch, deadline)?;
        let fresh = Pin::unique();
        let claim = state.watch.as_ref().map_or(Claim::Pin(fresh.id()), |watch| Claim::Pinned(watch.pin.id()));
        let parcel = Parcel { wire: batch.requests[0].wire.clone(), place, replies: 1, is_read: true };
        let mut replies = Replies::default();
        self.client.send(
            &batch.encoded.bytes,
            &[parcel],
            Conditions { claim, ..Conditions::until(deadline) },
            &mut replies,
        );
        self.client.checked(place, replies.get(0))?;
        state.watch.get_or_insert(Watch { pin: fresh, place, key });
        Ok(())
    }

    /// Cannot fail: where UNWATCH does, the socket is closed, which ends the watch as well.
    pub fn unwatch(&self) {
        let Some(watch) = self.state.borrow_mut().watch.take() else { return };
        let wire = encode::packed(&[b"UNWATCH"]);
        let parcel = Parcel { wire: 0..wire.len(), place: watch.place, replies: 1, is_read: true };
        let conditions =
            Conditions { claim: Claim::Pinned(watch.pin.id()), ..Conditions::until(self.client.deadline()) };
        let mut replies = Replies::default();
        self.client.send(&wire, &[parcel], conditions, &mut replies);
        if replies.get(0).is_ok_and(|reply| reply.is("OK")) {
            watch.pin.lift();
        }
    }

    /// Forgets a pipeline, transaction, watch or subscription.
    pub fn reset(&self) {
        self.state.take();
        self.subscription.take();
    }
}
