//! WATCH. An object and its nodes share their watches, so that one guards a transaction begun on any of them.

use super::{Batch, Binding, Handle};
use crate::command::{Given, WATCH};
use crate::error::{Error, Result};
use crate::exec::{Conditions, Parcel, Replies};
use crate::resp::encode;
use crate::routing::Place;
use crate::transport::{Claim, Pin};
use crate::value::Value;

/// The watched keys of one database.
pub struct Watch {
    pub pin: Pin,
    pub place: Place,
    /// One of them, for messages.
    pub key: Vec<u8>,
    /// The sessions that asked for it. Their next transaction must run in its place.
    askers: Vec<Option<Binding>>,
}

impl Handle {
    pub fn watch(&self, arguments: &[Value<'_>]) -> Result<()> {
        self.require_atomic("watch")?;
        self.require_transactions()?;
        let mut batch = Batch::default();
        self.encode(&mut batch, &WATCH, Given::Values(arguments))?;
        let keys = || batch.keys(&batch.requests[0]);
        let key = keys().next().ok_or_else(|| Error::value("watch(): give at least one key"))?.full.to_vec();
        let (mut watches, deadline) = (self.watches.borrow_mut(), self.client.deadline());
        let own = watches.iter().find(|watch| watch.askers.contains(&self.binding));
        let place =
            self.common_place("watch()", own.map(|watch| (watch.place, &watch.key[..])), keys())?.unwrap_or_default();
        self.bring_keys(&batch, deadline)?;
        let earlier = watches.iter_mut().find(|watch| self.client.topology.is_same_database(watch.place, place));
        let pin = Pin::unique();
        let claim = earlier.as_ref().map_or(Claim::Pin(pin.id()), |watch| Claim::Pinned(watch.pin.id()));
        self.send_claimed(&batch.bytes, place, Conditions { claim, ..Conditions::until(deadline) })?;
        match earlier {
            Some(watch) if watch.askers.contains(&self.binding) => {}
            Some(watch) => watch.askers.push(self.binding),
            None => watches.push(Watch { pin, place, key, askers: vec![self.binding] }),
        }
        Ok(())
    }

    /// Cannot fail: where UNWATCH does, the socket is closed, which ends the watch as well.
    pub fn unwatch(&self) {
        let at_node = || self.take_watch_at(self.binding?.place);
        let Some(Watch { pin, place, .. }) = self.take_own_watch().or_else(at_node) else { return };
        let conditions = Conditions { claim: Claim::Pinned(pin.id()), ..Conditions::until(self.client.deadline()) };
        if self.send_claimed(&encode::packed(&[b"UNWATCH"]), place, conditions).is_ok() {
            pin.lift();
        }
    }

    pub fn is_watching(&self) -> bool {
        !self.watches.borrow().is_empty()
    }

    pub(super) fn take_own_watch(&self) -> Option<Watch> {
        self.watches.borrow_mut().extract_if(.., |watch| watch.askers.contains(&self.binding)).next()
    }

    pub(super) fn take_watch_at(&self, place: Place) -> Option<Watch> {
        self.watches
            .borrow_mut()
            .extract_if(.., |watch| self.client.topology.is_same_database(watch.place, place))
            .next()
    }

    fn send_claimed(&self, wire: &[u8], place: Place, conditions: Conditions) -> Result<()> {
        let mut replies = Replies::default();
        self.client.send(wire, &[Parcel::new(0..wire.len(), place, true)], conditions, &mut replies);
        self.client.checked(place, replies.get(0)).map(drop)
    }
}
