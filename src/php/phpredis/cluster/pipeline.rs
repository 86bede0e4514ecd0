//! The pipelines of `RedisCluster`, which phpredis lacks. All nodes get their commands at once.

use super::transaction::{items, join_split_calls};
use crate::client::{Client, Mode};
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
