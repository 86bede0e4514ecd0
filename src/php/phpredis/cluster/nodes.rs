//! The methods of `RedisCluster` that are directed at one node, by a key or by `[host, port]`.

use crate::client::{Client, Mode};
use crate::command::raw::RAW_COMMAND;
use crate::command::{self, Batch, Place, Routing, Shape};
use crate::config::Host;
use crate::php::classes::commands::{GeneralPath, MethodFn, scan_on};
use crate::php::classes::prelude::*;
use crate::php::phpredis::commands::{checked_values, false_with_warning, raw_values, submit, submit_row};
use crate::php::phpredis::versions::five;
use crate::routing::NodeBinding;

pub const METHODS: &[(&str, MethodFn)] = &[
    ("_masters", primaries),
    ("scan", scan),
    ("flushdb", |call| flush(call, "FLUSHDB")),
    ("flushall", |call| flush(call, "FLUSHALL")),
    ("rawcommand", raw_command),
    ("cluster", |call| forward(call, "CLUSTER")),
    ("config", |call| forward(call, "CONFIG")),
    ("pubsub", |call| forward(call, "PUBSUB")),
    ("slowlog", |call| forward(call, "SLOWLOG")),
];

/// Returns each place with the `[host, port]` of its node.
fn nodes(client: &Client, places: Vec<Place>) -> Result<Vec<(Place, Value<'static>)>> {
    let node = |place| match &client.executor.route(place, client.executor.deadline())?.server.host {
        Host::Tcp(name, port) => {
            Ok((place, Value::list([name.clone().into_bytes().into(), Value::Int((*port).into())])))
        }
        Host::Unix(_) => Err(Error::refused("a Cluster's node has no socket path")),
    };
    places.into_iter().map(node).collect()
}

/// Returns the primaries from a slot map that is read afresh.
fn read_nodes(client: &Client) -> Result<Vec<(Place, Value<'static>)>> {
    nodes(client, client.bindings()?.iter().map(|binding| binding.place).collect())
}

/// Implements `_masters()`. The list is read afresh, since programs go through it to reach every key.
fn primaries(call: &Call<'_>) -> Result<Zval> {
    to_zval(&Value::list(read_nodes(&call.state::<ClientObject>()?.client)?.into_iter().map(|(_, node)| node)))
}

/// Returns the place that the argument at `position` names: a key's slot, or the place of the node `[host, port]`.
/// Warns and returns `None` if it names neither.
fn place_of(call: &Call<'_>, client: &Client, position: usize) -> Result<Option<Place>> {
    let given = &call.arguments()[position];
    if given.is_string() || given.is_long() || given.is_double() {
        return Ok(Some(client.shard_of(&engine::cast_to_string(given)?)));
    }
    let wanted = Value::list(arguments::loose(call, given)?.items().take(2).cloned()).into_owned();
    let [(_, Value::Text(host)), (_, Value::Int(port))] = wanted.entries() else {
        engine::warning("Directed commands must be passed a key or [host,port] array")?;
        return Ok(None);
    };
    let find = |all: Vec<(Place, Value<'_>)>| all.into_iter().find(|(_, node)| *node == wanted).map(|(place, _)| place);
    let found = match find(nodes(client, client.executor.topology.known_node_places())?) {
        None => find(read_nodes(client)?),
        known => known,
    };
    if found.is_none() {
        engine::warning(&format!("Unknown node {}:{port}", String::from_utf8_lossy(host)))?;
    }
    Ok(found)
}

/// Directs the batch's last request to `place`. A known command with a key still goes to that key's slot, since any
/// other node would only redirect it.
fn direct_to(batch: &mut Batch, place: Place) {
    let Some(request) = batch.requests.last() else { return };
    let is_placed_by_key = request.spec.is_listed && batch.keys(request).next().is_some();
    if !is_placed_by_key && let Some(request) = batch.requests.last_mut() {
        request.routing = Routing::At(place);
    }
}

/// The general path of the commands whose first argument names a node.
pub struct NodePath;

impl GeneralPath for NodePath {
    fn run(call: &Call<'_>) -> Result<Zval> {
        let client = &call.state::<ClientObject>()?.client;
        // Both run before either is looked at, so that both can warn.
        let place = place_of(call, client, 0)?;
        let values = checked_values(call, client, 1)?;
        let (Some(place), Some(values)) = (place, values) else {
            return Ok(engine::boolean(false));
        };
        submit_row(call, client, &values[1..], |batch| {
            direct_to(batch, place);
            Ok(())
        })
    }
}

/// Sends a raw command to the node that the first argument names. `values` are as `raw_values` returns them.
fn send(call: &Call<'_>, values: &[Value<'_>; 2], shape: Shape) -> Result<Zval> {
    let client = &call.state::<ClientObject>()?.client;
    let Some(place) = place_of(call, client, 0)? else { return Ok(engine::boolean(false)) };
    submit(call, client, &RAW_COMMAND, values, |batch| {
        direct_to(batch, place);
        if let Some(request) = batch.requests.last_mut() {
            request.shape = shape;
        }
        Ok(())
    })
}

fn raw_command(call: &Call<'_>) -> Result<Zval> {
    let Some(values) = raw_values(call, 1)? else { return Ok(engine::boolean(false)) };
    send(call, &values, Shape::Any)
}

fn flush(call: &Call<'_>, name: &str) -> Result<Zval> {
    let words = values_of(call)?[1].truthy().then(|| "ASYNC".into());
    send(call, &[name.into(), Value::list(words)], Shape::Bool)
}

/// Sends the command `name` with the call's arguments, and returns the reply without reshaping it.
fn forward(call: &Call<'_>, name: &str) -> Result<Zval> {
    if call.state::<ClientObject>()?.client.mode() == Mode::Multi {
        return false_with_warning("Command can't be issued in MULTI mode");
    }
    let words = call.arguments()[1..].iter().map(|word| engine::cast_to_string(word).map(Value::from));
    send(call, &[name.into(), Value::list(words.collect::<Result<Vec<_>>>()?)], Shape::AnyNeverLiteral)
}

fn scan(call: &Call<'_>) -> Result<Zval> {
    let mut values = values_of(call)?;
    let client = &call.state::<ClientObject>()?.client;
    client.require_atomic("scan")?;
    let Some(place) = place_of(call, client, 1)? else { return Ok(engine::boolean(false)) };
    values.remove(1);
    values.push(Value::Null);
    five::start_scan_at_string_zero(&command::SCANS[0], &mut values);
    scan_on(call, &client.bound(NodeBinding { place, origin: None }), &command::SCANS[0], values)
}
