//! A Redis Cluster's slot map, shared by all objects of a process that have the same seeds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Lookup, Place, no_answer};
use crate::config::{Address, Host, Layout, Options, Server, Source};
use crate::error::{Error, ErrorKind, Result};
use crate::memo::Memo;
use crate::resp::{ErrorCode, ErrorLine, Reply, encode};
use crate::routing::placement::slot::SLOTS;
use crate::transport::{ExchangeOptions, ServerBatch, exchange};

/// A map this young is not read again for a MOVED, or for a command to every primary.
const FRESH_FOR: Duration = Duration::from_secs(1);

static MAPS: Memo<Vec<Arc<Server>>, Arc<Mutex<SlotMap>>> = Memo::empty();

#[derive(Default)]
struct SlotMap {
    primaries: Vec<Arc<Server>>,
    replicas: Vec<Arc<Server>>,
    /// For each slot, an index into `primaries`, or past its end.
    owners: Vec<u16>,
    /// `None` when it must be read before its next use.
    read_at: Option<Instant>,
    doubted: Option<Arc<Server>>,
}

impl SlotMap {
    fn primary(&self, slot: Place) -> Option<&Arc<Server>> {
        self.primaries.get(usize::from(*self.owners.get(slot as usize)?))
    }

    fn assign(&mut self, slots: std::ops::RangeInclusive<usize>, server: Arc<Server>) {
        let index = self.primaries.iter().position(|known| *known == server).unwrap_or_else(|| {
            self.primaries.push(server);
            self.primaries.len() - 1
        });
        self.owners.resize(SLOTS, u16::MAX);
        if let Some(owners) = self.owners.get_mut(slots) {
            owners.fill(u16::try_from(index).unwrap_or(u16::MAX));
        }
    }

    fn is_fresh(&self) -> bool {
        self.read_at.is_some_and(|at| at.elapsed() < FRESH_FOR)
    }
}

/// An error reply which says that the command did not run, and where to try next.
pub enum Redirect {
    Moved,
    Ask(Arc<Server>),
    Later,
}

pub struct Cluster {
    seeds: Vec<Arc<Server>>,
    map: Arc<Mutex<SlotMap>>,
}

impl Cluster {
    pub fn new(addresses: &[Address], options: &Options) -> Result<Self> {
        let layout = Layout { hash_tags: options.layout.hash_tags.filter(|&on| !on), ..options.layout };
        if !options.previous.is_empty() || layout != Layout::default() || options.proxy {
            return Err(Error::value(
                "previous, distribution, hash_tags and proxy do not apply to Redis Cluster, which places and moves keys itself",
            ));
        }
        let seed = |address: &Address| match &address.source {
            _ if address.db != 0 => Err(Error::value(format!("seed {}: Redis Cluster has only db 0", address.label))),
            Source::Fixed(server) => Ok(Arc::clone(server)),
            Source::Sentinel(_) => Err(Error::value("a seed of Redis Cluster cannot be given by Sentinel")),
        };
        let seeds = addresses.iter().map(seed).collect::<Result<Vec<_>>>()?;
        Ok(Self { map: MAPS.get_or_build(seeds.clone(), |_| Arc::default()), seeds })
    }

    pub fn primary(&self, slot: Place, lookup: Lookup<'_>) -> Result<Arc<Server>> {
        let map = self.map.lock();
        if let (Some(server), Some(_)) = (map.primary(slot), map.read_at) {
            return Ok(Arc::clone(server));
        }
        let must_read = !map.is_fresh();
        drop(map);
        if must_read {
            self.read_map(lookup)?;
        }
        let server = self.map.lock().primary(slot).cloned();
        server
            .ok_or_else(|| Error::on_shard(ErrorKind::Connection, &self.name(slot), "no node of the cluster serves it"))
    }

    pub fn one_slot_per_primary(&self, lookup: Lookup<'_>) -> Result<Vec<Place>> {
        if !self.map.lock().is_fresh() {
            self.read_map(lookup)?;
        }
        let map = self.map.lock();
        let first_slot = |index: usize| map.owners.iter().position(|&owner| usize::from(owner) == index);
        let mut slots: Vec<Place> = (0..map.primaries.len()).filter_map(first_slot).map(|slot| slot as Place).collect();
        slots.sort_unstable();
        Ok(slots)
    }

    pub fn name(&self, slot: Place) -> String {
        self.map.lock().primary(slot).map_or_else(|| format!("slot {slot}"), |server| server.host.to_string())
    }

    pub fn doubt(&self, server: &Arc<Server>) {
        let mut map = self.map.lock();
        (map.read_at, map.doubted) = (None, Some(Arc::clone(server)));
    }

    /// Learns from an error line that `sender` answered with.
    pub fn redirect(&self, line: ErrorLine<'_>, sender: &Arc<Server>) -> Option<Redirect> {
        match line.code() {
            ErrorCode::Moved | ErrorCode::Ask => {}
            ErrorCode::TryAgain => return Some(Redirect::Later),
            ErrorCode::ClusterDown => {
                self.doubt(sender);
                return Some(Redirect::Later);
            }
            _ => return None,
        }
        let (slot, host, port) = line.redirect()?;
        let (slot, server) = (slot as usize, node(sender, host, port)?);
        if line.code() == ErrorCode::Ask {
            return Some(Redirect::Ask(server));
        }
        let mut map = self.map.lock();
        map.assign(slot..=slot, server);
        if !map.is_fresh() {
            map.read_at = None;
        }
        Some(Redirect::Moved)
    }

    /// Asks one node after another, the doubted one last.
    fn read_map(&self, lookup: Lookup<'_>) -> Result<()> {
        let mut nodes: Vec<Arc<Server>> = Vec::new();
        let map = self.map.lock();
        for server in map.primaries.iter().chain(&self.seeds).chain(&map.replicas) {
            if !nodes.contains(server) {
                nodes.push(Arc::clone(server));
            }
        }
        nodes.sort_by_key(|server| map.doubted.as_ref() == Some(server));
        drop(map);

        let mut causes = Vec::new();
        for server in nodes {
            let mut batch = ServerBatch::new(server, lookup.connect_timeout);
            batch.push(&encode::packed(&[b"CLUSTER", b"SLOTS"]), 1);
            exchange(std::slice::from_mut(&mut batch), ExchangeOptions::new(lookup.owner, lookup.attempt_deadline()));
            if let Some(map) = batch.reply(0).and_then(|reply| parse_slots(reply, &batch.server)) {
                *self.map.lock() = map;
                return Ok(());
            }
            causes.push(no_answer(&batch, "it knows of no slots"));
        }
        Error::join(&causes).map_or(Ok(()), |error| Err(error.about("cannot read the cluster's slots")))
    }
}

fn parse_slots(reply: Reply<'_>, sender: &Arc<Server>) -> Option<SlotMap> {
    let mut map = SlotMap { read_at: Some(Instant::now()), ..SlotMap::default() };
    for range in reply.elements() {
        let [first, last] = range.fields().map(|slot| usize::try_from(slot.int()?).ok());
        let mut servers = range.elements().skip(2).map(|server| {
            let [host, port] = server.fields();
            node(sender, host.text().unwrap_or_default(), port.int()?.try_into().ok()?)
        });
        map.assign(first?..=last?, servers.next()??);
        for replica in servers.flatten() {
            if !map.replicas.contains(&replica) {
                map.replicas.push(replica);
            }
        }
    }
    (!map.primaries.is_empty()).then_some(map)
}

/// A node that `sender` spoke of. It takes the same login and TLS, and with no host, the same host.
fn node(sender: &Arc<Server>, host: &str, port: u16) -> Option<Arc<Server>> {
    let host = match (host, &sender.host) {
        ("" | "?", Host::Tcp(same, _)) => same,
        ("" | "?", Host::Unix(_)) => return None,
        _ => host,
    };
    Some(Arc::new(Server::new(Host::Tcp(host.to_owned(), port), sender.credentials.clone(), sender.tls.clone())))
}
