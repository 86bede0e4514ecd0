//! `onCall()` and `onEveryCall()`, and the object that their listeners are given.

use std::rc::Rc;

use super::holder::{HOLDER, holder_of};
use super::prelude::*;
use crate::observe::{Report, ReportQueue};
use crate::php::engine::{Property, StaticProperty};
use crate::php::exceptions;

const fn field(name: &'static str, php_type: &'static str, doc: &'static str) -> Property {
    Property { name, php_type, doc, is_public_readonly: true }
}

pub static CALL: Class = Class {
    properties: &[
        field("command", "string", "The Redis command, or PIPELINE or MULTI."),
        field("key", "string|null", "The first key of a single command, with the prefix."),
        field("servers", "array", "@var list<string> Those that it went to, as host:port."),
        field("startedAt", "float", "Unix time."),
        field("seconds", "float", "How long it took."),
        field("error", "string|null", "What failed, also if the caller got false or a miss."),
        field("cached", "bool", "Whether the cache answered all of it."),
    ],
    ..Class::new("RedisShard\\Call", engine::ClassKind::Final, "A call that has ended.", || vec![NO_CONSTRUCTOR])
};

const LISTENER: &[Param] =
    &[callable("listener").typed("callable|null").documented("(callable(\\RedisShard\\Call): mixed)|null")];

pub const ON_CALL: Method = Method::new(
    "onCall",
    LISTENER,
    "void",
    "Sets the function that is told of each call, also those of nodes and queues; null removes it.",
    on_call,
);

pub const ON_EVERY_CALL: Method = Method::new(
    "onEveryCall",
    LISTENER,
    "void",
    "Sets the function that is told of each call of every client in this request, phpredis's classes included.",
    on_every_call,
)
.on_class();

/// The holder of `onEveryCall()`'s listener.
pub static EVERY_CALL_HOLDER: StaticProperty = StaticProperty { class: &HOLDER, name: "ofEveryCall" };

fn on_call(call: &Call<'_>) -> Result<Zval> {
    values_of(call)?;
    let object = call.state::<ClientObject>()?;
    set_listener(&holder_of(&call.this())?, &call.arguments()[0], |reports| {
        reports.attach_to(&object.client.executor.state);
    })
}

fn on_every_call(call: &Call<'_>) -> Result<Zval> {
    values_of(call)?;
    if EVERY_CALL_HOLDER.get()?.is_null() {
        EVERY_CALL_HOLDER.set(engine::new_object(&HOLDER, Rc::new(()))?)?;
    }
    set_listener(&EVERY_CALL_HOLDER.get()?, &call.arguments()[0], ReportQueue::attach_to_all_clients)
}

fn set_listener(holder: &Zval, listener: &Zval, attach: impl FnOnce(&Rc<ReportQueue>)) -> Result<Zval> {
    if listener.is_null() {
        engine::set_object_state(holder, Rc::new(()));
        engine::set_held_value(holder, engine::null())?;
        return Ok(engine::null());
    }
    // A private method is callable only in the caller's scope. A closure keeps it callable later.
    let listener = engine::to_closure(listener)?;
    let reports = engine::state_of_object::<ReportQueue>(holder).unwrap_or_else(ReportQueue::open);
    attach(&reports);
    engine::set_object_state(holder, reports);
    engine::set_held_value(holder, listener)?;
    Ok(engine::null())
}

/// Calls the object's listener and that of `onEveryCall()` with their queued reports.
pub fn deliver_reports(call: &Call<'_>) -> Result<()> {
    deliver_to(&call.held(), "onCall")?;
    if ReportQueue::of_all_clients().is_some() {
        deliver_to(&EVERY_CALL_HOLDER.get()?, "onEveryCall")?;
    }
    Ok(())
}

/// An exception from the listener is logged, with the `method` that has set the listener.
fn deliver_to(holder: &Zval, method: &str) -> Result<()> {
    let Some(reports) = engine::state_of_object::<ReportQueue>(holder) else { return Ok(()) };
    reports.read(|report| {
        let listener = engine::held_value(holder);
        if listener.is_null() {
            return Ok(());
        }
        let Err(error) = engine::call_for_effect(&listener, &mut [to_object(report)?]) else { return Ok(()) };
        // Passing the exception on would cost the caller its result, such as a job that was just popped.
        let why = exceptions::describe(&engine::catch().ok_or(error)?)?;
        engine::log_error(&format!("redis_shard: the listener of {method}() threw {}", why.escape_ascii()));
        Ok(())
    })
}

fn to_object(Report { command, key, servers, started_at, took, error, is_cached }: Report) -> Result<Zval> {
    let object = engine::new_object(&CALL, Rc::new(()))?;
    // In the order of `CALL.properties`.
    let values = [
        command.as_str().into(),
        key.map_or(Value::Null, Value::from),
        Value::list(servers.iter().map(|server| server.as_str().into())),
        Value::Float(started_at.as_secs_f64()),
        Value::Float(took.as_secs_f64()),
        error.as_ref().map_or(Value::Null, |error| error.message().into()),
        Value::Bool(is_cached),
    ];
    for (property, value) in CALL.properties.iter().zip(&values) {
        engine::set_property(&object, None, property.name, to_zval(value)?);
    }
    Ok(object)
}
