//! `subscribe()` and `psubscribe()` across shards. A silent link is sent a PING, and must answer it.

use std::collections::BTreeSet;
use std::mem;
use std::time::Instant;

use super::Handle;
use crate::error::{Error, ErrorKind, Result};
use crate::resp::encode;
use crate::routing::{Place, Route};
use crate::transport::{Claim, ExchangeOptions, Pin, ServerBatch, exchange};

pub struct Message<'a> {
    pub pattern: Option<&'a [u8]>,
    pub channel: &'a [u8],
    pub payload: &'a [u8],
}

/// The userland side. An `Err` ends the subscription.
pub trait Listener {
    fn receive(&self, message: &Message<'_>) -> Result<()>;
    fn run_signal_handlers(&self) -> Result<()>;
}

struct Link {
    place: Place,
    route: Route,
    names: BTreeSet<Vec<u8>>,
    outbox: Vec<u8>,
    is_open: bool,
    heard_at: Instant,
    /// Since when an answer has been due.
    asked_at: Option<Instant>,
}

pub struct Subscription {
    pin: Pin,
    by_pattern: bool,
    links: Vec<Link>,
}

impl Subscription {
    fn wants(&self, name: &[u8]) -> bool {
        self.links.iter().any(|link| link.names.contains(name))
    }
}

impl Handle {
    /// Returns when nothing is subscribed to any more.
    pub fn subscribe(&self, names: &[Vec<u8>], by_pattern: bool, listener: &dyn Listener) -> Result<()> {
        self.require_atomic("subscribe")?;
        if self.subscription.borrow().is_some() {
            return Err(Error::refused("this object is already subscribed: name all channels in one call"));
        }
        if self.client.options().proxy {
            return Err(Error::refused("a proxy passes no subscriptions"));
        }
        if names.is_empty() {
            return Err(Error::value("give at least one channel or pattern"));
        }
        self.subscription.replace(Some(self.prepare(names, by_pattern)?));
        let ended = self.listen(listener);
        self.subscription.take();
        ended
    }

    fn prepare(&self, names: &[Vec<u8>], by_pattern: bool) -> Result<Subscription> {
        let (client, now) = (&self.client, Instant::now());
        let lookup = client.lookup(client.deadline());
        let mut links: Vec<Link> = Vec::new();
        for name in names {
            let key = client.name_key(name);
            let places = match (self.binding, client.topology.shards()) {
                (Some(binding), _) => vec![binding.place],
                // A Cluster carries every message to every node.
                (None, None) => vec![self.shard_of(&names[0])],
                (None, Some(shards)) if by_pattern => shards.distinct_places(),
                (None, Some(shards)) => vec![shards.place(key.key())],
            };
            for place in places {
                let route = client.topology.route(place, lookup)?;
                // Channels belong to the server, whatever the db.
                let index =
                    links.iter().position(|link| link.route.server.host == route.server.host).unwrap_or_else(|| {
                        let (names, outbox) = Default::default();
                        links.push(Link {
                            place,
                            route,
                            names,
                            outbox,
                            is_open: false,
                            heard_at: now,
                            asked_at: Some(now),
                        });
                        links.len() - 1
                    });
                if links[index].names.insert(key.full.clone()) {
                    encode::command(
                        &mut links[index].outbox,
                        &[if by_pattern { b"PSUBSCRIBE" } else { b"SUBSCRIBE" }, &key.full],
                    );
                }
            }
        }
        Ok(Subscription { pin: Pin::unique(), by_pattern, links })
    }

    fn listen(&self, listener: &dyn Listener) -> Result<()> {
        while let Some((batches, failure)) = self.receive() {
            // What did arrive is delivered before a failure is told.
            for reply in
                batches.iter().flat_map(|batch| (0..batch.replies.len()).filter_map(|index| batch.reply(index)))
            {
                let message = match reply.fields().map(|field| field.bytes()) {
                    [Some(b"message"), Some(channel), Some(payload), _] => Message { pattern: None, channel, payload },
                    [Some(b"pmessage"), pattern @ Some(_), Some(channel), Some(payload)] => {
                        Message { pattern, channel, payload }
                    }
                    _ => continue,
                };
                let name = message.pattern.unwrap_or(message.channel);
                if self.subscription.borrow().as_ref().is_some_and(|subscription| subscription.wants(name)) {
                    listener.receive(&message)?;
                }
            }
            failure.map_or_else(|| listener.run_signal_handlers(), Err)?;
        }
        Ok(())
    }

    /// Waits for messages, at most one slice. `None` once the subscription has ended.
    fn receive(&self) -> Option<(Vec<ServerBatch>, Option<Error>)> {
        let client = &self.client;
        let mut subscription = self.subscription.borrow_mut();
        let Subscription { pin, links, .. } =
            subscription.as_mut().filter(|all| all.links.iter().any(|link| !link.names.is_empty()))?;
        let (now, heartbeat, patience) = (Instant::now(), client.options().heartbeat, client.options().read_timeout);
        let is_opening = links.iter().any(|link| !link.is_open);
        let mut deadline = now + if is_opening { patience } else { client.longest_slice() };
        let mut batches = Vec::new();
        for link in links.iter_mut() {
            if link.asked_at.is_none() && now >= link.heard_at + heartbeat {
                encode::command(&mut link.outbox, &[b"PING"]);
                link.asked_at = Some(now);
            }
            deadline = deadline.min(link.asked_at.map_or(link.heard_at + heartbeat, |asked| asked + patience));
            let mut batch = ServerBatch::new(link.route.server.clone(), link.route.connect_timeout);
            batch.claim =
                if mem::replace(&mut link.is_open, true) { Claim::Pinned(pin.id()) } else { Claim::Pin(pin.id()) };
            batch.listens = true;
            batch.push(&mem::take(&mut link.outbox), 0);
            batches.push(batch);
        }
        let any_spoke = |batches: &[ServerBatch]| batches.iter().any(ServerBatch::is_finished);
        let decided = (!is_opening).then_some(&any_spoke as &dyn Fn(&[ServerBatch]) -> bool);
        exchange(
            &mut batches,
            ExchangeOptions { blocks: true, decided, ..ExchangeOptions::new(&client.shared.owner, deadline) },
        );

        let (now, mut failures) = (Instant::now(), Vec::new());
        for (link, batch) in links.iter_mut().zip(&batches) {
            let name = || client.topology.name(link.place);
            if !batch.replies.is_empty() {
                (link.heard_at, link.asked_at) = (now, None);
            }
            if let Some(line) = (0..batch.replies.len()).find_map(|index| batch.reply(index)?.error()) {
                failures.push(client.server_error(link.place, line));
            } else if let Some(failure) = &batch.failure {
                failures.push(failure.error(&name(), false));
            } else if link.asked_at.is_some_and(|asked| now >= asked + patience) {
                failures.push(Error::on_shard(ErrorKind::Connection, &name(), "timed out waiting for a reply"));
            } else {
                continue;
            }
            client.topology.doubt(link.place, &batch.server);
        }
        Some((batches, Error::join(&failures)))
    }

    /// No names means all. Gives each name as the server knows it, and whether it was subscribed to.
    pub fn unsubscribe(&self, names: &[Vec<u8>], by_pattern: bool) -> Vec<(Vec<u8>, bool)> {
        let mut subscription = self.subscription.borrow_mut();
        let links =
            subscription.as_mut().filter(|all| all.by_pattern == by_pattern).map_or(&mut [][..], |all| &mut all.links);
        let names: BTreeSet<Vec<u8>> = match names {
            [] => links.iter().flat_map(|link| link.names.iter().cloned()).collect(),
            _ => names.iter().map(|name| self.client.name_key(name).full).collect(),
        };
        let leave = |name: Vec<u8>| {
            let mut was_subscribed = false;
            for link in links.iter_mut() {
                if link.names.remove(&name) {
                    encode::command(
                        &mut link.outbox,
                        &[if by_pattern { b"PUNSUBSCRIBE" } else { b"UNSUBSCRIBE" }, &name],
                    );
                    was_subscribed = true;
                }
            }
            (name, was_subscribed)
        };
        names.into_iter().map(leave).collect()
    }
}
