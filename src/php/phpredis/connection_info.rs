//! What an object of phpredis's classes knows of its connection. The object holds no connection: it borrows from the
//! pool.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::alias::AliasInUse;
use super::casts::{leading_integer, to_text};
use super::cluster::SplitCall;
use super::errors::went_away;
use super::stream_context::tls_options;
use crate::alias::verify::verify_any_shard;
use crate::client::verify::{VerifyLevel, verify_shards};
use crate::client::{Client, executor_for_addresses};
use crate::config::{
    Address, ErrorPolicy, Host, Options, Reconnect, Server, SocketRules, Source, TLS_1_0, Timeouts, TlsOptions,
};
use crate::error::TransportFault;
use crate::exec::{ClientState, Executor};
use crate::login::Credentials;
use crate::net::Owner;
use crate::php::classes::prelude::*;

pub const REDIS_PORT: i64 = 6379;
/// The timeout that applies where phpredis would wait for ever, so that no worker hangs.
const FALLBACK_TIMEOUT: Duration = Duration::from_secs(60);
/// The greatest age of a pooled connection that `connect()` starts on. phpredis opens a new connection, and so follows
/// a host name whose address has changed. This limit makes our `connect()` follow it too.
const OLDEST_REUSED: Duration = Duration::from_secs(4);
/// The schemes that name one version of TLS, in the order of `TlsVersions`.
const VERSION_SCHEMES: [&str; 4] = ["tlsv1.0", "tlsv1.1", "tlsv1.2", "tlsv1.3"];
const REDIS_ERRORS: ErrorPolicy =
    ErrorPolicy { false_for_array_results: true, keeps_results: false, ..ErrorPolicy::SILENT };
const CLUSTER_ERRORS: ErrorPolicy = ErrorPolicy { false_for_writes: true, throws_for_redirects: true, ..REDIS_ERRORS };

/// The arguments of `connect()`.
#[derive(Clone, Default)]
pub struct ConnectTarget {
    pub host: String,
    pub port: i64,
    /// The constructor's option `database`.
    pub db: Option<u32>,
    /// The connect timeout. Both timeouts are in seconds, and 0 means that the program has set none.
    pub timeout: f64,
    pub read_timeout: f64,
    /// The timeouts of the alias that `host` names. They apply if the program has set none.
    pub default_timeouts: Timeouts,
    /// In milliseconds.
    pub retry_interval: i64,
    pub is_persistent: bool,
    pub persistent_id: Option<Vec<u8>>,
    pub credentials: Option<Credentials>,
    /// The `ssl` options, as they were given.
    pub stream_context: Option<Rc<Value<'static>>>,
}

/// Two fields of the reply to HELLO. Each is false if the reply lacks it.
pub struct ServerIdentity {
    pub name: Value<'static>,
    pub version: Value<'static>,
}

/// The state that an object of phpredis's classes keeps beside its `Client`.
#[derive(Default)]
pub struct ConnectionInfo {
    pub target: ConnectTarget,
    /// Set if the target's host is an alias.
    pub alias: Option<AliasInUse>,
    /// The read timeout as the program set it, in seconds, or 0.
    pub read_timeout: Cell<f64>,
    is_connected: Cell<bool>,
    /// The server's name and version, once the program has asked for them.
    pub identity: OnceCell<ServerIdentity>,
    /// Options that can be set and read, and have no effect here.
    pub ignored_options: RefCell<BTreeMap<i64, i64>>,
    /// The db of the last `select()` in the open pipeline or transaction.
    pub queued_db: Cell<Option<u32>>,
    /// The calls of a Cluster's open transaction that became several requests.
    pub split_calls: RefCell<Vec<SplitCall>>,
    /// The callbacks that were added from inside a subscription, by channel or pattern. Empty unless a subscription is
    /// running.
    pub added_callbacks: RefCell<HashMap<Vec<u8>, Zval>>,
}

impl ConnectionInfo {
    pub fn of(object: &ClientObject) -> Result<&Self> {
        object.attachment.as_deref().and_then(|attachment| attachment.downcast_ref()).ok_or_else(went_away)
    }

    /// Builds the state of a PHP object that sends through `executor`.
    pub fn attach(target: ConnectTarget, alias: Option<AliasInUse>, executor: Executor) -> Rc<ClientObject> {
        let connection_info = Self { read_timeout: Cell::new(target.read_timeout), target, alias, ..Self::default() };
        ClientObject::with_attachment(Client::new(Rc::new(executor)), Some(Rc::new(connection_info)))
    }

    /// Verifies the server, the login or the db of `executor`, which is this object's or is about to be.
    pub fn verify(&self, executor: &Executor, level: VerifyLevel) -> Result<()> {
        if self.alias.is_some() { verify_any_shard(executor, level) } else { verify_shards(executor, &[0], level) }
    }

    /// Returns what `isConnected()` reports. The object stays connected when the pool evicts its connection, and
    /// becomes connected again when a command reconnects.
    pub fn is_connected(&self, executor: &Executor) -> bool {
        let topology = &executor.topology;
        let has_socket = |place| {
            topology.known_primary(place).is_some_and(|(server, _)| executor.state.owner.holds_connection_to(&server))
        };
        self.set_connected(self.is_connected.get() || topology.known_node_places().into_iter().any(has_socket));
        self.is_connected.get()
    }

    pub fn set_connected(&self, is_connected: bool) {
        self.is_connected.set(is_connected);
    }

    /// Marks the object as disconnected if `error` means that its server was lost.
    pub fn note_failure(&self, error: &Error) {
        if matches!(
            error.fault(),
            Some(TransportFault::Unreachable(_) | TransportFault::Declined(_) | TransportFault::NoReply)
        ) {
            self.set_connected(false);
        }
    }
}

impl ConnectTarget {
    /// Builds the state of a `Redis`, without connecting. It shares the connections of `owner`, if there is one.
    pub fn open(self, owner: Option<&Rc<Owner>>) -> Result<Rc<ClientObject>> {
        let address = self.address()?;
        let options = self.redis_options()?;
        let state = match owner {
            Some(owner) => ClientState::with_owner(Rc::clone(owner), options),
            None => ClientState::new(options),
        };
        Ok(ConnectionInfo::attach(self, None, executor_for_addresses(vec![address], state)?))
    }

    /// Returns the options of a `Redis`, which connects again to a server that it has lost.
    pub fn redis_options(&self) -> Result<Options> {
        Ok(self.adapt_redis_options(Options::parse(&Value::Null)?))
    }

    /// Like `redis_options`, but keeps those of `options` that `connect()` says nothing about.
    pub fn adapt_redis_options(&self, options: Options) -> Options {
        let reconnect = Reconnect::every(from_millis(self.retry_interval));
        Options { reconnect: Some(reconnect), ..self.adapt(options, REDIS_ERRORS) }
    }

    /// Returns the options of a `RedisCluster`.
    pub fn cluster_options(&self) -> Result<Options> {
        Ok(self.adapt(Options::parse(&Value::Null)?, CLUSTER_ERRORS))
    }

    fn adapt(&self, mut options: Options, errors: ErrorPolicy) -> Options {
        options.errors = errors;
        options.persistent = self.is_persistent.then_some(true).or(options.persistent);
        options.connect_timeout = timeout_of(self.timeout, self.default_timeouts.or(Timeouts::from_ini()).connect);
        self.set_read_timeout(&mut options, self.read_timeout);
        options.socket_rules = self.socket_rules();
        options
    }

    /// Applies the program's read timeout. A default from php.ini does not limit a blocking wait, as that timeout does.
    pub fn set_read_timeout(&self, options: &mut Options, seconds: f64) {
        options.longest_wait = time_limit(seconds);
        options.read_timeout = timeout_of(seconds, self.default_timeouts.or(Timeouts::from_ini()).read);
    }

    /// Returns the timeouts that the program has set.
    pub fn own_timeouts(&self) -> Timeouts {
        let if_set = |seconds: f64| (seconds != 0.0).then(|| timeout_of(seconds, None));
        Timeouts { connect: if_set(self.timeout), read: if_set(self.read_timeout) }
    }

    pub fn socket_rules(&self) -> SocketRules {
        SocketRules {
            ignores_idle_timeout: true,
            logs_in_under_read_timeout: true,
            oldest_reused: (!self.is_persistent).then_some(OLDEST_REUSED),
        }
    }

    /// Returns the host without its scheme.
    pub fn host_name(&self) -> &str {
        self.host.split_once("://").map_or(&self.host, |(_, name)| name)
    }

    /// Returns the TLS settings, if the scheme or the stream context turns TLS on.
    pub fn tls(&self) -> Result<Option<Arc<TlsOptions>>> {
        let scheme = self.host.split_once("://").map_or("", |(scheme, _)| scheme);
        match &*scheme.to_ascii_lowercase() {
            _ if self.host_name().starts_with('/') => Ok(None),
            "" if self.stream_context.is_none() => Ok(None),
            "tcp" => Ok(None),
            scheme if scheme.is_empty() || is_network_scheme(scheme) => self.tls_for(scheme).map(Some),
            _ => Err(Error::refused("Unable to find the socket transport: use tcp://, tls:// or unix://")),
        }
    }

    pub fn address(&self) -> Result<Address> {
        let name = self.host_name();
        let tls = self.tls()?;
        let port = u16::try_from(if self.port < 1 { REDIS_PORT } else { self.port });
        let host = port.map_err(|_| Error::value("the port is over 65535")).and_then(|port| Host::new(name, port));
        let host = host.map_err(|cause| Error::refused(format!("Failed to parse address: {cause}")))?;
        Ok(Address { db: self.db.unwrap_or(0), ..Address::fixed(Server::new(host, self.credentials.clone(), tls)) })
    }

    fn tls_for(&self, scheme: &str) -> Result<Arc<TlsOptions>> {
        let version = VERSION_SCHEMES.iter().position(|known| *known == scheme).map(|minor| TLS_1_0 << minor);
        match tls_options(self.stream_context.as_deref().unwrap_or(&Value::Null), version) {
            Err(cause) if cause.kind() == ErrorKind::Value => Err(Error::refused(format!("TLS: {cause}"))),
            options => options.map(Arc::new),
        }
    }

    /// Sets the `ssl` options. A value that is not an array is ignored, and so does not turn TLS on.
    pub fn set_stream_context(&mut self, options: &Value<'_>) {
        if let Value::Array(_) = options {
            self.stream_context = Some(Rc::new(options.clone().into_owned()));
        }
    }

    /// Returns the same settings for the server in a text such as `host:6379`. Anything after the digits of the port is
    /// ignored. Returns `None` if the text has no colon.
    pub fn at_host_and_port(&self, text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Some(Self { host: host.to_owned(), port: leading_integer(port, 10), ..self.clone() })
    }
}

pub fn is_network_scheme(scheme: &str) -> bool {
    ["tcp", "tls", "ssl"].iter().chain(&VERSION_SCHEMES).any(|known| scheme.eq_ignore_ascii_case(known))
}

pub fn from_millis(count: i64) -> Duration {
    Duration::from_millis(count.try_into().unwrap_or(0))
}

/// Converts a timeout of phpredis, where 0 stands for `default_socket_timeout`. Returns `None` for no limit.
fn time_limit(seconds: f64) -> Option<Duration> {
    let default = || engine::setting("default_socket_timeout").and_then(|text| text.parse().ok()).unwrap_or(0.0);
    Value::Float(if seconds == 0.0 { default() } else { seconds }).positive_seconds().ok()
}

/// Returns the timeout for the program's `seconds`. If those are 0, `default` comes before `default_socket_timeout`.
fn timeout_of(seconds: f64, default: Option<Duration>) -> Duration {
    default.filter(|_| seconds == 0.0).or_else(|| time_limit(seconds)).unwrap_or(FALLBACK_TIMEOUT)
}

/// Returns the current server and db of a `Redis`.
pub fn address_of(executor: &Executor) -> Result<&Address> {
    executor.topology.shards().map(|shards| shards.address(0)).ok_or_else(went_away)
}

pub fn server_of(executor: &Executor) -> Result<&Arc<Server>> {
    match &address_of(executor)?.source {
        Source::Fixed(server) => Ok(server),
        Source::Sentinel(_) => Err(went_away()),
    }
}

/// Reads a password, `[password]` or `[user, password]`. The entries may also have the keys `user` and `pass`. An empty
/// password counts as a password.
pub fn credentials(given: &Value<'_>) -> Result<Option<Credentials>> {
    let text = |item: Option<&Value<'_>>| match item? {
        Value::Null | Value::Bool(false) | Value::Array(_) => None,
        item => Some(to_text(item)),
    };
    let at = |position| given.entries().iter().find(|(key, _)| *key == Value::Int(position)).map(|(_, item)| item);
    let (user, password) = match (given, given.entries().len()) {
        (Value::Array(_), 1) => (None, given.get("pass").or(at(0))),
        (Value::Array(_), 2) => (given.get("user").or(at(0)), given.get("pass").or(at(1))),
        (Value::Array(_), _) => {
            engine::warning("When passing an array as auth it must have one or two elements!")?;
            (None, None)
        }
        _ => (None, Some(given)),
    };
    Ok(text(password).map(|password| Credentials::fixed(text(user), password)))
}
