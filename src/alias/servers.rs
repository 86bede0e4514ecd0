//! An alias's servers, and the executor that reaches them with the login, db and TLS that a program has chosen.

use std::rc::Rc;
use std::sync::Arc;

use super::address_list::AddressList;
use crate::client::{executor_for_addresses, executor_for_seeds};
use crate::config::{Address, Options, Sentinel, Server, Source, TlsOptions, parse_addresses};
use crate::error::{Error, Result};
use crate::exec::{ClientState, Executor};
use crate::login::Credentials;
use crate::routing::{Cluster, Shards};

pub struct AliasServers {
    /// The shards, or a Cluster's seeds.
    addresses: Vec<Address>,
    previous: Vec<Address>,
    is_cluster: bool,
}

/// What a program has chosen for the one server that it takes the alias for. `None` keeps what the alias says.
#[derive(Clone, Default)]
pub struct Overrides {
    pub credentials: Option<Credentials>,
    pub db: Option<u32>,
    /// Applies only to the addresses that have no TLS of their own.
    pub tls: Option<Arc<TlsOptions>>,
}

impl AliasServers {
    /// Parses the addresses, and checks that they fit the options. `db` is the alias's option of that name.
    pub(super) fn parse(list: &AddressList, options: &Options, db: Option<u32>) -> Result<Self> {
        let noun = if list.is_cluster { "seed" } else { "shard" };
        let addresses = parse_addresses(&list.entries, &options.defaults, noun)?;
        options.defaults.warn_of_unused_tls(addresses.iter().chain(&options.previous));
        if list.is_cluster {
            Cluster::seeds_of(&addresses, options)?;
        } else {
            Shards::new(addresses.clone(), options)?;
        }
        let servers = Self { addresses, previous: options.previous.clone(), is_cluster: list.is_cluster };
        match db {
            Some(_) => servers.with(&Overrides { db, ..Overrides::default() }),
            None => Ok(servers),
        }
    }

    pub fn executor(&self, overrides: &Overrides, state: Rc<ClientState>) -> Result<Executor> {
        let Self { addresses, previous, is_cluster } = self.with(overrides)?;
        state.options.borrow_mut().previous = previous;
        if is_cluster { executor_for_seeds(&addresses, state) } else { executor_for_addresses(addresses, state) }
    }

    /// Returns the hosts or Sentinel services, with no login.
    pub fn locations(&self) -> Vec<String> {
        self.addresses.iter().map(Address::location).collect()
    }

    /// Returns the db that all shards have. Returns `None` if they have different dbs.
    fn common_db(&self) -> Option<u32> {
        let mut dbs = self.addresses.iter().chain(&self.previous).map(|address| address.db);
        let first = dbs.next()?;
        dbs.all(|db| db == first).then_some(first)
    }

    fn with(&self, overrides: &Overrides) -> Result<Self> {
        let db = self.db_for(overrides.db)?;
        let changed = |address: &Address| Address { db: db.unwrap_or(address.db), ..overrides.applied_to(address) };
        Ok(Self {
            addresses: self.addresses.iter().map(changed).collect(),
            previous: self.previous.iter().map(changed).collect(),
            is_cluster: self.is_cluster,
        })
    }

    /// Returns the db that all shards get if the program has `chosen` one. Returns `None` if each keeps its own.
    fn db_for(&self, chosen: Option<u32>) -> Result<Option<u32>> {
        match chosen {
            Some(db @ 1..) if self.is_cluster => {
                Err(Error::refused(format!("db {db} cannot be selected: the alias is a Cluster, which has only db 0")))
            }
            // One db for all would turn two dbs of one server into one shard.
            Some(db @ 1..) if self.common_db().is_none() => {
                Err(Error::refused(format!("db {db} cannot be selected: the alias's shards have different dbs")))
            }
            _ => Ok(chosen.filter(|_| self.common_db().is_some())),
        }
    }
}

impl Overrides {
    /// Returns the address with this login and TLS.
    fn applied_to(&self, address: &Address) -> Address {
        if self.credentials.is_none() && self.tls.is_none() {
            return address.clone();
        }
        let credentials = |own: &Option<Credentials>| self.credentials.clone().or_else(|| own.clone());
        let tls = |own: &Option<Arc<TlsOptions>>| own.clone().or_else(|| self.tls.clone());
        let server = |own: &Arc<Server>| {
            Arc::new(Server { tls: tls(&own.tls), ..own.with_credentials(credentials(&own.credentials)) })
        };
        let source = match &address.source {
            Source::Fixed(own) => Source::Fixed(server(own)),
            Source::Sentinel(group) => Source::Sentinel(Arc::new(Sentinel {
                credentials: credentials(&group.credentials),
                tls: tls(&group.tls),
                ..Sentinel::clone(group)
            })),
        };
        Address { source, replicas: address.replicas.iter().map(server).collect(), ..address.clone() }
    }
}
