//! `RedisShard` and `Node`: what each has beside the commands.

use std::rc::Rc;
use std::time::Duration;

use super::prelude::*;
use super::{commands, keys, options, queue};
use crate::config::{Host, Options};
use crate::exec::{Client, Shared};
use crate::php::convert::serializer;
use crate::recipes::rename;
use crate::recipes::reshard::{Progress, Rebalancer};
use crate::routing::Route;
use crate::transport::pool;

pub static SHARD: Class = Class {
    constants: options::CONSTANTS,
    ..Class::new(
        "RedisShard",
        engine::ClassKind::Open,
        "A client for several Redis servers, with phpredis's commands.",
        || with_commands(SHARD_METHODS),
    )
};

pub static NODE: Class = Class {
    constants: options::CONSTANTS,
    ..Class::new("RedisShard\\Node", engine::ClassKind::Final, "A handle bound to one shard and its db.", || {
        with_commands(NODE_METHODS)
    })
};

pub const ADDRESSES: &str = "array<string|array<array-key, mixed>>";
const OPTIONS: Param = array("options").or("[]").secret().documented(
    "array{connect_timeout?: float|string, read_timeout?: float|string, heartbeat?: float|string, persistent?: bool|string, \
     auth?: string|array{string, string}|null, \
     tls?: array{cafile?: string, local_cert?: string, local_pk?: string, peer_name?: string, verify_peer?: bool}, \
     distribution?: string, hash_tags?: bool|string, previous?: array<string|array<array-key, mixed>>|null, \
     previous_distribution?: string, previous_hash_tags?: bool|string, prefix?: string, serializer?: string|int, \
     allowed_classes?: bool|list<string>, errors?: 'notice'|'silent'|'throw', rename?: 'auto'|'native'|'script', \
     max_move_bytes?: int|string, proxy?: bool|string}",
);
const SHARDS: &[Param] = &[array("shards").documented(ADDRESSES).secret(), OPTIONS];
const SEEDS: &[Param] = &[array("seeds").documented(ADDRESSES).secret(), OPTIONS];
const KEY: &[Param] = &[key("key")];
const OLDER_THAN: &[Param] = &[float("olderThan").or("30.0")];
const REBALANCE: &[Param] = &[
    callable("progress")
        .typed("callable|null")
        .or("null")
        .documented("(callable(array{moved: int, scanned: int, total: int, pass: int}): mixed)|null"),
    callable("placedBy").typed("callable|null").or("null").documented("(callable(string): (string|int|null))|null"),
    boolean("dryRun").or("false"),
];
const RECOVERY: &str = "array{completed: int, restored: int, parked: list<string>, foreign: int, exhaustive: bool}";
const REPORT: &str = "array{moved: int, skipped: list<string>, conflicts: list<string>, skipped_count: int, conflict_count: int, \
                      routes: list<array{from: string, to: string, keys: int}>}";
const POOL_STATS: &str =
    "array{open: int, idle: int, pinned: int, connects: int, reuses: int, evictions: int, expirations: int}";

#[rustfmt::skip]
const SHARD_METHODS: &[Method] = &[
    Method::new("__construct", SHARDS, "", "Checks the addresses and options, and connects to nothing yet.", construct),
    Method::new("cluster", SEEDS, "static", "A client for Redis Cluster, with the same methods.", cluster).on_class(),
    Method::new("poolStats", &[], POOL_STATS, "Counts this process's connections.", pool_stats).on_class(),
    Method::new("shardOf", KEY, "int", "Gives the position of a key's shard in the list, or its slot in a Cluster.", shard_of),
    Method::new("redis", KEY, "\\RedisShard\\Node", "Gives the node of a key's shard, and makes that the current shard.", redis),
    Method::new("nodes", &[], "list<\\RedisShard\\Node>", "Gives a node for each shard.", nodes),
    Method::new("reinit", SHARDS.split_at(1).0, "void", "Replaces the shard list and forgets the current shard.", reinit),
    Method::new("recoverMoves", OLDER_THAN, RECOVERY, "Settles the moves that dead clients left.", recover_moves),
    Method::new("rebalance", REBALANCE, REPORT, "Moves all keys from the previous layout.", rebalance),
    queue::OPEN,
];

#[rustfmt::skip]
const NODE_METHODS: &[Method] = &[
    NO_CONSTRUCTOR,
    Method::new("getHost", &[], "string", "Gives the server's host, or its socket path.", host),
    Method::new("getPort", &[], "int", "Gives the server's port, or -1 for a socket path.", port),
    Method::new("getDBNum", &[], "int", "Gives the shard's db.", |call| Ok(engine::int(route(call)?.db.into()))),
];

fn with_commands(own: &[Method]) -> Vec<Method> {
    [own, options::METHODS, &[keys::SCAN_ALL], &commands::methods()].concat()
}

fn shared(options: &Value<'_>) -> Result<Rc<Shared>> {
    let options = Options::parse(options)?;
    serializer::check_available(options.format.serializer)?;
    Ok(Shared::new(options))
}

fn construct(call: &Call<'_>) -> Result<Zval> {
    let values = plain(call)?;
    call.set_state(ClientObject::unbound(Client::for_shards(&values[0], shared(&values[1])?)?));
    Ok(engine::null())
}

fn cluster(call: &Call<'_>) -> Result<Zval> {
    let values = plain(call)?;
    call.new_static(ClientObject::unbound(Client::for_cluster(&values[0], shared(&values[1])?)?))
}

fn reinit(call: &Call<'_>) -> Result<Zval> {
    let (values, old) = (plain(call)?, call.state::<ClientObject>()?);
    old.handle.require_atomic("reinit")?;
    if old.handle.is_watching() {
        return Err(Error::refused("reinit() would end a watch(): call unwatch() first"));
    }
    let build = if old.handle.client.topology.shards().is_some() { Client::for_shards } else { Client::for_cluster };
    call.set_state(ClientObject::unbound(build(&values[0], Rc::clone(&old.handle.client.shared))?));
    old.handle.reset();
    old.handle.client.shared.owner.release();
    Ok(engine::null())
}

fn pool_stats(_: &Call<'_>) -> Result<Zval> {
    Ok(to_zval(&Value::Array(pool::stats().map(|(name, count)| (name.into(), count.into())).into())))
}

fn shard_of(call: &Call<'_>) -> Result<Zval> {
    Ok(engine::int(call.state::<ClientObject>()?.handle.shard_of(plain(call)?[0].bytes()).into()))
}

fn redis(call: &Call<'_>) -> Result<Zval> {
    let (values, object) = (plain(call)?, call.state::<ClientObject>()?);
    engine::new_object(&NODE, object.node(object.handle.binding_for(values[0].bytes())))
}

fn nodes(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    let nodes = object.handle.bindings()?.into_iter().map(|binding| engine::new_object(&NODE, object.node(binding)));
    nodes.collect::<Result<Vec<_>>>().map(engine::list_of)
}

fn recover_moves(call: &Call<'_>) -> Result<Zval> {
    let (values, handle) = (plain(call)?, &call.state::<ClientObject>()?.handle);
    handle.require_atomic("recoverMoves")?;
    let older_than =
        if values[0].is_null() { Duration::from_secs(30) } else { about("olderThan", values[0].seconds())? };
    let recovery = rename::recover(&handle.client, older_than)?;
    let is_exhaustive = !handle.client.options().proxy;
    Ok(to_zval(&Value::Array(vec![
        ("completed".into(), recovery.completed.into()),
        ("restored".into(), recovery.restored.into()),
        ("parked".into(), Value::list(recovery.parked.into_iter().map(Value::from))),
        ("foreign".into(), recovery.foreign.into()),
        ("exhaustive".into(), Value::Bool(is_exhaustive)),
    ])))
}

fn rebalance(call: &Call<'_>) -> Result<Zval> {
    let (values, handle) = (plain(call)?, &call.state::<ClientObject>()?.handle);
    handle.require_atomic("rebalance")?;
    let callback = |position: usize| call.arguments().get(position).filter(|given| !given.is_null());
    let on_progress = |progress: &Progress| {
        callback(0)
            .map(|callback| engine::call_for_effect(callback, &mut [to_zval(&progress.counts())]))
            .transpose()?;
        engine::run_signal_handlers()
    };
    let placed_by = |key: &[u8]| {
        let Some(callback) = callback(1) else { return Ok(None) };
        match engine::call(callback, &mut [engine::string(key)])? {
            beside if beside.is_null() || beside.is_false() => Ok(None),
            beside => match (engine::bytes_of(&beside), beside.long()) {
                (Some(name), _) => Ok(Some(name.to_vec())),
                (_, Some(number)) => Ok(Some(number.to_string().into_bytes())),
                _ => Err(Error::new(ErrorKind::Type, "$placedBy must return a key or null")),
            },
        }
    };
    let client = &*handle.client;
    let progress =
        Rebalancer { client, is_dry_run: values[2].truthy(), placed_by: &placed_by, on_progress: &on_progress }
            .run()?;
    Ok(to_zval(&progress.report(client)))
}

fn route(call: &Call<'_>) -> Result<Route> {
    let handle = &call.state::<ClientObject>()?.handle;
    let client = &handle.client;
    client.topology.route(handle.binding.map_or(0, |binding| binding.place), client.lookup(client.deadline()))
}

fn host(call: &Call<'_>) -> Result<Zval> {
    Ok(match &route(call)?.server.host {
        Host::Tcp(name, _) => engine::string(name.as_bytes()),
        Host::Unix(path) => engine::string(path.as_os_str().as_encoded_bytes()),
    })
}

fn port(call: &Call<'_>) -> Result<Zval> {
    Ok(engine::int(if let Host::Tcp(_, port) = route(call)?.server.host { port.into() } else { -1 }))
}
