//! The one parser of addresses, for every class.

use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Duration;

use redis::{ConnectionAddr, IntoConnectionInfo};

use super::{Credentials, Host, Server, TlsOptions, each_option};
use crate::error::{Error, Result, quoted};
use crate::value::Value;

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
const MOST_ADDRESSES: usize = 4096;
const LONGEST_ADDRESS: usize = 4096;
const LONGEST_SOCKET_PATH: usize = 107;

/// What an address takes from the object's options where it says nothing itself.
#[derive(Clone, Default)]
pub struct Defaults {
    pub credentials: Option<Credentials>,
    pub tls: Option<Arc<TlsOptions>>,
}

#[derive(PartialEq, Eq)]
pub struct Sentinel {
    pub sentinels: Vec<Arc<Server>>,
    pub service: String,
    pub credentials: Option<Credentials>,
    pub tls: Option<Arc<TlsOptions>>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Source {
    Fixed(Arc<Server>),
    Sentinel(Arc<Sentinel>),
}

#[derive(Clone)]
pub struct Address {
    pub source: Source,
    pub db: u32,
    pub weight: u32,
    pub connect_timeout: Option<Duration>,
    /// For messages and `info()`: a plain address as it was given, else `host:port[:db]`.
    pub name: String,
}

impl Address {
    /// The server alone, without login or db.
    pub fn location(&self) -> String {
        match &self.source {
            Source::Fixed(server) => server.host.to_string(),
            Source::Sentinel(sentinel) => sentinel.service.clone(),
        }
    }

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

    pub fn is_same_database(&self, other: &Self) -> bool {
        self.db == other.db && self.is_same_server(other)
    }
}

/// `noun` is what messages call an entry, such as "shard".
pub fn parse_addresses(list: &Value<'_>, defaults: &Defaults, noun: &str) -> Result<Vec<Address>> {
    parse_list(list, defaults, noun, REDIS_PORT)
}

fn parse_list(list: &Value<'_>, defaults: &Defaults, noun: &str, default_port: u16) -> Result<Vec<Address>> {
    match list.entries().len() {
        0 => return Err(Error::value(format!("the {noun} list is empty: give an array of at least one address"))),
        1..=MOST_ADDRESSES => {}
        _ => return Err(Error::value(format!("the {noun} list has more than {MOST_ADDRESSES} entries"))),
    }
    if ["host", "sentinels"].iter().any(|field| list.get(field).is_some()) {
        return Err(Error::value(format!("the {noun} list is a single address: wrap it in another array")));
    }
    let parse = |(position, entry): (usize, &Value<'_>)| {
        Draft::parse(entry).and_then(|draft| draft.finish(defaults, default_port)).map_err(|error| {
            match entry.get("host").or(entry.items().next()).unwrap_or(entry).trimmed() {
                Ok(text) if entry.get("host").is_some() || !is_map(entry) => {
                    error.about(format_args!("{noun} {position} ({})", quoted(redacted(text).as_bytes())))
                }
                _ => error.about(format_args!("{noun} {position}")),
            }
        })
    };
    list.items().enumerate().map(parse).collect()
}

fn is_map(entry: &Value<'_>) -> bool {
    entry.entries().iter().any(|(key, _)| !matches!(key, Value::Int(_)))
}

/// An address that did not parse, less every part where a password could stand.
fn redacted(text: &str) -> String {
    let (scheme, rest) = match text.split_once("://") {
        Some((scheme, rest)) if scheme.bytes().all(|byte| byte.is_ascii_alphabetic()) => (format!("{scheme}://"), rest),
        _ => (String::new(), text),
    };
    let (login, rest) = match rest.rsplit_once('@') {
        Some((login, _)) if login.contains(['?', ',']) => return format!("{scheme}***"),
        Some((_, rest)) => ("***@", rest),
        None => ("", rest),
    };
    let rest = rest.split(['?', '#', ',', ';', ' ']).next().unwrap_or_default();
    // In a URL without "@", what follows the first colon may be a password whose host was forgotten.
    let shown = if scheme.is_empty() || !login.is_empty() { 2 } else { 1 };
    let fields = rest.split(':').enumerate().map(|(position, field)| {
        let is_number = field.len() <= 5 && field.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        if position < shown || is_number { field } else { "***" }
    });
    format!("{scheme}{login}{}", fields.collect::<Vec<_>>().join(":"))
}

#[derive(Default)]
struct Draft<'a> {
    host: String,
    port: Option<u16>,
    db: u32,
    weight: Option<u32>,
    connect_timeout: Option<Duration>,
    credentials: Option<Credentials>,
    encrypted: bool,
    tls: Option<Arc<TlsOptions>>,
    as_given: Option<&'a str>,
    sentinels: Option<&'a Value<'a>>,
    sentinel_credentials: Option<Credentials>,
    service: &'a str,
}

impl<'a> Draft<'a> {
    fn parse(entry: &'a Value<'a>) -> Result<Self> {
        match entry {
            Value::Text(_) => Self::from_text(entry.trimmed()?),
            Value::Array(_) if is_map(entry) => Self::from_map(entry),
            Value::Array(_) => Self::from_tuple(entry),
            _ => Err(Error::value("an address must be a string or an array")),
        }
    }

    fn from_text(text: &'a str) -> Result<Self> {
        if text.len() > LONGEST_ADDRESS {
            return Err(Error::value(format!("the address is longer than {LONGEST_ADDRESS} bytes")));
        }
        if let Some((scheme, rest)) = text.split_once("://") {
            return Self::from_url(&scheme.to_ascii_lowercase(), rest);
        }
        if text.starts_with('/') || (text.contains("::") && text.parse::<Ipv6Addr>().is_ok()) {
            return Ok(Self { host: text.to_owned(), as_given: Some(text), ..Self::default() });
        }
        if text.contains('@') {
            return Err(Error::value("a login needs the URL form, redis://user:password@host:port"));
        }
        let host_end = if text.starts_with('[') { text.find(']').map(|end| end + 1) } else { text.find(':') };
        let (host, rest) = text.split_at(host_end.unwrap_or(text.len()));
        let mut draft = Self { host: host.to_owned(), as_given: Some(text), ..Self::default() };
        let mut fields = rest.split(':').map(Value::from);
        let (after_host, port, db) = (fields.next(), fields.next(), fields.next());
        if after_host.is_some_and(|field| !field.bytes().is_empty()) || fields.next().is_some() {
            return Err(Error::value("expected host[:port[:db]], with an IPv6 host in brackets"));
        }
        if let Some(port) = port {
            draft.set_port(&port).map_err(|error| error.about("the port"))?;
        }
        if let Some(db) = db {
            draft.db = parse_db(&db).map_err(|error| error.about("the db"))?;
        }
        Ok(draft)
    }

    fn from_url(scheme: &str, rest: &str) -> Result<Self> {
        let (known_scheme, encrypted) = match scheme {
            "redis" | "tcp" => ("redis", false),
            "rediss" | "tls" | "ssl" => ("redis", true),
            "unix" => ("unix", false),
            _ => return Err(Error::value("the scheme must be redis, rediss, tcp, tls or unix")),
        };
        if rest.parse::<Ipv6Addr>().is_ok() {
            return Ok(Self { host: rest.to_owned(), encrypted, ..Self::default() });
        }
        let url = redis::parse_redis_url(&format!("{known_scheme}://{rest}"))
            .filter(|url| url.fragment().is_none())
            .ok_or_else(|| Error::value("not a valid URL: check its host and port, and percent-encode its password"))?;
        // The crate passes over parameters that it does not know, which would silently mean db 0.
        let parameters: &[&str] = if known_scheme == "unix" { &["db", "user", "pass"] } else { &[] };
        if url.query_pairs().any(|(name, _)| !parameters.contains(&&*name)) {
            return Err(Error::value(
                "unknown URL parameter: write redis://user:password@host:port/db or unix:///path?db=2",
            ));
        }
        let port = url.port();
        let info = url.into_connection_info().map_err(|cause| Error::value(cause.to_string()))?;
        let login = info.redis_settings();
        let part = |text: Option<&str>| text.unwrap_or_default().as_bytes().to_vec();
        let mut draft = Self {
            host: match info.addr() {
                ConnectionAddr::Tcp(host, _) => host.clone(),
                path => path.to_string(),
            },
            db: parse_db(&Value::Int(login.db())).map_err(|error| error.about("the db"))?,
            credentials: Credentials::new(part(login.username()), part(login.password())),
            encrypted,
            ..Self::default()
        };
        if let Some(port) = port {
            draft.set_port(&Value::Int(port.into())).map_err(|error| error.about("the port"))?;
        }
        Ok(draft)
    }

    fn from_tuple(tuple: &'a Value<'a>) -> Result<Self> {
        let mut fields = tuple.items();
        let (Some(host), port, timeout, None) = (fields.next(), fields.next(), fields.next(), fields.next()) else {
            return Err(Error::value("expected [host, port, connect timeout]"));
        };
        let mut draft = Self::from_host(host)?;
        if let Some(port) = port.filter(|port| !port.is_null()) {
            draft.set_port(port).map_err(|error| error.about("the port"))?;
        }
        if let Some(timeout) = timeout.filter(|timeout| !timeout.is_null()) {
            draft.set_timeout(timeout).map_err(|error| error.about("the connect timeout"))?;
        }
        Ok(draft)
    }

    fn from_host(host: &'a Value<'a>) -> Result<Self> {
        let text = host.trimmed().map_err(|error| error.about("the host"))?;
        Ok(Self { as_given: None, ..Self::from_text(text)? })
    }

    fn from_map(map: &'a Value<'a>) -> Result<Self> {
        let mut draft = match (map.get("host"), map.get("sentinels")) {
            (Some(host), None) => Self::from_host(host)?,
            (None, sentinels @ Some(_)) => Self { sentinels, ..Self::default() },
            _ => return Err(Error::value("give either host or sentinels")),
        };
        let by_sentinel = draft.sentinels.is_some();
        each_option(map, |name, value| {
            match name {
                "host" | "sentinels" => {}
                "port" if !by_sentinel => draft.set_port(value)?,
                "db" => draft.db = parse_db(value)?,
                "auth" => draft.credentials = Credentials::parse(value)?.or(draft.credentials.take()),
                "weight" => draft.weight = Some(value.int_between(1, 1_000_000)? as u32),
                "connect_timeout" | "timeout" => draft.set_timeout(value)?,
                "tls" if matches!(value, Value::Array(_)) => {
                    (draft.encrypted, draft.tls) = (true, Some(Arc::new(TlsOptions::parse(value)?)));
                }
                "tls" => draft.encrypted |= value.switch()?,
                "service" if by_sentinel => draft.service = value.trimmed()?,
                "sentinel_auth" if by_sentinel => draft.sentinel_credentials = Credentials::parse(value)?,
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        Ok(draft)
    }

    fn set_port(&mut self, port: &Value<'_>) -> Result<()> {
        // phpredis users pass 0 or -1 beside a socket path.
        if !self.host.starts_with('/') {
            self.port = Some(port.int_between(1, 65535)? as u16);
        }
        Ok(())
    }

    /// As in phpredis, 0 asks for the default.
    fn set_timeout(&mut self, timeout: &Value<'_>) -> Result<()> {
        self.connect_timeout = Some(timeout.seconds()?).filter(|timeout| !timeout.is_zero());
        Ok(())
    }

    fn finish(self, defaults: &Defaults, default_port: u16) -> Result<Address> {
        let credentials = self.credentials.or_else(|| defaults.credentials.clone());
        let tls_options = || self.tls.clone().or_else(|| defaults.tls.clone());
        let tls = self.encrypted.then(|| tls_options().unwrap_or_default());
        let source = match self.sentinels {
            None => Source::Fixed(Server::new(
                parse_host(self.host, self.port.unwrap_or(default_port))?,
                credentials,
                tls,
                false,
            )),
            Some(_) if self.service.is_empty() => return Err(Error::value("sentinels need the name of a service")),
            Some(list) => {
                let defaults = Defaults { credentials: self.sentinel_credentials, tls: tls_options() };
                let sentinels = parse_list(list, &defaults, "sentinel", SENTINEL_PORT)?
                    .into_iter()
                    .map(|sentinel| match sentinel.source {
                        Source::Fixed(server) => Ok(server),
                        Source::Sentinel(_) => Err(Error::value("a sentinel must be a plain address")),
                    })
                    .collect::<Result<Vec<_>>>()?;
                // Sentinels that speak TLS announce their primary's TLS port.
                let tls = tls.or_else(|| sentinels.iter().find_map(|sentinel| sentinel.tls.clone()));
                Source::Sentinel(Arc::new(Sentinel { sentinels, service: self.service.to_owned(), credentials, tls }))
            }
        };
        let mut address = Address {
            source,
            db: self.db,
            weight: self.weight.unwrap_or(1),
            connect_timeout: self.connect_timeout,
            name: String::new(),
        };
        address.name = match (self.as_given, self.db) {
            (Some(text), _) => text.to_owned(),
            (None, 0) => address.location(),
            (None, db) => format!("{}:{db}", address.location()),
        };
        Ok(address)
    }
}

fn parse_db(value: &Value<'_>) -> Result<u32> {
    Ok(value.int_between(0, i32::MAX.into())? as u32)
}

fn parse_host(host: String, port: u16) -> Result<Host> {
    if host.starts_with('/') {
        if host.contains('?') {
            return Err(Error::value("a socket path with parameters needs the URL form, unix:///path?db=2"));
        }
        if host.len() > LONGEST_SOCKET_PATH || host.contains('\0') {
            return Err(Error::value(format!("a socket path has at most {LONGEST_SOCKET_PATH} bytes, and no NUL")));
        }
        return Ok(Host::Unix(host.into()));
    }
    let unbracketed = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(&host);
    if unbracketed.contains(':') && unbracketed.parse::<Ipv6Addr>().is_ok() {
        return Ok(Host::Tcp(unbracketed.to_owned(), port));
    }
    if host.is_empty() {
        return Err(Error::value("the host is empty"));
    }
    if host.len() > 253 || !host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
        return Err(Error::value("the host is not a name or an IP address"));
    }
    Ok(Host::Tcp(host, port))
}
