//! Encoded commands in, one result each out, whatever the topology.

mod block;
mod dispatch;
mod replies;
mod script;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

pub use block::{block_millis, block_seconds};
pub use dispatch::{Conditions, Parcel};
pub use replies::{Replies, Span};
pub use script::{Calls, Script};

use crate::config::{Options, parse_addresses};
use crate::error::{Error, Result};
use crate::resp::{ErrorLine, Reply};
use crate::routing::placement::Key;
use crate::routing::{Cluster, Lookup, Place, Shards, Topology};
use crate::transport::Owner;
use crate::value::Value;

/// What a `RedisShard`, its nodes and its queues have in common, also across `reinit()`.
pub struct Shared {
    pub owner: Owner,
    pub options: RefCell<Options>,
    pub last_error: RefCell<Option<String>>,
}

impl Shared {
    pub fn new(options: Options) -> Rc<Self> {
        let owner = Owner::new(options.persistent);
        Rc::new(Self { owner, options: RefCell::new(options), last_error: RefCell::default() })
    }
}

pub struct Client {
    pub topology: Topology,
    pub shared: Rc<Shared>,
}

impl Client {
    pub fn for_shards(list: &Value<'_>, shared: Rc<Shared>) -> Result<Self> {
        let options = shared.options.borrow();
        let addresses = parse_addresses(list, &options.defaults, "shard")?;
        options.defaults.warn_of_unused_tls(addresses.iter().chain(&options.previous));
        let shards = Shards::new(addresses, &options)?;
        drop(options);
        Ok(Self { topology: Topology::Shards(shards), shared })
    }

    pub fn for_cluster(seeds: &Value<'_>, shared: Rc<Shared>) -> Result<Self> {
        let options = shared.options.borrow();
        let seeds = parse_addresses(seeds, &options.defaults, "seed")?;
        options.defaults.warn_of_unused_tls(&seeds);
        let cluster = Cluster::new(&seeds, &options)?;
        drop(options);
        Ok(Self { topology: Topology::Cluster(cluster), shared })
    }

    /// The borrow must end before any PHP code runs.
    pub fn options(&self) -> std::cell::Ref<'_, Options> {
        self.shared.options.borrow()
    }

    /// The deadline of a call that starts now.
    pub fn deadline(&self) -> Instant {
        Instant::now() + self.options().read_timeout
    }

    pub fn lookup(&self, deadline: Instant) -> Lookup<'_> {
        Lookup { owner: &self.shared.owner, connect_timeout: self.options().connect_timeout, deadline }
    }

    pub fn name_key(&self, name: &[u8]) -> NamedKey {
        let prefix = &self.options().prefix;
        NamedKey { full: [prefix, name].concat(), prefix_len: prefix.len() }
    }

    /// An error reply as an exception.
    pub fn server_error(&self, place: Place, line: ErrorLine<'_>) -> Error {
        Error::from_reply(self.topology.name(place), line)
    }

    /// For the extension's own commands, where any error reply ends the operation.
    pub fn checked<'a>(&self, place: Place, result: Result<Reply<'a>>) -> Result<Reply<'a>> {
        let reply = result?;
        reply.error().map_or(Ok(reply), |line| Err(self.server_error(place, line)))
    }
}

/// A name with the prefix before it.
pub struct NamedKey {
    pub full: Vec<u8>,
    prefix_len: usize,
}

impl NamedKey {
    pub fn key(&self) -> Key<'_> {
        Key { full: &self.full, prefix_len: self.prefix_len }
    }
}
