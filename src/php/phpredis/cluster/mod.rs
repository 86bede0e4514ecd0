//! The class `RedisCluster`. This file has its constructor, and the commands that are routed by their keys.
//!
//! Each command's method takes one of three general paths. `KeyedPath` rejects keys of different slots, `MultiSlotPath`
//! splits them, and `NodePath` sends to the node that the caller names.
//!
//! - `nodes`: the methods that are directed at one node.
//! - `pipeline`: pipelines.
//! - `transaction`: transactions, and the commands that take keys of any slots.

mod nodes;
pub mod pipeline;
mod transaction;

use std::time::Duration;

pub use transaction::SplitCall;

use super::casts::{to_flag, to_float};
use super::commands::{Refusal, checked_values, row_method, scan_method, submit, submit_row};
use super::connection_info::{self, ConnectTarget, ConnectionInfo};
use super::signatures::{self, Signature};
use super::versions::{PhpredisVersion, five};
use super::{errors, ini, options, redis, subscribe};
use crate::client::executor_for_seeds;
use crate::client::verify::{self, VerifyLevel};
use crate::command::raw::FORWARDED;
use crate::command::{self, Batch, Keys, Routing, Shape};
use crate::exec::{ClientState, Executor};
use crate::php::classes::commands::{GeneralPath, MethodFn, command_of, result_of_batch};
use crate::php::classes::prelude::*;
use crate::php::engine::ClassKind;
use crate::routing::Topology;
use crate::routing::placement::slot;

/// How long a call waits for a failover. Without this limit, a node that is down would cost each call all of
/// `default_socket_timeout`.
const LONGEST_FAILOVER: Duration = Duration::from_secs(5);

pub static CLASS: Class = Class {
    constants: options::cluster_constants,
    ..Class::new("RedisCluster", ClassKind::Serializable, "", || {
        let own = [METHODS, nodes::METHODS, transaction::METHODS, options::METHODS, subscribe::METHODS];
        let of_6_2 = signatures::methods(include_str!("../signatures/cluster.txt"), &own, method);
        of_6_2.into_iter().map(five::with_empty_list).chain(PhpredisVersion::if_declared(methods_of_6_3)).collect()
    })
};

const METHODS: &[(&str, MethodFn)] = &[
    ("__construct", construct),
    ("close", redis::close),
    // The client follows redirects itself, so there is never one to report.
    ("_redir", |_| Ok(engine::null())),
    ("decrbyfloat", decrement_by_float),
];

pub fn methods_of_6_3() -> Vec<Method> {
    signatures::methods(include_str!("../signatures/cluster_6_3.txt"), &[], method)
}

/// Builds the method for a row of the command table, with the general path that suits the row.
fn method(signature: Signature) -> Option<Method> {
    let name = if signature.name == "lget" { "lindex" } else { signature.name };
    let Some(row) = command::find(name.as_bytes()) else { return scan_method(&signature) };
    match signature.params.first().filter(|first| first.name == "key_or_address") {
        Some(node) => row_method::<nodes::NodePath>(&signature, row, &[*node]),
        None if transaction::JoinRule::of(row).is_some() => {
            row_method::<transaction::MultiSlotPath>(&signature, row, &[])
        }
        None => row_method::<KeyedPath>(&signature, row, &[]),
    }
}

fn construct(call: &Call<'_>) -> Result<Zval> {
    let mut values = values_of(call)?.into_vec();
    if call.arguments().len() < 2 {
        let name = String::from_utf8_lossy(values[0].bytes()).into_owned();
        for (value, setting) in values[1..].iter_mut().zip(["seeds", "timeout", "read_timeout", "persistent", "auth"]) {
            *value = ini::entry(&format!("redis.clusters.{setting}"), &name)?;
        }
        if values[1].is_null() {
            return Err(Error::refused("Couldn't find seeds for cluster"));
        }
    }
    let timeout = to_float(&values[2]);
    let read_timeout = to_float(&values[3]);
    for (what, seconds) in [("timeout", timeout), ("read timeout", read_timeout)] {
        if seconds > i32::MAX.into() {
            return Err(Error::refused(format!("Invalid {what}")));
        }
    }
    let credentials = connection_info::credentials(&values[5])?.filter(|login| !login.secret().bytes.is_empty());
    let is_persistent = to_flag(&values[4]);
    let mut target = ConnectTarget { timeout, read_timeout, is_persistent, credentials, ..ConnectTarget::default() };
    target.set_stream_context(&values[6]);
    let executor = open(&target, &values[1])?;
    // The slot map outlives the request, so only the first construction asks a node. A lookup leaves half of its time
    // for the command. No command follows here, so the time is doubled.
    let deadline = executor.deadline() + executor.options().read_timeout;
    executor.route(0, deadline).map_err(mapping_error)?;
    verify_password(&executor).map_err(mapping_error)?;
    call.set_state(ConnectionInfo::attach(target, None, executor));
    Ok(engine::null())
}

/// Fails if a node refuses the password, as phpredis's constructor does. A node that is down is no reason to fail.
fn verify_password(executor: &Executor) -> Result<()> {
    let Topology::Cluster(cluster) = &executor.topology else { return Ok(()) };
    if cluster.has_accepted_password() {
        return Ok(());
    }
    match verify::verify_shards(executor, &[0], VerifyLevel::Login) {
        Ok(()) => cluster.note_accepted_password(),
        Err(error) if error.kind() == ErrorKind::Auth => return Err(error),
        Err(_) => {}
    }
    Ok(())
}

fn mapping_error(cause: Error) -> Error {
    Error::refused(format!("Couldn't map cluster keyspace using any provided seed: {cause}"))
}

fn open(target: &ConnectTarget, seeds: &Value<'_>) -> Result<Executor> {
    errors::check_host_count(seeds)?;
    let mut addresses = Vec::new();
    let mut last_failure = Error::refused("No valid seeds detected");
    for seed in seeds.items().filter_map(|seed| seed.trimmed().ok()) {
        match target.at_host_and_port(seed).map(|seed| seed.address()) {
            Some(Ok(address)) => addresses.push(address),
            Some(Err(error)) if error.kind() == ErrorKind::Userland => return Err(error),
            Some(Err(error)) => last_failure = mapping_error(error),
            None => engine::warning("A seed that is not in host:port format is ignored")?,
        }
    }
    if addresses.is_empty() {
        return Err(last_failure);
    }
    let mut options = target.cluster_options()?;
    options.longest_failover = Some(LONGEST_FAILOVER);
    options.format.nil_as_null = true;
    executor_for_seeds(&addresses, ClientState::new(options))
}

/// The general path of the commands whose keys must share a slot.
struct KeyedPath;

impl GeneralPath for KeyedPath {
    fn run(call: &Call<'_>) -> Result<Zval> {
        let object = call.state::<ClientObject>()?;
        let Some(values) = checked_values(call, &object.client, 0)? else { return Ok(engine::boolean(false)) };
        if matches!(command_of(call).spec.routing, Routing::EveryShard(_)) && !object.client.is_in_pipeline() {
            // `keys()` runs at once, even inside a transaction.
            let client = &object.client;
            let command = command_of(call);
            return client.with_batch(|batch| {
                client.encode(batch, command, &values)?;
                result_of_batch(client, batch)
            });
        }
        submit_row(call, &object.client, &values, |batch| place_by_keys(batch, call.method.returns))
    }
}

/// Refuses the batch's last request if its keys are in different slots, and otherwise adapts it to a Cluster. `returns`
/// is the method's declared return type.
fn place_by_keys(batch: &mut Batch, returns: &str) -> std::result::Result<(), Refusal> {
    let Some(request) = batch.requests.last() else { return Ok(()) };
    let mut slots = batch.keys(request).map(|key| slot::of_key(key.full));
    if slots.next().is_some_and(|first| slots.any(|other| other != first)) {
        let is_pair = request.spec.keys == Keys::FirstTwo;
        return Err(Refusal::Warning(
            if is_pair { "Keys don't hash to the same slot" } else { "Not all keys hash to the same slot!" }.to_owned(),
        ));
    }
    drop(slots);
    if let Some(request) = batch.requests.last_mut() {
        if request.routing == Routing::OneServer {
            request.routing = Routing::At(0);
        }
        // `RedisCluster::pfadd()` returns a bool, where `Redis::pfadd()` returns an int.
        if request.shape == Shape::Int && returns == "RedisCluster|bool" {
            request.shape = Shape::Bool;
        }
    }
    Ok(())
}

/// Sends DECRBYFLOAT. No server has this command, but phpredis sends it.
fn decrement_by_float(call: &Call<'_>) -> Result<Zval> {
    let values = values_of(call)?;
    let by = values[1].float().unwrap_or(0.0).to_string().into_bytes();
    let words = ["DECRBYFLOAT".into(), Value::list([values[0].clone(), by.into()])];
    submit(call, &call.state::<ClientObject>()?.client, &FORWARDED, &words, |_| Ok(()))
}
