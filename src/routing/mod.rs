//! Who serves a key now: a fixed list of shards, each perhaps found through Sentinel, or a Cluster.

mod cluster;
pub mod placement;
mod sentinel;
mod shards;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use cluster::{Cluster, Redirect};
pub use shards::Shards;

use crate::config::Server;
use crate::error::{Error, ErrorKind, Result};
use crate::resp::{ErrorCode, Reply};
use crate::routing::placement::{Key, slot};
use crate::transport::Owner;

/// The start of every key that holds this extension's own bookkeeping.
pub const OWN_KEYS: &str = "_rs:";

/// After it come the name of one of a queue's parts, a colon and the queue's key.
pub const QUEUE_KEYS: &[u8] = b"queue:";

/// The key of the queue that a bookkeeping key belongs to, and is placed by.
pub fn queue_of_own_key(key: &[u8]) -> Option<&[u8]> {
    key.strip_prefix(OWN_KEYS.as_bytes())?.strip_prefix(QUEUE_KEYS)?.splitn(2, |&byte| byte == b':').nth(1)
}

/// Keys in one place can be used together. It is a position in the shard list, or a Cluster slot.
pub type Place = u32;

pub struct Route {
    pub server: Arc<Server>,
    pub db: u32,
    pub connect_timeout: Duration,
}

/// What finding a server may spend.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub owner: &'a Owner,
    pub connect_timeout: Duration,
    pub deadline: Instant,
}

impl Lookup<'_> {
    /// The deadline for one question, which leaves time to ask elsewhere.
    fn attempt_deadline(&self) -> Instant {
        let now = Instant::now();
        now + self.connect_timeout.min(self.deadline.saturating_duration_since(now) / 2)
    }
}

pub enum Topology {
    Shards(Shards),
    Cluster(Cluster),
}

impl Topology {
    #[inline]
    pub fn place(&self, key: Key<'_>) -> Place {
        match self {
            Self::Shards(shards) => shards.place(key),
            Self::Cluster(_) => slot::of_key(key.full),
        }
    }

    #[inline]
    pub fn route(&self, place: Place, lookup: Lookup<'_>) -> Result<Route> {
        match self {
            Self::Shards(shards) => shards.route(place, lookup),
            Self::Cluster(cluster) => {
                Ok(Route { server: cluster.primary(place, lookup)?, db: 0, connect_timeout: lookup.connect_timeout })
            }
        }
    }

    /// Reports that `server` failed or refused to serve `place`. True if another server may take over.
    pub fn doubt(&self, place: Place, server: &Arc<Server>) -> bool {
        match self {
            Self::Shards(shards) => shards.doubt(place),
            Self::Cluster(cluster) => {
                cluster.doubt(server);
                true
            }
        }
    }

    /// One place for each database that can hold keys.
    pub fn every_place(&self, lookup: Lookup<'_>) -> Result<Vec<Place>> {
        match self {
            Self::Shards(shards) => Ok(shards.distinct_places()),
            Self::Cluster(cluster) => cluster.one_slot_per_primary(lookup),
        }
    }

    /// The places of `nodes()`.
    pub fn node_places(&self, lookup: Lookup<'_>) -> Result<Vec<Place>> {
        match self {
            Self::Shards(shards) => Ok((0..shards.count()).collect()),
            Self::Cluster(_) => self.every_place(lookup),
        }
    }

    pub fn name(&self, place: Place) -> String {
        match self {
            Self::Shards(shards) => shards.address(place).label.clone(),
            Self::Cluster(cluster) => cluster.name(place),
        }
    }

    pub fn shards(&self) -> Option<&Shards> {
        match self {
            Self::Shards(shards) => Some(shards),
            Self::Cluster(_) => None,
        }
    }

    /// A list may name one database twice.
    #[inline]
    pub fn is_same_database(&self, one: Place, other: Place) -> bool {
        one == other || self.shards().is_some_and(|shards| shards.is_same_database(one, other))
    }

    /// The name of a bookkeeping key that lives in `place`.
    pub fn own_key(&self, place: Place, parts: &[&[u8]]) -> Vec<u8> {
        let mut key = match self {
            Self::Shards(_) => OWN_KEYS.as_bytes().to_vec(),
            Self::Cluster(_) => format!("{OWN_KEYS}{{{}}}", slot::tag_for(place)).into_bytes(),
        };
        parts.iter().for_each(|part| key.extend_from_slice(part));
        key
    }
}

/// Why a batch of one command got no usable answer.
pub fn no_answer(batch: &crate::transport::ServerBatch, otherwise: &str) -> Error {
    let host = batch.server.host.to_string();
    match (&batch.failure, batch.reply(0).and_then(Reply::error)) {
        (Some(failure), _) => failure.error(&host, false),
        (None, Some(line)) if line.code() == ErrorCode::NoAuth => Error::on_shard(ErrorKind::Auth, &host, &line.text()),
        (None, Some(line)) => Error::on_shard(ErrorKind::Connection, &host, &line.text()),
        (None, None) if !batch.is_finished() => Error::on_shard(ErrorKind::Connection, &host, "timed out"),
        (None, None) => Error::on_shard(ErrorKind::Connection, &host, otherwise),
    }
}
