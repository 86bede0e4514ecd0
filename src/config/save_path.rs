//! Parses `session.save_path` in phpredis's syntax: a list of entries, each an address with a query string, as in
//! `tcp://host:6379?weight=2, /run/redis.sock`.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::address::{parse_address, parse_client_name, parse_each_address};
use super::address_text::{parse_db, redacted};
use super::{Address, Defaults, Host, OptionMap, Options, Timeouts, TlsOptions};
use crate::error::{Error, Result, quoted};
use crate::login::Credentials;
use crate::value::{Pair, Value};

const PREFIX: &[u8] = b"PHPREDIS_SESSION:";
const CLUSTER_PREFIX: &[u8] = b"PHPREDIS_CLUSTER_SESSION:";
const LONGEST_SAVE_PATH: usize = 1 << 16;
pub const ENCODING_HINT: &str = "in a password, write a comma, a space and & as %2C, %20 and %26";

/// The text of one entry.
#[derive(Clone, Copy)]
pub enum SavePathEntry<'a> {
    Address(&'a str),
    /// A query string with seeds.
    Cluster(&'a str),
}

/// Parses an entry the way another session handler would. Returns `None` to leave the entry to this module.
pub type EntryReader = fn(SavePathEntry<'_>) -> Result<Option<SessionHost>>;

/// The servers of one entry.
pub enum SessionServers {
    One(Address),
    /// One server, whose URL has a login that phpredis would not send. It is sent if the server demands a login.
    LoginIfNeeded {
        without: Address,
        with: Address,
    },
    /// The seeds of a Cluster.
    Cluster(Vec<Address>),
}

impl SessionServers {
    pub fn default_prefix(&self) -> &'static [u8] {
        if matches!(self, Self::Cluster(_)) { CLUSTER_PREFIX } else { PREFIX }
    }
}

/// One parsed entry of the save path.
pub struct SessionHost {
    pub servers: SessionServers,
    pub weight: u32,
    pub prefix: Vec<u8>,
    pub options: Options,
    /// The timeouts that the entry itself sets. `options` has them too, or their defaults.
    pub timeouts: Timeouts,
}

pub fn may_hold_password(save_path: &str) -> bool {
    let save_path = save_path.to_ascii_lowercase();
    ["auth", "pass", "pwd", "@"].iter().any(|marker| save_path.contains(marker))
}

/// Parses a save path. A `first_reader` is tried first on each entry. If one is given, unknown parameters are ignored
/// in every entry.
pub fn parse_save_path(save_path: &str, first_reader: Option<EntryReader>) -> Result<Vec<SessionHost>> {
    if save_path.len() > LONGEST_SAVE_PATH {
        return Err(Error::value(format!("session.save_path is longer than {LONGEST_SAVE_PATH} bytes")));
    }
    let is_cluster = is_only_parameters(save_path) && (save_path.contains("seed[") || save_path.contains("seed%5B"));
    let is_separator = |letter: char| !is_cluster && (letter == ',' || letter.is_ascii_whitespace());
    let entries = save_path.trim_ascii().split(is_separator).filter(|entry| !entry.is_empty());
    let parser = SavePathParser { first_reader, is_cluster, has_password: may_hold_password(save_path) };
    let hosts =
        (1..).zip(entries).map(|(number, entry)| parser.parse_entry(number, entry)).collect::<Result<Vec<_>>>()?;
    if hosts.is_empty() {
        return Err(Error::value("session.save_path is empty: give a server, as in tcp://127.0.0.1:6379"));
    }
    Ok(hosts)
}

/// Whether `text` is a query string with no address, as for a Cluster or Sentinel. An entry with an address has a `/`
/// or a `?` before its first `=`.
pub fn is_only_parameters(text: &str) -> bool {
    text.split_once('=').is_some_and(|(start, _)| !start.contains(['/', '?']))
}

/// Whether `location` is clearly an address, and not the tail of a password that contained a separator.
fn is_clearly_address(location: &str) -> bool {
    const STARTS: [&str; 11] = [
        "/",
        "unix:",
        "file:/",
        "tlsv1.",
        "tcp://",
        "tls://",
        "ssl://",
        "redis://",
        "rediss://",
        "valkey://",
        "valkeys://",
    ];
    let is_host_and_port = |(host, port): (&str, &str)| port.parse().is_ok_and(|port| Host::new(host, port).is_ok());
    STARTS.iter().any(|start| location.to_ascii_lowercase().starts_with(start))
        || location.rsplit_once(':').is_some_and(is_host_and_port)
}

struct SavePathParser {
    first_reader: Option<EntryReader>,
    is_cluster: bool,
    /// Whether the save path may hold a password. A separator inside the password turns its tail into a false entry or
    /// parameter, so error messages must not quote either.
    has_password: bool,
}

impl SavePathParser {
    fn parse_entry(&self, number: usize, entry: &str) -> Result<SessionHost> {
        let (location, query) =
            if is_only_parameters(entry) { ("", entry) } else { entry.split_once('?').unwrap_or((entry, "")) };
        let subject = format!("session.save_path, entry {number}");
        if self.has_password && number > 1 && !location.is_empty() && !is_clearly_address(location) {
            return Err(Error::value(format!("{subject}: write it as tcp://host:port; {ENCODING_HINT}")));
        }
        let text = if self.is_cluster { SavePathEntry::Cluster(entry) } else { SavePathEntry::Address(entry) };
        let host = match self.first_reader.and_then(|read| read(text).transpose()) {
            Some(host) => host,
            None => self.parse_host(location, &parse_query(query)),
        };
        host.map_err(|error| match location {
            "" => error.about(subject),
            _ => error.about(format_args!("{subject} ({})", quoted(redacted(location).as_bytes()))),
        })
    }

    fn parse_host(&self, location: &str, parameters: &Value<'_>) -> Result<SessionHost> {
        OptionMap::read_known(parameters, |given| {
            let host = read_host(location, given)?;
            if self.first_reader.is_none() {
                let nameless = || Error::value(format!("a parameter is unknown; {ENCODING_HINT}"));
                given.refuse_unknown().map_err(|error| if self.has_password { nameless() } else { error })?;
            }
            Ok(host)
        })
    }
}

fn read_host(location: &str, given: &mut OptionMap<'_>) -> Result<SessionHost> {
    // These phpredis parameters are accepted and ignored. The pool has no use for the first two, and a session is
    // always read from its primary.
    for name in ["persistent_id", "retry_interval", "failover"] {
        given.get(name, Ok)?;
    }
    let mut options = Options::parse(&Value::Null)?;
    // In phpredis, a timeout of 0 or less means no limit. Here it selects the default limit.
    let time_limit = |value: &Value<'_>| match value.float() {
        Some(..=0.0) => Ok(None),
        _ => value.positive_seconds().map(Some),
    };
    let timeouts = Timeouts {
        connect: given.get("timeout", time_limit)?.flatten(),
        read: given.get("read_timeout", time_limit)?.flatten(),
    };
    options.connect_timeout = timeouts.connect_or_default();
    options.read_timeout = timeouts.read_or_default();
    options.persistent = given.get("persistent", Value::switch)?.filter(|&is_on| is_on);
    let tls = given.get("stream", TlsOptions::from_stream_context)?.map(Arc::new);
    let client_name = given.get("client_name", parse_client_name)?.flatten();
    let auth_refresh = given.get("auth_refresh", Value::positive_seconds)?;
    let credentials = given.get("auth", |auth| Credentials::parse(auth, auth_refresh))?.flatten();
    let servers = read_servers(location, given, &Defaults { credentials, auth_refresh, tls, client_name })?;
    Ok(SessionHost {
        weight: given.get("weight", |weight| weight.int_between(1, i32::MAX.into()))?.unwrap_or(1) as u32,
        prefix: given.get("prefix", Value::binary)?.unwrap_or_else(|| servers.default_prefix().to_vec()),
        servers,
        options,
        timeouts,
    })
}

/// Reads the servers of an entry: the seeds of a Cluster, a Sentinel service, or the address in `location`.
fn read_servers(location: &str, given: &mut OptionMap<'_>, defaults: &Defaults) -> Result<SessionServers> {
    // -1 means that no db is given.
    let parse_database = |db: &Value<'_>| if db.int() == Some(-1) { Ok(None) } else { parse_db(db).map(Some) };
    let db = given.get("database", parse_database)?.flatten();
    let db = db.map_or(Value::Null, |db| Value::Int(db.into()));

    let servers = match (location, given.get("seed", Ok)?, given.get("sentinel", Ok)?) {
        ("", Some(seeds), None) if !db.truthy() => {
            let uses_tls = Value::Bool(defaults.tls.is_some());
            let seed = |host: &Value<'_>| {
                parse_address(&Value::map([("host", host.clone()), ("tls", uses_tls.clone())]), defaults)
            };
            SessionServers::Cluster(parse_each_address(&as_list(seeds), "seed", seed)?)
        }
        ("", Some(_), None) => return Err(Error::value("a Cluster has only database 0")),
        ("", None, Some(sentinels)) => {
            let mut group = vec![("sentinels", as_list(sentinels)), ("db", db)];
            for name in ["service", "sentinel_auth"] {
                if let Some(value) = given.get(name, Ok)? {
                    group.push((name, value.clone()));
                }
            }
            SessionServers::One(parse_address(&Value::map(group), defaults)?)
        }
        (_, None, None) if !location.is_empty() => {
            let server = Value::map([("host", without_url_path(location).into()), ("db", db)]);
            SessionServers::One(parse_address(&server, defaults)?)
        }
        _ => return Err(Error::value("give one of an address, seed[]=… and sentinel[]=…")),
    };
    if let SessionServers::One(address) = &servers {
        defaults.warn_of_unused_tls([address]);
    }
    Ok(servers)
}

fn as_list<'v>(value: &Value<'v>) -> Value<'v> {
    if let Value::Array(_) = value { value.clone() } else { Value::list([value.clone()]) }
}

/// Removes the path from a `tcp`, `tls` or `ssl` URL. phpredis ignores that path, so its sessions are in db 0 even for
/// `tcp://host/2`. Also turns `unix:/path` into `/path`.
fn without_url_path(location: &str) -> &str {
    match location.split_once("://") {
        Some(("tcp" | "tls" | "ssl", rest)) => {
            let host_start = rest.rfind('@').unwrap_or(0);
            let path_length = rest[host_start..].find('/').map_or(0, |path_start| rest.len() - host_start - path_start);
            &location[..location.len() - path_length]
        }
        None => location.strip_prefix("unix:").filter(|path| path.starts_with('/')).unwrap_or(location),
        _ => location,
    }
}

/// Parses `name=value`, `name[]=value` and `name[key]=value` the way PHP parses a query string.
pub fn parse_query(query: &str) -> Value<'static> {
    let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).collect::<Vec<u8>>();
    let mut parameters: Vec<Pair<'static>> = Vec::new();
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let name = decode(name);
        let value = Value::from(decode(value));
        match split_subscript(&name) {
            Some((array_name, key)) => add_array_entry(&mut parameters, array_name.into(), key.into(), value),
            None => parameters.push((name.into(), value)),
        }
    }
    Value::Array(parameters)
}

/// Splits `name[key]` into the name and the key. Returns `None` if `name` has no subscript.
fn split_subscript(name: &[u8]) -> Option<(&[u8], &[u8])> {
    let name = name.strip_suffix(b"]")?;
    let bracket = memchr::memchr(b'[', name)?;
    Some((&name[..bracket], &name[bracket + 1..]))
}

/// Adds an entry to the array parameter `name`, and replaces that parameter if it is not an array. An empty `key`
/// stands for the next index.
fn add_array_entry(parameters: &mut Vec<Pair<'static>>, name: Value<'_>, key: Value<'_>, value: Value<'static>) {
    let existing = parameters.iter().rposition(|(known, _)| *known == name);
    let mut entries = match existing.map(|position| parameters.remove(position)) {
        Some((_, Value::Array(entries))) => entries,
        _ => Vec::new(),
    };
    let key = if key.bytes().is_empty() { entries.len().into() } else { key.int().map_or(key, Value::Int) };
    entries.push((key.into_owned(), value));
    parameters.push((name.into_owned(), Value::Array(entries)));
}
