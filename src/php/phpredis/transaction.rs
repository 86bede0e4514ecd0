//! Pipelines, transactions and watches of `Redis`.

use super::commands::{false_with_warning, submit_words};
use super::connection_info::ConnectionInfo;
use super::switching::Switch;
use crate::alias::transactions::{CrossShardMulti, execute_as_pipelines};
use crate::client::{Mode, verify};
use crate::command::{Batch, Shape};
use crate::exec::{Outcome, Response};
use crate::net::Affinity;
use crate::php::classes::commands::{MethodFn, begin};
use crate::php::classes::prelude::*;
use crate::php::classes::results::Results;

pub const METHODS: &[(&str, MethodFn)] = &[
    ("pipeline", |call| begin(call, Mode::Pipeline)),
    ("multi", multi),
    ("exec", exec),
    ("discard", discard),
    ("watch", watch),
    ("unwatch", unwatch),
    ("getMode", mode),
];

fn multi(call: &Call<'_>) -> Result<Zval> {
    match values_of(call)?[0].int() {
        None | Some(1) => begin(call, Mode::Multi),
        Some(2) => begin(call, Mode::Pipeline),
        Some(_) => false_with_warning("Unknown mode sent to Redis::multi"),
    }
}

pub fn mode(call: &Call<'_>) -> Result<Zval> {
    let client = &call.state::<ClientObject>()?.client;
    let mode = if client.is_in_pipeline() { Mode::Pipeline } else { client.mode() };
    Ok(engine::int(mode as i64))
}

fn exec(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    let client = &object.client;
    let connection_info = ConnectionInfo::of(&object)?;
    let mode = object.client.mode();
    if mode == Mode::Atomic {
        return Ok(engine::boolean(false));
    }
    client.with_batch(|batch| {
        let queued_db = connection_info.queued_db.take();
        if !client.end(batch)? {
            // A transaction inside a pipeline has ended, and the pipeline goes on.
            connection_info.queued_db.set(queued_db);
            return Ok(call.this());
        }
        let response = match connection_info.alias.as_ref().map(|alias| alias.cross_shard_multi) {
            _ if queued_db.is_some() => execute_with_select(&object, batch),
            Some(CrossShardMulti::Pipeline) => execute_as_pipelines(client, batch),
            _ => client.execute(batch),
        };
        let has_committed = || matches!(response.as_ref().map(|all| &all.outcomes[..]), Ok([Outcome::Committed(_)]));
        if let Some(db) = queued_db
            && (mode == Mode::Pipeline || has_committed())
        {
            let switch = Switch::Db(Some(db));
            switch.complete(call, &object, switch.executor(&object)?)?;
        }
        Results::new(client, batch, &response?).of_exec(mode)
    })
}

/// Executes a batch that contains a SELECT, which the pool does not know of. The connection is pinned, since a command
/// that was sent again on another connection would run in the old db. The connection is closed afterwards.
fn execute_with_select(object: &ClientObject, batch: &mut Batch) -> Result<Response> {
    let client = &object.client;
    let own_pin;
    let pin = match client.watched().first() {
        Some(&(_, pin)) => pin,
        None => {
            own_pin = verify::pin(&client.executor, 0)?;
            own_pin.id()
        }
    };
    let response = client.execute_on(Affinity::Pinned(pin), batch);
    client.executor.state.owner.close();
    response
}

fn discard(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    ConnectionInfo::of(&object)?.queued_db.take();
    Ok(engine::boolean(object.client.discard()))
}

/// Forgets a pipeline, transaction, watch or subscription.
pub fn forget(object: &ClientObject) -> Result<()> {
    let connection_info = ConnectionInfo::of(object)?;
    connection_info.queued_db.take();
    connection_info.split_calls.take();
    object.client.reset();
    Ok(())
}

/// Starts the WATCH at once, even in a pipeline. Watching earlier can only make the transaction abort more often.
fn watch(call: &Call<'_>) -> Result<Zval> {
    let values = values_of(call)?;
    let object = call.state::<ClientObject>()?;
    if values[0] == Value::list([]) {
        return Ok(engine::boolean(false));
    }
    if object.client.mode() == Mode::Multi {
        object.client.executor.state.last_error.replace(Some("ERR WATCH inside MULTI is not allowed".to_owned()));
        return Ok(engine::boolean(false));
    }
    object.client.watch(&values)?;
    true_or_queue_true(call, &object)
}

/// Ends the watches. Inside a transaction it has no effect, as on the server, where UNWATCH would run after the check.
fn unwatch(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    if object.client.mode() != Mode::Multi {
        object.client.unwatch();
    }
    true_or_queue_true(call, &object)
}

/// Returns true. In a pipeline or a transaction it queues a PING instead, so that `exec()` has a true for this call.
fn true_or_queue_true(call: &Call<'_>, object: &ClientObject) -> Result<Zval> {
    match object.client.mode() {
        Mode::Atomic => Ok(engine::boolean(true)),
        _ => submit_words(call, &object.client, &[b"PING"], Shape::Bool),
    }
}
