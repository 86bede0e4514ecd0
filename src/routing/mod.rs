//! Finds the server that has a key right now.
//!
//! That takes two steps. First the [`Topology`] maps the key to a *place*, with no I/O: a position in the shard list,
//! or a Cluster slot. Then a [`Router`] maps the place to a [`Route`], which names the server. That may take a query
//! to the Sentinels or to the Cluster's nodes. A failover changes only the route, so a command that is planned for a
//! place can be routed again and resent.
//!
//! | Module | Job |
//! | --- | --- |
//! | `placement` | Hashes a key to a position in a shard list, or to a Cluster slot |
//! | `shards` | The topology of a shard list, with the previous list while resharding |
//! | `cluster` | The topology of a Redis Cluster |
//! | `sentinel` | Finds the primary and the replicas of a shard through its Sentinels |
//! | `locator` | Places keys for a client or for a PHP `Node`, and tells whether a handover will move them |
//! | `replicas` | The router that sends reads to replicas |
//! | `nearest` | Finds the primary or replica that answers fastest |
//! | `discovery` | Sends one query to several Sentinels or Cluster nodes at once |
//! | `shared_view` | A summary of each Sentinel group and Cluster, in memory that all workers share |
//! | `refresh` | Has one worker at a time refresh such a summary |
//! | `capabilities` | What a server can do |

pub mod capabilities;
mod cluster;
mod discovery;
mod locator;
mod nearest;
pub mod placement;
mod refresh;
mod replicas;
mod sentinel;
mod shards;
pub mod shared_view;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

pub use capabilities::Capabilities;
pub use cluster::{Cluster, SlotMap};
pub use locator::{Locator, NodeBinding};
use placement::slot;
pub use replicas::ReadRouter;
pub use shards::Shards;

use crate::command::{Key, Place};
use crate::config::{Host, Server};
use crate::error::Result;
use crate::net::{Owner, ServerBatch};
use crate::resp::ErrorLine;
use crate::system::{BoundedCache, Instant};

/// The start of every key that holds this extension's own bookkeeping.
pub const INTERNAL_PREFIX: &str = "_rs:";

/// The least time between two lookups of a replacement for a host whose circuit breaker is open.
const REROUTE_INTERVAL: Duration = Duration::from_millis(100);

static LAST_REROUTES: BoundedCache<Host, LastReroute> = BoundedCache::empty();

/// The last time that `Router::reroute` asked for a host's replacement.
#[derive(Clone, Copy)]
struct LastReroute {
    at: Instant,
    /// Identifies the call that asked.
    call_deadline: Instant,
}

/// The server that serves a place right now, and how that server may be used.
pub struct Route {
    pub server: Arc<Server>,
    pub db: u32,
    pub connect_timeout: Duration,
    /// False if the Sentinels were not queried for this call. The address may then be out of date, so only a
    /// connection that is already open may be used.
    pub may_connect: bool,
    /// False while the server is being replaced, since it would acknowledge writes and then lose them.
    pub accepts_writes: bool,
}

impl Route {
    /// Returns a route to db 0 of `server`, with no restrictions.
    pub fn direct(server: Arc<Server>, context: RouteContext<'_>) -> Self {
        Self { server, db: 0, connect_timeout: context.connect_timeout, may_connect: true, accepts_writes: true }
    }

    /// Returns an empty batch for the server, which carries the restrictions of the route.
    pub fn into_batch(self) -> ServerBatch {
        let mut batch = ServerBatch::new(self.server, self.connect_timeout);
        batch.may_connect = self.may_connect;
        batch.accepts_writes = self.accepts_writes;
        batch
    }
}

/// What a router needs to know about the call that it routes for: the sockets and the time that queries may use.
#[derive(Clone, Copy)]
pub struct RouteContext<'a> {
    pub owner: &'a Owner,
    pub connect_timeout: Duration,
    /// The call's deadline. It also identifies the call, so that a query is not repeated within one call.
    pub deadline: Instant,
    /// Whether the caller asks for another route if `Route::may_connect` is false and no connection is open.
    pub caller_retries: bool,
}

/// Whether another server may take over a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failover {
    Possible,
    Impossible,
}

/// What to do with a command that a Cluster node has refused to run.
pub enum Redirect {
    /// Route the command again. Follows MOVED, TRYAGAIN and CLUSTERDOWN.
    Again,
    /// Send the command to this server, without changing the slot map. Follows ASK.
    Ask(Arc<Server>),
}

/// Maps places to servers, and learns from the failures and redirects that the sender reports.
pub trait Router {
    /// Returns the server of `place`. May query the Sentinels or the Cluster.
    fn route(&self, place: Place, context: RouteContext<'_>) -> Result<Route>;

    fn failover(&self, place: Place) -> Failover;

    /// Reports that `server` failed or refused to serve `place`, so that the next route is looked up again.
    fn report_failure(&self, place: Place, server: &Arc<Server>);

    /// Reports that no new connection to `server` could be made. That is a surer sign of an outage than a lost
    /// connection is.
    fn note_down(&self, _server: &Server) {}

    /// Reports that the circuit breaker of `server` is open. Returns true if routing `place` again may find another
    /// server. A lookup costs more than the breaker's rejection, so it happens at most once in a call, and once in
    /// `REROUTE_INTERVAL`.
    fn reroute(&self, place: Place, server: &Arc<Server>, context: RouteContext<'_>) -> bool {
        if self.failover(place) == Failover::Impossible {
            return false;
        }
        let is_stale =
            |last: LastReroute| last.at.elapsed() > REROUTE_INTERVAL && last.call_deadline != context.deadline;
        let is_due = LAST_REROUTES.get(&server.host).is_none_or(is_stale);
        if is_due {
            LAST_REROUTES.set(server.host.clone(), LastReroute { at: Instant::now(), call_deadline: context.deadline });
            self.report_failure(place, server);
        }
        is_due
    }

    /// Returns whether `server` has lost `place` to another primary, or is about to. `silence` is how long the server
    /// has not replied.
    fn is_replaced(&self, place: Place, server: &Arc<Server>, silence: Duration, context: RouteContext<'_>) -> bool;

    /// Learns from an error reply of `server`. Returns `None` if the error is not a redirect.
    fn redirect(&self, place: Place, line: ErrorLine<'_>, server: &Arc<Server>) -> Option<Redirect>;

    /// Returns the name of `place` in error messages.
    fn name(&self, place: Place) -> String;
}

/// The servers of a client.
pub enum Topology {
    Shards(Shards),
    Cluster(Cluster),
}

impl Topology {
    pub fn router(&self) -> &dyn Router {
        match self {
            Self::Shards(shards) => shards,
            Self::Cluster(cluster) => cluster,
        }
    }

    pub fn shards(&self) -> Option<&Shards> {
        match self {
            Self::Shards(shards) => Some(shards),
            Self::Cluster(_) => None,
        }
    }

    pub fn has_one_database(&self) -> bool {
        self.shards().is_some_and(|shards| shards.count_with_previous() == 1 || shards.distinct_places().len() == 1)
    }

    /// Returns the place of `key` in the layout that this client uses right now.
    #[inline]
    pub fn place(&self, key: Key<'_>) -> Place {
        match self {
            Self::Shards(shards) => shards.place(key),
            Self::Cluster(_) => slot::of_key(key.full),
        }
    }

    /// Returns whether this client still places keys by the previous layout, because it has not seen the handover yet.
    #[inline(always)]
    pub fn awaits_handover(&self) -> bool {
        self.shards().is_some_and(Shards::awaits_handover)
    }

    /// Returns whether there is a previous layout that keys are moving away from.
    #[inline(always)]
    pub fn is_resharding(&self) -> bool {
        self.shards().is_some_and(|shards| !shards.previous_places().is_empty())
    }

    pub fn name(&self, place: Place) -> String {
        self.router().name(place)
    }

    /// Returns the primary and the db of `place`, if this process knows them without I/O.
    #[inline(always)]
    pub fn known_primary(&self, place: Place) -> Option<(Cow<'_, Arc<Server>>, u32)> {
        match self {
            Self::Shards(shards) => shards.known_primary(place),
            Self::Cluster(cluster) => Some((Cow::Owned(cluster.known_primary(place)?), 0)),
        }
    }

    /// Asks the Sentinels or the Cluster whether `server` is the primary of `place`, with no failover under way.
    pub fn confirm_primary(&self, place: Place, server: &Arc<Server>, context: RouteContext<'_>) -> Result<bool> {
        match self {
            Self::Shards(shards) => shards.confirm_primary(place, server, context),
            Self::Cluster(cluster) => cluster.confirm_primary(server, context),
        }
    }

    /// Returns a route to each replica of `place`. The list may be a few seconds old.
    pub fn replicas(&self, place: Place, context: RouteContext<'_>) -> Vec<Route> {
        match self {
            Self::Shards(shards) => shards.replicas(place, context),
            Self::Cluster(cluster) => cluster.replicas(place, context),
        }
    }

    /// Returns one place for each database that can hold keys.
    pub fn every_place(&self, context: RouteContext<'_>) -> Result<Cow<'_, [Place]>> {
        match self {
            Self::Shards(shards) => Ok(shards.distinct_places().into()),
            Self::Cluster(cluster) => cluster.one_slot_per_primary(context).map(Cow::from),
        }
    }

    /// Returns the places that PHP's `nodes()` lists.
    pub fn node_places(&self, context: RouteContext<'_>) -> Result<Vec<Place>> {
        match self {
            Self::Shards(shards) => Ok(shards.listed_places()),
            Self::Cluster(cluster) => cluster.read_primaries(context),
        }
    }

    /// Returns the places of `node_places` as this process last knew them, with no I/O.
    pub fn known_node_places(&self) -> Vec<Place> {
        match self {
            Self::Shards(shards) => shards.listed_places(),
            Self::Cluster(cluster) => cluster.known_primaries(),
        }
    }

    /// Returns whether two places are the same db of the same server. A shard list may name a database twice.
    #[inline]
    pub fn is_same_database(&self, one: Place, other: Place) -> bool {
        one == other || self.shards().is_some_and(|shards| shards.is_same_database(one, other))
    }

    /// Returns the name of a bookkeeping key that is stored in `place`. In a Cluster, a hash tag puts it in that slot.
    pub fn internal_key(&self, place: Place, parts: &[&[u8]]) -> Vec<u8> {
        let start = match self {
            Self::Shards(_) => INTERNAL_PREFIX.to_owned(),
            Self::Cluster(_) => format!("{INTERNAL_PREFIX}{{{}}}", slot::tag_for(place)),
        };
        [start.as_bytes(), &parts.concat()].concat()
    }
}
