//! The class `RedisArray`: a `Redis` object for each host, and a rule that picks the host of a key.
//!
//! A call with one key is forwarded to that host's `Redis`. The rule is phpredis's, so existing keys are found where
//! phpredis has put them. A host is identified by its position in the list of hosts.
//!
//! - `ring`: which host has a key.
//! - `all_hosts`: the methods that need several hosts.
//! - `previous`: moves keys from the hosts of the option `previous`.

mod all_hosts;
mod previous;
mod ring;

use std::cell::Cell;
use std::rc::Rc;

use ring::HostRing;

use super::casts::{to_float, to_int};
use super::connection_info::{self, ConnectTarget, ConnectionInfo, REDIS_PORT};
use super::errors::{check_host_count, went_away};
use super::versions::five;
use super::{ini, redis, signatures};
use crate::client::Mode;
use crate::command::{self, Access};
use crate::config::Address;
use crate::net::Owner;
use crate::php::classes::commands::MethodFn;
use crate::php::classes::prelude::*;
use crate::php::engine::ClassKind;

/// With the option `index`, each host lists its keys in a set of this name.
const INDEX: &str = "__phpredis_array_index__";

pub static CLASS: Class = Class::new("RedisArray", ClassKind::Serializable, "", || {
    let mut methods =
        signatures::methods(include_str!("../signatures/array.txt"), &[METHODS, all_hosts::METHODS], |_| None);
    // In phpredis, `flushdb()` and `flushall()` accept a flag that they do not declare.
    const FLAG: &[Param] = &[boolean("async").or("false")];
    for method in &mut methods {
        if method.name.starts_with("flush") {
            method.params = FLAG;
        }
    }
    methods
});

const METHODS: &[(&str, MethodFn)] = &[
    ("__construct", construct),
    ("__call", forward),
    ("_hosts", |call| {
        to_zval(&Value::list(ArrayCall::of(call)?.state.ring.hosts.iter().map(|host| Value::from(&**host))))
    }),
    ("_target", target),
    ("_instance", instance),
    ("_function", |call| Ok(ArrayCall::of(call)?.held(FUNCTION))),
    ("_distributor", |call| Ok(ArrayCall::of(call)?.held(DISTRIBUTOR))),
    ("_continuum", ring::continuum),
    ("_rehash", previous::rehash),
    ("multi", multi),
    ("exec", |call| end(call, "exec")),
    ("discard", |call| end(call, "discard")),
    ("unwatch", unwatch),
    ("scan", scan),
    ("hscan", scan_key),
    ("sscan", scan_key),
    ("zscan", scan_key),
];

/// Positions in the list of PHP values that the object holds: the callbacks `function` and `distributor` or null, and
/// then the `Redis` of each host.
const FUNCTION: usize = 0;
const DISTRIBUTOR: usize = 1;
const FIRST_INSTANCE: usize = 2;

/// The hosts of the option `previous`.
struct PreviousHosts {
    ring: HostRing,
    addresses: Vec<Address>,
}

/// The Rust state of a `RedisArray` object.
struct ArrayState {
    ring: HostRing,
    previous: Option<PreviousHosts>,
    /// The option `index`.
    keeps_index: bool,
    /// The host whose transaction or pipeline takes every call until `exec()`.
    open_host: Cell<Option<usize>>,
}

/// A running call of a method of `RedisArray`, with the state and the held list of its object.
struct ArrayCall<'a> {
    call: &'a Call<'a>,
    state: Rc<ArrayState>,
    held: Zval,
}

impl<'a> ArrayCall<'a> {
    fn of(call: &'a Call<'a>) -> Result<Self> {
        Ok(Self { call, state: call.state()?, held: call.held() })
    }

    /// Returns the item at `position` of the held list.
    fn held(&self, position: usize) -> Zval {
        self.held.array().and_then(|list| list.get_index(position as i64)).map(Zval::shallow_clone).unwrap_or_default()
    }

    fn host_count(&self) -> usize {
        self.state.ring.hosts.len()
    }

    fn position_of_host(&self, host: &[u8]) -> Option<usize> {
        self.state.ring.hosts.iter().position(|known| known.as_bytes() == host)
    }

    /// Returns the state of a host's `Redis`.
    fn object(&self, host: usize) -> Result<Rc<ClientObject>> {
        engine::state_of_object(&self.held(FIRST_INSTANCE + host)).ok_or_else(went_away)
    }

    /// Calls a PHP method of a host's `Redis`.
    fn call_on(&self, host: usize, method: &[u8], arguments: &mut [Zval]) -> Result<Zval> {
        engine::call_method(&self.held(FIRST_INSTANCE + host), &to_zval(&method.into())?, arguments)
    }

    /// Calls a method on the host of its first argument, or queues it on the open host.
    fn forward(&self, method: &[u8], mut arguments: Vec<Zval>) -> Result<Zval> {
        let Some(first) = arguments.first() else { return Ok(engine::boolean(false)) };
        if let Some(host) = self.state.open_host.get() {
            self.call_on(host, method, &mut arguments)?;
            return Ok(self.call.this());
        }
        let key = first.dereference();
        if !key.is_string() && !key.is_long() {
            return Err(Error::refused("Could not find key: the first argument must be one"));
        }
        let key = match engine::bytes_of(key) {
            Some(bytes) => bytes.to_vec(),
            None => engine::cast_to_string(key)?,
        };
        let host = self.host_of(&key)?;
        if !self.state.keeps_index && self.state.previous.is_none() {
            return self.call_on(host, method, &mut arguments);
        }
        let is_atomic = || self.object(host).is_ok_and(|object| object.client.mode() == Mode::Atomic);
        match command::find(method) {
            Some(row) if is_atomic() => {
                let indexed = (self.state.keeps_index && row.spec.access == Access::Write).then_some(&key[..]);
                self.call_in_pipeline(host, method, &mut arguments, indexed)
            }
            _ => {
                self.move_from_previous(&[(host, key)])?;
                self.call_on(host, method, &mut arguments)
            }
        }
    }

    /// Runs one call in a pipeline of its own. The pipeline reveals all the command's keys before it is sent, so they
    /// can be moved from their previous hosts first. It also adds the key `indexed` to the index in the same round
    /// trip.
    fn call_in_pipeline(
        &self,
        host: usize,
        method: &[u8],
        arguments: &mut [Zval],
        indexed: Option<&[u8]>,
    ) -> Result<Zval> {
        let object = self.object(host)?;
        object.client.begin(Mode::Pipeline)?;
        let queued = self.call_on(host, method, arguments).and_then(|result| {
            // A call that was queued returns the `Redis` object.
            if let Some(key) = indexed
                && result.is_object()
            {
                self.call_on(host, b"sAdd", &mut [to_zval(&INDEX.into())?, to_zval(&key.into())?])?;
            }
            self.move_collected_from_previous(host)?;
            Ok(result)
        });
        if !queued.as_ref().is_ok_and(Zval::is_object) {
            object.client.discard();
            return queued;
        }
        let results = self.call_on(host, b"exec", &mut [])?;
        Ok(results.array().and_then(|results| results.get_index(0)).map_or(engine::boolean(false), Zval::shallow_clone))
    }
}

fn cloned_arguments(call: &Call<'_>) -> Vec<Zval> {
    call.arguments().iter().map(Zval::shallow_clone).collect()
}

fn construct(call: &Call<'_>) -> Result<Zval> {
    let ArraySettings { hosts, options, callbacks } = match call.arguments()[0].array() {
        Some(_) => given_settings(call)?,
        None => named_settings(&String::from_utf8_lossy(arguments::loose(call, &call.arguments()[0])?.bytes()))?,
    };
    let option = |name| options.get(name).unwrap_or(&Value::Null);
    let template = ConnectTarget {
        timeout: to_float(option("connect_timeout")),
        read_timeout: to_float(option("read_timeout")),
        retry_interval: to_int(option("retry_interval")),
        is_persistent: option("pconnect").truthy(),
        credentials: connection_info::credentials(option("auth"))?,
        ..ConnectTarget::default()
    };
    let owner = Rc::new(Owner::with_rules(template.is_persistent.then_some(true), template.socket_rules()));
    let ring_of = |hosts: &Value<'_>| -> Result<(HostRing, Vec<ConnectTarget>)> {
        check_host_count(hosts)?;
        let hosts = hosts.items().map(|host| Ok(host.trimmed()?.to_owned())).collect::<Result<Vec<_>>>();
        let hosts = hosts.ok().filter(|hosts| !hosts.is_empty());
        let hosts = hosts.ok_or_else(|| Error::refused("RedisArray needs a list of hosts, each a string"))?;
        let targets: Vec<_> = hosts.iter().map(|host| target_of(host, &template)).collect();
        Ok((HostRing::new(hosts, &targets, option("consistent").truthy(), option("algorithm"))?, targets))
    };
    let (ring, targets) = ring_of(&hosts)?;
    let previous = if option("previous").entries().is_empty() {
        None
    } else {
        let (ring, targets) = ring_of(option("previous"))?;
        let addresses = targets.iter().map(ConnectTarget::address).collect::<Result<_>>()?;
        Some(PreviousHosts { ring, addresses })
    };
    let mut held = Vec::from(callbacks);
    for target in targets {
        // Nothing connects yet, so a host that is down fails only the calls that need it.
        let object = target.open(Some(&owner))?;
        ConnectionInfo::of(&object)?.set_connected(!option("lazy_connect").truthy());
        held.push(engine::new_object(&redis::CLASS, object)?);
    }
    call.set_state(Rc::new(ArrayState {
        ring,
        previous,
        keeps_index: option("index").truthy(),
        open_host: Cell::new(None),
    }));
    engine::set_held_value(&call.this(), engine::catching_fatal(|| Ok(engine::list_of(held)))?)?;
    Ok(engine::null())
}

/// What the constructor reads from its arguments or from php.ini.
struct ArraySettings {
    hosts: Value<'static>,
    options: Value<'static>,
    /// The callbacks or null, at the positions `FUNCTION` and `DISTRIBUTOR`.
    callbacks: [Zval; 2],
}

/// Reads the settings from the constructor's list of hosts and array of options.
fn given_settings(call: &Call<'_>) -> Result<ArraySettings> {
    let mut options = Vec::new();
    let mut callbacks = [engine::null(), engine::null()];
    for (name, value) in call.arguments().get(1).and_then(Zval::array).into_iter().flat_map(engine::entries) {
        let value = value.dereference().shallow_clone();
        match engine::bytes_of(&name).unwrap_or_default() {
            b"function" => callbacks[FUNCTION] = value,
            b"distributor" => callbacks[DISTRIBUTOR] = value,
            name => options.push((name.to_vec().into(), arguments::loose(call, &value)?.into_owned())),
        }
    }
    let hosts = arguments::loose(call, &call.arguments()[0])?.into_owned();
    Ok(ArraySettings { hosts, options: Value::Array(options), callbacks })
}

/// Reads the settings of the array `name` from the `redis.arrays.*` INI settings.
fn named_settings(name: &str) -> Result<ArraySettings> {
    if !engine::setting("redis.arrays.names").is_some_and(|names| names.split(',').any(|known| known.trim() == name)) {
        return Err(Error::refused(format!("redis.arrays.names does not have the array {}", name.escape_debug())));
    }
    let entry = |setting: &str| ini::entry(&format!("redis.arrays.{}", setting.replace('_', "")), name);
    let names = [
        "previous",
        "algorithm",
        "index",
        "pconnect",
        "lazy_connect",
        "connect_timeout",
        "read_timeout",
        "retry_interval",
        "auth",
    ];
    let mut options = names.into_iter().map(|option| Ok((option, entry(option)?))).collect::<Result<Vec<_>>>()?;
    // phpredis reads `true` and `on` as false in this setting, and has placed its keys accordingly.
    options.push(("consistent", Value::Bool(entry("consistent")?.bytes().starts_with(b"1"))));
    let hosts = entry("hosts")?;
    let callbacks = [to_zval(&entry("functions")?)?, to_zval(&entry("distributor")?)?];
    Ok(ArraySettings { hosts, options: Value::map(options), callbacks })
}

fn target_of(host: &str, template: &ConnectTarget) -> ConnectTarget {
    let is_path = host.starts_with('/') || host.contains(":///");
    let has_port =
        !is_path && host.rsplit_once(':').is_some_and(|(_, port)| !port.starts_with("//") && !port.ends_with(']'));
    let with_port = template.at_host_and_port(host).filter(|_| has_port);
    with_port.unwrap_or_else(|| ConnectTarget {
        host: host.to_owned(),
        port: if is_path { -1 } else { REDIS_PORT },
        ..template.clone()
    })
}

fn forward(call: &Call<'_>) -> Result<Zval> {
    let [method, list] = call.arguments() else { return Ok(engine::boolean(false)) };
    let arguments = list.array().into_iter().flat_map(engine::entries).map(|(_, item)| item.shallow_clone());
    let mut arguments: Vec<Zval> = arguments.collect();
    let method = engine::bytes_of(method).unwrap_or_default();
    match five::array_method(method) {
        Some(name) => engine::call_method(&call.this(), &to_zval(&name.into())?, &mut arguments),
        None => ArrayCall::of(call)?.forward(method, arguments),
    }
}

fn target(call: &Call<'_>) -> Result<Zval> {
    let array = ArrayCall::of(call)?;
    let host = array.locate(&array.state.ring, values_of(call)?[0].bytes())?;
    text_or_null(host.map(|host| array.state.ring.hosts[host].clone()))
}

fn instance(call: &Call<'_>) -> Result<Zval> {
    let array = ArrayCall::of(call)?;
    Ok(array
        .position_of_host(values_of(call)?[0].bytes())
        .map(|host| array.held(FIRST_INSTANCE + host))
        .unwrap_or_default())
}

fn multi(call: &Call<'_>) -> Result<Zval> {
    let values = values_of(call)?;
    let array = ArrayCall::of(call)?;
    let Some(host) = array.position_of_host(values[0].bytes()) else { return Ok(engine::boolean(false)) };
    let mode @ (1 | 2) = values[1].int().unwrap_or(1) else { return Ok(engine::boolean(false)) };
    array.call_on(host, b"multi", &mut [engine::int(mode)])?;
    array.state.open_host.set(Some(host));
    Ok(call.this())
}

/// Implements `exec()` and `discard()`. Any result but an array becomes null, as for a transaction that a watch
/// aborted.
fn end(call: &Call<'_>, method: &str) -> Result<Zval> {
    let array = ArrayCall::of(call)?;
    let Some(host) = array.state.open_host.take() else { return Ok(engine::boolean(false)) };
    if method == "exec" {
        let object = array.object(host)?;
        if let Err(error) = array.move_collected_from_previous(host) {
            object.client.discard();
            return Err(error);
        }
    }
    let result = array.call_on(host, method.as_bytes(), &mut [])?;
    Ok(if result.is_array() { result } else { engine::null() })
}

fn unwatch(call: &Call<'_>) -> Result<Zval> {
    let array = ArrayCall::of(call)?;
    let Some(host) = array.state.open_host.get() else { return Ok(engine::boolean(false)) };
    array.call_on(host, b"unwatch", &mut [])?;
    Ok(engine::null())
}

fn scan(call: &Call<'_>) -> Result<Zval> {
    let array = ArrayCall::of(call)?;
    let Some(host) = array.position_of_host(values_of(call)?[1].bytes()) else { return Ok(engine::boolean(false)) };
    let mut arguments = cloned_arguments(call);
    arguments.remove(1);
    array.call_on(host, b"scan", &mut arguments)
}

fn scan_key(call: &Call<'_>) -> Result<Zval> {
    values_of(call)?;
    ArrayCall::of(call)?.forward(call.method.name.as_bytes(), cloned_arguments(call))
}
