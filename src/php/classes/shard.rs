//! `RedisShard` and `Node`: the two classes, and their methods other than the Redis commands.

use std::rc::Rc;

use super::holder::new_with_same_holder;
use super::listener::{ON_CALL, ON_EVERY_CALL};
use super::password_closures::{self, OF_CONSTRUCTOR, OF_REINIT};
use super::prelude::*;
use super::{commands, keys, monitoring, moves, options, queue};
use crate::client::{executor_for_cluster, executor_for_shards};
use crate::config::{Host, Options};
use crate::exec::ClientState;
use crate::net::pool;
use crate::php::aliases;
use crate::php::convert::packing;
use crate::routing::Route;

pub static COMMANDS: Class = Class::new(
    "RedisShard\\Commands",
    engine::ClassKind::Interface,
    "What RedisShard and Node have in common, for type declarations.",
    || with_commands(&[]),
);

pub static SHARD: Class = Class {
    constants: || options::CONSTANTS.to_vec(),
    interface: Some(&COMMANDS),
    ..Class::new(
        "RedisShard",
        engine::ClassKind::Open,
        "A client for several Redis servers, with phpredis's commands.",
        || {
            with_commands(
                &[
                    SHARD_METHODS,
                    aliases::METHODS,
                    monitoring::METHODS,
                    moves::METHODS,
                    &[queue::OPEN, ON_CALL, ON_EVERY_CALL],
                ]
                .concat(),
            )
        },
    )
};

pub static NODE: Class = Class {
    constants: || options::CONSTANTS.to_vec(),
    interface: Some(&COMMANDS),
    ..Class::new("RedisShard\\Node", engine::ClassKind::Final, "A handle bound to one shard and its db.", || {
        with_commands(NODE_METHODS)
    })
};

/// The PHPDoc type of a list of addresses.
pub const ADDRESSES: &str = "array<string|array<array-key, mixed>>";
const OPTIONS: Param = array("options").or("[]").secret().documented(
    "array{connect_timeout?: float|string, read_timeout?: float|string, heartbeat?: float|string, persistent?: bool|string, \
     auth?: string|\\Closure|array<string|\\Closure|array{file: string}>|null, auth_refresh?: float|string, \
     tls?: array<string, mixed>, \
     distribution?: string, hash_tags?: bool|string, previous?: array<string|array<array-key, mixed>>|null, \
     companions?: array<string, list<string>>, \
     previous_distribution?: string, previous_hash_tags?: bool|string, handover?: bool|string, \
     prefix?: string, serializer?: string|int, \
     compression?: string|int, compression_level?: int|string, pack_ignore_numbers?: bool|string, \
     allowed_classes?: bool|list<string>, errors?: 'notice'|'silent'|'throw', rename?: 'auto'|'native'|'script', \
     cache?: array{prefixes?: list<string>|string, max_age?: float|string}|false, \
     max_move_bytes?: int|string, proxy?: bool|string, read_from?: 'primary'|'replica'|'any'|'nearest', \
     on_failure?: 'throw'|'miss'|'ignore', client_name?: string}",
);
const SHARDS: &[Param] = &[array("shards").documented(ADDRESSES).secret(), OPTIONS];
const SEEDS: &[Param] = &[array("seeds").documented(ADDRESSES).secret(), OPTIONS];
const KEY: &[Param] = &[key("key")];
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
];

#[rustfmt::skip]
const NODE_METHODS: &[Method] = &[
    NO_CONSTRUCTOR,
    Method::new("getAddress", &[], "string", "Gives the shard's address, as health() and exceptions name it.", address),
    Method::new("getHost", &[], "string", "Gives the server's host, or its socket path.", host),
    Method::new("getPort", &[], "int", "Gives the server's port, or -1 for a socket path.", port),
    Method::new("getDBNum", &[], "int", "Gives the shard's db.", |call| Ok(engine::int(route(call)?.db.into()))),
];

fn with_commands(own: &[Method]) -> Vec<Method> {
    [own, options::METHODS, &[keys::SCAN_ALL], &commands::methods()].concat()
}

fn new_client_state(options: &Value<'_>) -> Result<Rc<ClientState>> {
    let options = Options::parse(options)?;
    packing::check_available(options.format.packing.serializer)?;
    Ok(ClientState::new(options))
}

fn construct(call: &Call<'_>) -> Result<Zval> {
    let (values, closures) = arguments::values_and_closures_of(call)?;
    call.set_state(ClientObject::unbound(executor_for_shards(&values[0], new_client_state(&values[1])?)?));
    password_closures::hold(&call.this(), OF_CONSTRUCTOR, closures)?;
    Ok(engine::null())
}

fn cluster(call: &Call<'_>) -> Result<Zval> {
    let (values, closures) = arguments::values_and_closures_of(call)?;
    let executor = executor_for_cluster(&values[0], new_client_state(&values[1])?)?;
    let object = call.new_static(ClientObject::unbound(executor))?;
    password_closures::hold(&object, OF_CONSTRUCTOR, closures)?;
    Ok(object)
}

fn reinit(call: &Call<'_>) -> Result<Zval> {
    let (values, closures) = arguments::values_and_closures_of(call)?;
    let old = call.state::<ClientObject>()?;
    old.client.require_atomic("reinit")?;
    if !old.client.watched().is_empty() {
        return Err(Error::refused("reinit() would end a watch(): call unwatch() first"));
    }
    let build =
        if old.client.executor.topology.shards().is_some() { executor_for_shards } else { executor_for_cluster };
    call.set_state(ClientObject::unbound(build(&values[0], Rc::clone(&old.client.executor.state))?));
    old.client.reset();
    old.client.executor.state.owner.release();
    password_closures::hold(&call.this(), OF_REINIT, closures)?;
    Ok(engine::null())
}

fn pool_stats(_: &Call<'_>) -> Result<Zval> {
    to_zval(&Value::map(pool::stats().map(|(name, count)| (name, count.into()))))
}

fn shard_of(call: &Call<'_>) -> Result<Zval> {
    Ok(engine::int(call.state::<ClientObject>()?.client.position_of(values_of(call)?[0].bytes()).into()))
}

fn redis(call: &Call<'_>) -> Result<Zval> {
    let values = values_of(call)?;
    let object = call.state::<ClientObject>()?;
    new_with_same_holder(call, &NODE, object.node(object.client.binding_for(values[0].bytes())))
}

fn nodes(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    let bindings = object.client.bindings()?;
    engine::catching_fatal(|| {
        engine::list(bindings.iter(), |&binding| new_with_same_holder(call, &NODE, object.node(binding)))
    })
}

/// Returns the current server and db of a node.
fn route(call: &Call<'_>) -> Result<Route> {
    let client = &call.state::<ClientObject>()?.client;
    let executor = &client.executor;
    executor.route(client.own_place(), executor.deadline())
}

fn address(call: &Call<'_>) -> Result<Zval> {
    let client = &call.state::<ClientObject>()?.client;
    to_zval(&client.executor.topology.name(client.own_place()).as_str().into())
}

fn host(call: &Call<'_>) -> Result<Zval> {
    to_zval(&match &route(call)?.server.host {
        Host::Tcp(name, _) => name.as_str().into(),
        Host::Unix(path) => path.as_os_str().as_encoded_bytes().into(),
    })
}

fn port(call: &Call<'_>) -> Result<Zval> {
    Ok(engine::int(if let Host::Tcp(_, port) = route(call)?.server.host { port.into() } else { -1 }))
}
