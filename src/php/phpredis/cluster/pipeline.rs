//! The pipelines of `RedisCluster`, which phpredis lacks. All nodes get their commands at once.

use super::transaction::{items, join_split_calls};
use crate::client::{Client, Mode};
use crate::command::Batch;
use crate::php::classes::commands::begin;
use crate::php::classes::prelude::*;
use crate::php::classes::results::Results;
use crate::php::phpredis::connection_info::ConnectionInfo;
use crate::php::phpredis::signatures;

/// Returns the method `pipeline()`. It is undeclared, as no version of phpredis declares it.
pub fn methods() -> Vec<Method> {
    signatures::methods("pipeline(): RedisCluster", &[&[("pipeline", |call| begin(call, Mode::Pipeline))]], |_| None)
}

/// Begins a transaction inside the open pipeline. Its keys must share a slot.
pub fn begin_transaction(call: &Call<'_>, client: &Client) -> Result<Zval> {
    if !client.watched().is_empty() {
        return Err(Error::refused("multi() cannot be used inside a pipeline while keys are watched"));
    }
    begin(call, Mode::Multi)
}

/// Implements `exec()` in a pipeline.
pub fn exec(call: &Call<'_>, object: &ClientObject) -> Result<Zval> {
    let client = &object.client;
    let connection_info = ConnectionInfo::of(object)?;
    client.with_batch(|batch| {
        let mut split_calls = connection_info.split_calls.take();
        if !client.end(batch)? {
            // A transaction inside the pipeline has ended, and the pipeline goes on.
            connection_info.split_calls.replace(split_calls);
            return Ok(call.this());
        }
        check_node_commands(batch)?;
        let response = client.execute(batch)?;
        let results = Results::new(client, batch, &response).of_exec(Mode::Pipeline)?;
        if split_calls.is_empty() {
            return Ok(results);
        }
        for split_call in &mut split_calls {
            split_call.count_transactions_as_one(&batch.transactions);
        }
        join_split_calls(&items(&results), &split_calls)
    })
}

/// Refuses a transaction in which a command for one node could run on another.
fn check_node_commands(batch: &Batch) -> Result<()> {
    for range in &batch.transactions {
        let mut places = batch.requests[range.clone()].iter().map(|request| request.routing.chosen_place());
        let first = places.next();
        if places.any(|place| Some(place) != first) {
            return Err(Error::refused("a transaction in a pipeline cannot mix a command for one node with others"));
        }
    }
    Ok(())
}
