//! Routes slots to the nodes of a Redis Cluster.
//!
//! The slot map is fetched with CLUSTER SLOTS, and shared by all objects of a process that have the same seeds. A stale
//! map is safe to use, since a node redirects a command for a slot that it does not have. MOVED corrects one slot at
//! once. The whole map is fetched again after a node has failed, and after a MOVED if the map is over a second old.
//!
//! A place below `SLOTS` is a slot. A higher place is one particular server, for commands such as SCAN and INFO.
//!
//! | Module | Job |
//! | --- | --- |
//! | `slot_map` | Parses and holds the slot map |
//! | `fetch` | Fetches the map, and prefers a map of the Cluster that is already in use |
//! | `password` | Keeps the password out of the shared state |
//! | `seeds` | Detects that the seeds lead to another Cluster, which no redirect would reveal |

mod fetch;
mod password;
mod seeds;
mod slot_map;

use std::sync::Arc;
use std::time::Duration;

use password::ClusterPassword;
pub use slot_map::SlotMap;

use super::placement::slot::SLOTS;
use super::replicas::REPLICA_LIST_LIFETIME;
use super::shared_view::TopologyView;
use super::{Failover, Redirect, Route, RouteContext, Router, refresh};
use crate::command::Place;
use crate::config::{Address, Host, Layout, Options, Server, Source};
use crate::error::{Error, ErrorKind, Result};
use crate::resp::{ErrorCode, ErrorLine};
use crate::system::sha256::Digest;
use crate::system::{BoundedCache, Instant, Mutex, MutexGuard};

/// A map this young is not fetched again for a MOVED, or for a slot that nobody serves.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// A primary must be unresponsive for at least this long before a Cluster replaces it, unless `cluster-node-timeout` is
/// unusually short.
const SHORTEST_FAILOVER: Duration = Duration::from_secs(1);
/// The most seeds that are queried at the same time.
const SEEDS_AT_ONCE: usize = 16;
const UNKNOWN_ENDPOINT: &str = "the cluster names a primary \"?\", so it cannot be reached: give every node a \
                                cluster-announce-hostname, or set cluster-preferred-endpoint-type to ip";

/// The state of each Cluster, by its seeds.
static CLUSTERS: BoundedCache<Vec<Arc<Server>>, Arc<Mutex<ClusterState>>> = BoundedCache::empty();

/// What this process knows about a Cluster.
#[derive(Default)]
struct ClusterState {
    map: SlotMap,
    /// `None` when the map must be fetched before its next use.
    fetched_at: Option<Instant>,
    failure: Option<FetchFailure>,
    /// A node that has failed, or whose role is in question. It is queried last for the map.
    suspect: Option<Host>,
    /// The servers of the places from `SLOTS` up. The list only grows, so that such a place never changes its meaning.
    nodes: Vec<Arc<Server>>,
    view: Option<&'static TopologyView>,
    /// The digest of the last map that this process had from the seeds.
    seen_digest: u64,
    /// Until this time, a different digest in the view does not cause a query to the seeds.
    retry_seeds_at: Option<Instant>,
    /// The digest of the last password that a node is known to have accepted.
    accepted_password: Option<Digest>,
}

/// The last failure to fetch the map, so that one call does not try twice.
struct FetchFailure {
    /// Identifies the call that tried.
    call_deadline: Instant,
    error: Error,
}

impl ClusterState {
    fn set_map(&mut self, map: SlotMap) {
        self.map = map;
        self.fetched_at = Some(Instant::now());
        self.suspect = None;
    }

    fn server(&self, place: Place) -> Option<&Arc<Server>> {
        match (place as usize).checked_sub(SLOTS) {
            Some(index) => self.nodes.get(index),
            None => self.map.primary(place),
        }
    }

    /// Returns the place that stands for `server` itself, and assigns one if there is none.
    fn place_of_node(&mut self, server: Arc<Server>) -> Place {
        let index = self.nodes.iter().position(|node| *node == server).unwrap_or_else(|| {
            self.nodes.push(server);
            self.nodes.len() - 1
        });
        (SLOTS + index) as Place
    }

    fn is_fresh(&self) -> bool {
        self.fetched_at.is_some_and(|at| at.elapsed() < FRESH_FOR)
    }
}

/// The topology of a client that uses Redis Cluster.
pub struct Cluster {
    seeds: Vec<Arc<Server>>,
    password: ClusterPassword,
    state: Arc<Mutex<ClusterState>>,
}

impl Cluster {
    /// Checks that the addresses and options fit a Cluster, and returns the seeds.
    pub fn seeds_of(addresses: &[Address], options: &Options) -> Result<Vec<Arc<Server>>> {
        // A Cluster always uses hash tags, so `hash_tags => true` is as good as the default.
        let layout = Layout { hash_tags: options.layout.hash_tags.filter(|&on| !on), ..options.layout };
        if !options.previous.is_empty() || layout != Layout::default() || options.proxy {
            return Err(Error::value(
                "previous, distribution, hash_tags and proxy do not apply to Redis Cluster, which places and \
                 moves keys itself",
            ));
        }
        let seed = |address: &Address| match &address.source {
            _ if address.db != 0 => {
                Err(Error::value(format!("seed {}: Redis Cluster has only db 0", address.display_name)))
            }
            _ if !address.replicas.is_empty() => {
                Err(Error::value(format!("seed {}: Redis Cluster names its replicas itself", address.display_name)))
            }
            Source::Fixed(server) => Ok(Arc::clone(server)),
            Source::Sentinel(_) => Err(Error::value("a seed of Redis Cluster cannot be given by Sentinel")),
        };
        addresses.iter().map(seed).collect()
    }

    pub fn new(addresses: &[Address], options: &Options) -> Result<Self> {
        let seeds = Self::seeds_of(addresses, options)?;
        let empty_state = |seeds: &Vec<_>| {
            Arc::new(Mutex::new(ClusterState { view: refresh::view_of(seeds, ""), ..ClusterState::default() }))
        };
        let password = ClusterPassword::of(&seeds);
        let stored_seeds = seeds.iter().map(|seed| password.remove_from(seed)).collect();
        Ok(Self { state: CLUSTERS.get_or_build(stored_seeds, empty_state), seeds, password })
    }

    pub fn seeds(&self) -> &[Arc<Server>] {
        &self.seeds
    }

    /// Returns whether a node has accepted this client's password. The map may have come with another password.
    pub fn has_accepted_password(&self) -> bool {
        self.password.digest().is_none_or(|own| self.state.lock().accepted_password == Some(own))
    }

    pub fn note_accepted_password(&self) {
        self.state.lock().accepted_password = self.password.digest();
    }

    /// Returns whether the place is one server instead of a slot.
    pub fn is_node(place: Place) -> bool {
        place as usize >= SLOTS
    }

    /// Returns the lowest slot of each primary. Fetches the map first, since no redirect would reveal a primary that
    /// is missing from a stale map.
    pub fn one_slot_per_primary(&self, context: RouteContext<'_>) -> Result<Vec<Place>> {
        self.fetch_map(context)?;
        let state = self.current_state(context);
        if state.map.has_unknown_endpoint {
            return Err(Error::new(ErrorKind::Connection, UNKNOWN_ENDPOINT));
        }
        Ok(state.map.first_slots())
    }

    /// Fetches the map, and returns the place of each primary as a server, in the order of their slots.
    pub fn read_primaries(&self, context: RouteContext<'_>) -> Result<Vec<Place>> {
        self.one_slot_per_primary(context)?;
        Ok(self.known_primaries())
    }

    /// Returns the places of `read_primaries` by the map that is already known, with no I/O.
    pub fn known_primaries(&self) -> Vec<Place> {
        let mut state = self.state.lock();
        let slots = state.map.first_slots();
        let servers: Vec<_> = slots.into_iter().filter_map(|slot| state.map.primary(slot).cloned()).collect();
        servers.into_iter().map(|server| state.place_of_node(server)).collect()
    }

    /// Returns the primary of `place` with no I/O, or `None` if the map may be out of date.
    pub(super) fn known_primary(&self, place: Place) -> Option<Arc<Server>> {
        let state = self.state.lock();
        let server = state.server(place)?;
        if state.fetched_at.is_some() && state.agrees_with_seeds() { Some(self.password.add_to(server)) } else { None }
    }

    /// Locks the state, after checking the map against the seeds if that is due.
    fn current_state(&self, context: RouteContext<'_>) -> MutexGuard<'_, ClusterState> {
        let state = self.state.lock();
        let Some(view) = state.view else { return state };
        if state.agrees_with_seeds() || state.map.primaries.is_empty() {
            return state;
        }
        drop(state);
        self.sync_with_seeds(view, context);
        self.state.lock()
    }

    /// Asks the other nodes whether `server` is still a primary.
    pub(super) fn confirm_primary(&self, server: &Arc<Server>, context: RouteContext<'_>) -> Result<bool> {
        self.state.lock().suspect = Some(server.host.clone());
        self.fetch_map(context)?;
        Ok(self.state.lock().map.primaries.iter().any(|primary| primary.host == server.host))
    }

    /// Returns a route to each replica of `slot`. If the map cannot be refreshed, the stale map is the best guess.
    pub(super) fn replicas(&self, slot: Place, context: RouteContext<'_>) -> Vec<Route> {
        if self.current_state(context).fetched_at.is_none_or(|at| at.elapsed() > REPLICA_LIST_LIFETIME) {
            let _ = self.fetch_map(context);
        }
        let state = self.state.lock();
        state.map.read_replicas(slot).map(|server| Route::direct(self.password.add_to(server), context)).collect()
    }
}

impl Router for Cluster {
    fn route(&self, place: Place, context: RouteContext<'_>) -> Result<Route> {
        let mut state = self.current_state(context);
        let is_known = state.server(place).is_some() && (state.fetched_at.is_some() || Self::is_node(place));
        if !is_known && !state.is_fresh() {
            drop(state);
            self.fetch_map(context)?;
            state = self.current_state(context);
        }
        let reason = if state.map.has_unknown_endpoint { UNKNOWN_ENDPOINT } else { "no node of the cluster serves it" };
        match state.server(place) {
            Some(server) => Ok(Route::direct(self.password.add_to(server), context)),
            None => Err(Error::on_shard(ErrorKind::Connection, &format!("slot {place}"), reason)),
        }
    }

    fn failover(&self, place: Place) -> Failover {
        if Self::is_node(place) { Failover::Impossible } else { Failover::Possible }
    }

    fn report_failure(&self, _: Place, server: &Arc<Server>) {
        let mut state = self.state.lock();
        state.fetched_at = None;
        state.suspect = Some(server.host.clone());
    }

    fn is_replaced(&self, _: Place, server: &Arc<Server>, silence: Duration, context: RouteContext<'_>) -> bool {
        let context = refresh::with_time_limit(context, refresh::LONGEST_REFRESH);
        silence >= SHORTEST_FAILOVER && matches!(self.confirm_primary(server, context), Ok(false))
    }

    fn redirect(&self, place: Place, line: ErrorLine<'_>, server: &Arc<Server>) -> Option<Redirect> {
        match line.code() {
            ErrorCode::TryAgain => {}
            ErrorCode::ClusterDown => self.report_failure(place, server),
            code @ (ErrorCode::Moved | ErrorCode::Ask) => {
                let (slot, endpoint, port) = line.redirect()?;
                let mut state = self.state.lock();
                let target = state.map.redirect_target(&self.password.remove_from(server), endpoint, port)?;
                if code == ErrorCode::Ask {
                    return Some(Redirect::Ask(self.password.add_to(&target)));
                }
                // Other slots have likely moved too. And with TLS, only the map has the host name that a new node's
                // certificate is checked against.
                if !state.is_fresh() || (target.tls.is_some() && !state.map.primaries.contains(&target)) {
                    state.fetched_at = None;
                }
                state.map.assign(slot as usize..=slot as usize, target);
            }
            _ => return None,
        }
        Some(Redirect::Again)
    }

    fn name(&self, place: Place) -> String {
        self.state.lock().server(place).map_or_else(|| format!("slot {place}"), |server| server.host.to_string())
    }
}
