//! Parses lists of addresses. An address is a string, a tuple or a map, and every class accepts the same forms.

use std::sync::{Arc, Once};
use std::time::Duration;

use super::address_text::{AddressText, parse_db, redacted};
use super::{AnyPassword, Host, OptionMap, Role, Server, TlsOptions};
use crate::error::{Error, Result, quoted};
use crate::login::{Credentials, user_of};
use crate::runtime;
use crate::value::Value;

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
pub const MAX_ADDRESSES: usize = 4096;

/// The object's options that apply to every address, unless the address has its own value.
#[derive(Clone, Default)]
pub struct Defaults {
    pub credentials: Option<Credentials>,
    pub auth_refresh: Option<Duration>,
    pub tls: Option<Arc<TlsOptions>>,
    pub client_name: Option<Arc<str>>,
}

impl Defaults {
    /// Reads the options. Each one that is not given keeps its value in `self`.
    pub(super) fn overridden_by(&self, given: &mut OptionMap<'_>) -> Result<Self> {
        let auth_refresh = given.get("auth_refresh", Value::positive_seconds)?.or(self.auth_refresh);
        let credentials = given.get("auth", |auth| Credentials::parse(auth, auth_refresh))?.flatten();
        let tls = given.get("tls", TlsOptions::parse)?.map(Arc::new);
        let client_name = given.get("client_name", parse_client_name)?.flatten();
        Ok(Self {
            credentials: credentials.or_else(|| self.credentials.clone()),
            auth_refresh,
            tls: tls.or_else(|| self.tls.clone()),
            client_name: client_name.or_else(|| self.client_name.clone()),
        })
    }

    /// Warns, once in a process, if the option `tls` is set but none of `addresses` uses TLS.
    pub fn warn_of_unused_tls<'a>(&self, addresses: impl IntoIterator<Item = &'a Address>) {
        static ONCE: Once = Once::new();
        if self.tls.is_some() && !addresses.into_iter().any(Address::uses_tls) {
            runtime::warn_once(&ONCE, || {
                "the option tls is set, but no address uses TLS, so everything is sent in plain text, passwords too; \
                 write the addresses as rediss://host:port or tls://host:port"
                    .to_owned()
            });
        }
    }
}

/// Returns `None` for an empty name, and for false, which `getenv()` returns for a variable that is not set.
pub fn parse_client_name(value: &Value<'_>) -> Result<Option<Arc<str>>> {
    const LONGEST: usize = 256;
    let name = if matches!(value, Value::Bool(false)) { "" } else { value.trimmed()? };
    match name {
        "" => Ok(None),
        name if name.len() <= LONGEST && name.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Some(name.into())),
        _ => Err(Error::value(format!("must be at most {LONGEST} ASCII characters with no spaces, as Redis demands"))),
    }
}

/// A service whose primary is found by asking sentinels. The login, the TLS options and the client name are for the
/// service's own servers. Each sentinel has its settings in its `Server`.
#[derive(Clone, PartialEq, Eq)]
pub struct Sentinel {
    pub sentinels: Vec<Arc<Server>>,
    pub service: String,
    pub credentials: Option<Credentials>,
    pub tls: Option<Arc<TlsOptions>>,
    pub client_name: Option<Arc<str>>,
}

impl PartialEq for AnyPassword<Sentinel> {
    fn eq(&self, other: &Self) -> bool {
        if Arc::ptr_eq(&self.0, &other.0) {
            return true;
        }
        let Sentinel { sentinels, service, credentials, tls, client_name } = &*self.0;
        let other = &other.0;
        (service, tls, client_name) == (&other.service, &other.tls, &other.client_name)
            && user_of(credentials) == user_of(&other.credentials)
            && sentinels.len() == other.sentinels.len()
            && sentinels.iter().zip(&other.sentinels).all(|(ours, theirs)| ours.is_same_but_for_password(theirs))
    }
}

/// How the server of an address is found.
#[derive(Clone, PartialEq, Eq)]
pub enum Source {
    Fixed(Arc<Server>),
    Sentinel(Arc<Sentinel>),
}

/// One entry of an address list: a shard, a Cluster's seed or a lock server.
#[derive(Clone)]
pub struct Address {
    pub source: Source,
    /// The option `replicas`: the reader endpoints of a fixed server.
    pub replicas: Vec<Arc<Server>>,
    pub db: u32,
    pub weight: u32,
    pub connect_timeout: Option<Duration>,
    /// The name in messages and in `info()`. A string that is not a URL is kept as it was given. Any other address is
    /// named by its `location`, followed by `:db` unless the db is 0.
    pub display_name: String,
    /// The option `name`, which identifies the shard on a hash ring.
    pub ring_name: Option<String>,
}

impl Address {
    /// Returns the address of db 0 on `server`.
    pub fn fixed(server: Server) -> Self {
        let display_name = server.host.to_string();
        let source = Source::Fixed(Arc::new(server));
        Self { source, replicas: Vec::new(), db: 0, weight: 1, connect_timeout: None, display_name, ring_name: None }
    }

    /// Returns the host and port, the socket path or the Sentinel service, without the login or the db.
    pub fn location(&self) -> String {
        match &self.source {
            Source::Fixed(server) => server.host.to_string(),
            Source::Sentinel(sentinel) => sentinel.service.clone(),
        }
    }

    /// Whether both addresses have the same host, or the same service and at least one sentinel in common.
    pub fn is_same_server(&self, other: &Self) -> bool {
        match (&self.source, &other.source) {
            (Source::Fixed(ours), Source::Fixed(theirs)) => ours.host == theirs.host,
            (Source::Sentinel(ours), Source::Sentinel(theirs)) => {
                ours.service == theirs.service
                    && ours.sentinels.iter().any(|one| theirs.sentinels.iter().any(|other| one.host == other.host))
            }
            _ => false,
        }
    }

    fn uses_tls(&self) -> bool {
        match &self.source {
            Source::Fixed(server) => server.tls.is_some(),
            Source::Sentinel(sentinel) => sentinel.tls.is_some(),
        }
    }
}

/// Parses a list of addresses. `noun` is what error messages call an entry, such as "shard".
pub fn parse_addresses(list: &Value<'_>, defaults: &Defaults, noun: &str) -> Result<Vec<Address>> {
    parse_each_address(list, noun, |entry| parse_address(entry, defaults))
}

pub(super) fn parse_address(entry: &Value<'_>, defaults: &Defaults) -> Result<Address> {
    AddressEntry::parse(entry, defaults)?.into_address(defaults, REDIS_PORT)
}

/// Validates the list itself, and calls `parse` on each entry. An error names the entry that failed.
pub(super) fn parse_each_address<T>(
    list: &Value<'_>,
    noun: &str,
    parse: impl Fn(&Value<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    match list.entries().len() {
        0 => return Err(Error::value(format!("the {noun} list is empty: give an array of at least one address"))),
        1..=MAX_ADDRESSES => {}
        _ => return Err(Error::value(format!("the {noun} list has more than {MAX_ADDRESSES} entries"))),
    }
    if ["host", "sentinels"].iter().any(|field| list.get(field).is_some()) {
        return Err(Error::value(format!("the {noun} list is a single address: wrap it in another array")));
    }
    let mut parsed = Vec::new();
    for (position, entry) in list.items().enumerate() {
        parsed.push(parse(entry).map_err(|error| error.about(describe_entry(noun, position, entry)))?);
    }
    Ok(parsed)
}

/// Names an entry in an error message: by its position, and by its redacted host if it has one.
fn describe_entry(noun: &str, position: usize, entry: &Value<'_>) -> String {
    let host = if is_map(entry) { entry.get("host") } else { entry.items().next().or(Some(entry)) };
    match host.map(Value::trimmed) {
        Some(Ok(text)) => format!("{noun} {position} ({})", quoted(redacted(text).as_bytes())),
        _ => format!("{noun} {position}"),
    }
}

fn is_map(entry: &Value<'_>) -> bool {
    entry.entries().iter().any(|(key, _)| !matches!(key, Value::Int(_)))
}

/// A parsed entry of an address list, before the object's defaults are applied.
#[derive(Default)]
struct AddressEntry<'a> {
    text: AddressText,
    /// The original text, if the entry is a string that is safe to show.
    as_given: Option<&'a str>,
    weight: Option<u32>,
    ring_name: Option<&'a str>,
    connect_timeout: Option<Duration>,
    tls: Option<Arc<TlsOptions>>,
    replicas: Option<&'a Value<'a>>,
    sentinels: Option<&'a Value<'a>>,
    sentinel_credentials: Option<Credentials>,
    service: &'a str,
}

impl<'a> AddressEntry<'a> {
    fn parse(entry: &'a Value<'a>, defaults: &Defaults) -> Result<Self> {
        match entry {
            Value::Text(_) => {
                let text = entry.trimmed()?;
                // A URL may hold a password.
                let as_given = Some(text).filter(|text| !text.contains("://"));
                Ok(Self { text: AddressText::parse(text)?, as_given, ..Self::default() })
            }
            Value::Array(_) if is_map(entry) => Self::from_map(entry, defaults),
            Value::Array(_) => Self::from_tuple(entry),
            _ => Err(Error::value("an address must be a string or an array")),
        }
    }

    fn from_host(host: &Value<'_>) -> Result<Self> {
        let text = host.trimmed().map_err(|error| error.about("the host"))?;
        Ok(Self { text: AddressText::parse(text)?, ..Self::default() })
    }

    fn from_tuple(tuple: &'a Value<'a>) -> Result<Self> {
        let mut fields = tuple.items();
        let (Some(host), port, timeout, None) = (fields.next(), fields.next(), fields.next(), fields.next()) else {
            return Err(Error::value(
                "expected [host, port, connect timeout]; for a password, write \
                 ['host' => $host, 'port' => $port, 'auth' => $password] or redis://:password@host:port",
            ));
        };
        let mut draft = Self::from_host(host)?;
        if let Some(port) = port.filter(|port| !port.is_null()) {
            draft.text.set_port(port).map_err(|error| error.about("the port"))?;
        }
        if let Some(timeout) = timeout.filter(|timeout| !timeout.is_null()) {
            draft.connect_timeout = Some(timeout.seconds().map_err(|error| error.about("the connect timeout"))?);
        }
        Ok(draft)
    }

    fn from_map(map: &'a Value<'a>, defaults: &Defaults) -> Result<Self> {
        let mut draft = match (map.get("host"), map.get("sentinels"), map.get("cluster")) {
            (Some(host), None, _) => Self::from_host(host)?,
            (None, sentinels @ Some(_), _) => Self { sentinels, ..Self::default() },
            (None, None, Some(_)) => return Err(Error::value("a Cluster is no shard: use RedisShard::cluster()")),
            _ => return Err(Error::value("give either host or sentinels")),
        };
        OptionMap::read(map, |given| draft.read(given, defaults))?;
        Ok(draft)
    }

    fn read(&mut self, given: &mut OptionMap<'a>, defaults: &Defaults) -> Result<()> {
        let parse_login = |auth| Credentials::parse(auth, defaults.auth_refresh);
        // `from_map` has already read the host. This call only marks the option as known.
        given.get("host", Ok)?;
        if given.get("sentinels", Ok)?.is_some() {
            self.service = given.get("service", Value::trimmed)?.unwrap_or_default();
            self.sentinel_credentials = given.get("sentinel_auth", parse_login)?.flatten();
        } else {
            given.get("port", |port| self.text.set_port(port))?;
            self.replicas = given.get("replicas", Ok)?;
        }
        self.text.db = given.get("db", parse_db)?.unwrap_or(self.text.db);
        if let Some(credentials) = given.get("auth", parse_login)?.flatten() {
            self.text.credentials = Some(credentials);
        }
        self.weight = given.get("weight", |weight| weight.int_between(1, 1_000_000))?.map(|weight| weight as u32);
        self.ring_name = given.get("name", Value::trimmed)?.filter(|name| !name.is_empty());
        self.connect_timeout = given.get("connect_timeout", Value::seconds)?.or(given.get("timeout", Value::seconds)?);
        let turns_tls_on = given.get("tls", |tls| match tls {
            Value::Array(_) => {
                self.tls = Some(Arc::new(TlsOptions::parse(tls)?));
                Ok(true)
            }
            _ => tls.switch(),
        })?;
        self.text.uses_tls |= turns_tls_on.unwrap_or(false);
        Ok(())
    }

    fn into_address(self, defaults: &Defaults, default_port: u16) -> Result<Address> {
        let credentials = self.text.credentials.clone().or_else(|| defaults.credentials.clone());
        let tls_options = self.tls.clone().or_else(|| defaults.tls.clone());
        let tls = match (self.text.uses_tls, &tls_options) {
            (false, _) => None,
            (true, Some(options)) => Some(Arc::clone(options)),
            (true, None) => Some(Arc::new(TlsOptions::standard()?)),
        };
        let client_name = defaults.client_name.clone();
        let source = match self.sentinels {
            None => {
                let server = Server::new(self.text.to_host(default_port)?, credentials, tls);
                Source::Fixed(Arc::new(server.with_client_name(client_name)))
            }
            Some(_) if self.service.is_empty() => return Err(Error::value("sentinels need the name of a service")),
            Some(list) => {
                let sentinel_defaults = Defaults {
                    credentials: self.sentinel_credentials,
                    auth_refresh: defaults.auth_refresh,
                    tls: tls_options,
                    client_name: None,
                };
                let sentinels = parse_sentinels(list, &sentinel_defaults)?;
                let service = self.service.to_owned();
                // Sentinels that speak TLS announce their primary's TLS port.
                let tls = tls.or_else(|| sentinels.iter().find_map(|sentinel| sentinel.tls.clone()));
                Source::Sentinel(Arc::new(Sentinel { sentinels, service, credentials, tls, client_name }))
            }
        };
        let replicas = match (&source, self.replicas) {
            (Source::Fixed(primary), Some(list)) => parse_replicas(list, primary, self.text.db, defaults)?,
            _ => Vec::new(),
        };
        let mut address = Address {
            source,
            replicas,
            db: self.text.db,
            weight: self.weight.unwrap_or(1),
            // As in phpredis, 0 selects the default.
            connect_timeout: self.connect_timeout.filter(|timeout| !timeout.is_zero()),
            display_name: String::new(),
            ring_name: self.ring_name.map(str::to_owned),
        };
        address.display_name = match (self.as_given, address.db) {
            (Some(text), _) => text.to_owned(),
            (None, 0) => address.location(),
            (None, db) => format!("{}:{db}", address.location()),
        };
        Ok(address)
    }
}

fn parse_sentinels(list: &Value<'_>, defaults: &Defaults) -> Result<Vec<Arc<Server>>> {
    parse_each_address(list, "sentinel", |entry| {
        match AddressEntry::parse(entry, defaults)?.into_address(defaults, SENTINEL_PORT)?.source {
            Source::Fixed(server) => Ok(server),
            Source::Sentinel(_) => Err(Error::value("a sentinel must be a plain address")),
        }
    })
}

/// Parses the option `replicas`, which is a list or one address. A replica has its primary's port, login and TLS
/// settings unless it has its own.
fn parse_replicas(given: &Value<'_>, primary: &Server, db: u32, defaults: &Defaults) -> Result<Vec<Arc<Server>>> {
    let inherited = Defaults {
        credentials: primary.credentials.clone(),
        tls: primary.tls.clone().or_else(|| defaults.tls.clone()),
        ..defaults.clone()
    };
    let default_port = if let Host::Tcp(_, port) = primary.host { port } else { REDIS_PORT };
    let parse = |entry: &Value<'_>| {
        let mut entry = AddressEntry::parse(entry, &inherited)?;
        entry.text.uses_tls |= primary.tls.is_some();
        let is_plain = entry.replicas.is_none();
        let address = entry.into_address(&inherited, default_port)?;
        match address.source {
            _ if address.db != 0 && address.db != db => Err(Error::value("a replica has the db of its primary")),
            Source::Fixed(server) if is_plain => Ok(Arc::new(Arc::unwrap_or_clone(server).in_role(Role::Replica))),
            _ => Err(Error::value("a replica must be a plain address")),
        }
    };
    match given {
        // `getenv()` returns false for a variable that is not set.
        Value::Bool(false) => Ok(Vec::new()),
        Value::Text(_) if given.is_word("") => Ok(Vec::new()),
        Value::Array(entries) if entries.is_empty() => Ok(Vec::new()),
        Value::Array(_) => parse_each_address(given, "replica", parse),
        _ => Ok(vec![parse(given).map_err(|error| error.about("the replica"))?]),
    }
}
