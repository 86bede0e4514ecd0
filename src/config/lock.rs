//! The servers and options of `RedLock`.

use std::time::Duration;

use super::address::{parse_address, parse_each_address};
use super::options::parse_persistent;
use super::{Address, Defaults, OptionMap, Timeouts, parse_addresses};
use crate::error::{Error, Result};
use crate::value::Value;

/// An entry of the server list. Each entry has one vote, even if it is a whole Cluster.
pub enum LockServer {
    Single(Address),
    /// The seeds of a Cluster.
    Cluster(Vec<Address>),
}

impl LockServer {
    fn parse(entry: &Value<'_>, defaults: &Defaults) -> Result<Self> {
        let Some(seeds) = entry.get("cluster") else { return parse_address(entry, defaults).map(Self::Single) };
        let defaults = OptionMap::read(entry, |given| {
            given.get("cluster", Ok)?;
            defaults.overridden_by(given)
        })?;
        let seeds = parse_addresses(seeds, &defaults, "seed")?;
        defaults.warn_of_unused_tls(&seeds);
        Ok(Self::Cluster(seeds))
    }

    fn addresses(&self) -> &[Address] {
        match self {
            Self::Single(address) => std::slice::from_ref(address),
            Self::Cluster(seeds) => seeds,
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.addresses().iter().any(|ours| other.addresses().iter().any(|theirs| ours.is_same_server(theirs)))
    }
}

pub struct LockOptions {
    pub servers: Vec<LockServer>,
    pub retry_delay: Duration,
    pub attempts: i64,
    /// The timeout for one round of requests to all servers.
    pub timeout: Duration,
    /// Whether each lock gets a fencing token.
    pub fencing: bool,
    pub prefix: Vec<u8>,
    pub persistent: Option<bool>,
}

impl LockOptions {
    /// Parses the four arguments of `RedLock`'s constructor.
    pub fn parse(list: &Value<'_>, retry_delay: &Value<'_>, retry_count: &Value<'_>, map: &Value<'_>) -> Result<Self> {
        let number = |value: &Value<'_>, default: i64, name: &str| match value {
            Value::Null => Ok(default),
            _ => value.int_between(0, i32::MAX.into()).map_err(|error| error.about(name)),
        };
        OptionMap::read(map, |given| {
            Ok(Self {
                timeout: given.get("timeout", Value::positive_seconds)?.unwrap_or_else(default_timeout),
                fencing: given.get("fencing", Value::switch)?.unwrap_or(false),
                prefix: given.get("prefix", Value::binary)?.unwrap_or_default(),
                persistent: given.get("persistent", parse_persistent)?.flatten(),
                servers: parse_servers(list, &Defaults::default().overridden_by(given)?)?,
                retry_delay: Duration::from_millis(number(retry_delay, 200, "$retryDelay")? as u64),
                attempts: number(retry_count, 3, "$retryCount")?.max(1),
            })
        })
    }
}

/// Returns the default of the option `timeout`. php.ini can only shorten it, since the wait for a silent server is
/// taken from the time that the lock is valid.
fn default_timeout() -> Duration {
    const LONGEST: Duration = Duration::from_millis(500);
    Timeouts::from_ini().read.map_or(LONGEST, |timeout| timeout.min(LONGEST))
}

fn parse_servers(list: &Value<'_>, defaults: &Defaults) -> Result<Vec<LockServer>> {
    let servers = match parse_each_address(list, "server", |entry| LockServer::parse(entry, defaults)) {
        Ok(servers) => servers,
        Err(_) if list.get("cluster").is_some() => {
            return Err(Error::value("the server list is a single address: wrap it in another array"));
        }
        Err(error) => return Err(error),
    };
    for (position, server) in servers.iter().enumerate() {
        if servers[..position].iter().any(|earlier| earlier.overlaps(server)) {
            let location = server.addresses()[0].location();
            return Err(Error::value(format!("server {position} ({location}) is listed twice")));
        }
    }
    defaults.warn_of_unused_tls(servers.iter().flat_map(LockServer::addresses));
    Ok(servers)
}
