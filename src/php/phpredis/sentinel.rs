//! `RedisSentinel`: a client for one Sentinel's own commands.

use super::commands::submit_words;
use super::versions::five;
use super::{redis, signatures};
use crate::command::Shape;
use crate::php::classes::commands::MethodFn;
use crate::php::classes::prelude::*;
use crate::php::engine::ClassKind;

const SENTINEL_PORT: i64 = 26379;

pub static CLASS: Class = Class::new("RedisSentinel", ClassKind::Serializable, "", || {
    let mut methods = signatures::methods(include_str!("signatures/sentinel.txt"), &[METHODS], |_| None);
    for method in methods.iter_mut().filter(|method| method.name == "__construct") {
        method.params = five::SENTINEL_PARAMS;
    }
    methods
});

const METHODS: &[(&str, MethodFn)] = &[
    ("__construct", construct),
    ("ckquorum", |call| send_subcommand(call, "ckquorum", Shape::Bool)),
    ("failover", |call| send_subcommand(call, "failover", Shape::Bool)),
    ("flushconfig", |call| send_subcommand(call, "flushconfig", Shape::Bool)),
    ("getMasterAddrByName", |call| send_subcommand(call, "get-master-addr-by-name", Shape::Texts)),
    ("master", |call| send_subcommand(call, "master", Shape::Pairs)),
    ("masters", |call| send_subcommand(call, "masters", Shape::Records)),
    ("myid", |call| send_subcommand(call, "myid", Shape::Text)),
    ("ping", |call| submit_words(call, &call.state::<ClientObject>()?.client, &[b"PING"], Shape::Bool)),
    ("reset", |call| send_subcommand(call, "reset", Shape::Int)),
    ("sentinels", |call| send_subcommand(call, "sentinels", Shape::Records)),
    ("slaves", |call| send_subcommand(call, "slaves", Shape::Records)),
];

fn construct(call: &Call<'_>) -> Result<Zval> {
    let values = values_of(call)?;
    if !matches!(values[0], Value::Text(_)) {
        return redis::construct(call, SENTINEL_PORT, |target| target.open(None));
    }
    call.set_state(five::sentinel_target(&values, SENTINEL_PORT)?.open(None)?);
    Ok(engine::null())
}

fn send_subcommand(call: &Call<'_>, subcommand: &str, shape: Shape) -> Result<Zval> {
    let values = values_of(call)?;
    let words: Vec<&[u8]> =
        [b"SENTINEL", subcommand.as_bytes()].into_iter().chain(values.iter().map(Value::bytes)).collect();
    submit_words(call, &call.state::<ClientObject>()?.client, &words, shape)
}
