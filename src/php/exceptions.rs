//! The exception classes, and the conversion of an `Error` to an exception object.

use super::convert::arguments;
use super::engine::{self, Call, Class, Method, Property, Zval};
use crate::error::{Error, ErrorKind, Result};

const fn exception(name: &'static str, parent: &'static Class, doc: &'static str) -> Class {
    Class::new(name, engine::ClassKind::Exception(Some(parent)), doc, Vec::new)
}

static BASE: Class = Class {
    properties: &[
        Property { name: "results", php_type: "array|null", doc: "", is_public_readonly: false },
        Property { name: "failedShards", php_type: "array|null", doc: "", is_public_readonly: false },
    ],
    ..Class::new(
        "RedisShard\\Exception",
        engine::ClassKind::Exception(None),
        "The parent of this extension's exceptions; itself thrown for a call that is refused or past a limit.",
        || METHODS.to_vec(),
    )
};

#[rustfmt::skip]
const METHODS: &[Method] = &[
    Method::new("getResults", &[], "array<array-key, mixed>", "Each result or its own exception: by command after exec(), by key after mget(), else by shard.", |call| array_property(call, "results")),
    Method::new("getFailedShards", &[], "list<string>", "The addresses of the shards that failed.", |call| array_property(call, "failedShards")),
];

static CONNECTION: Class = exception(
    "RedisShard\\ConnectionException",
    &BASE,
    "The connect or the TLS handshake failed, or the link was lost.",
);
static AUTH: Class = exception("RedisShard\\AuthException", &CONNECTION, "The server refused the login.");
static OUTCOME_UNKNOWN: Class = exception(
    "RedisShard\\OutcomeUnknownException",
    &CONNECTION,
    "A write was sent and no reply came: it may have been applied.",
);
static SERVER: Class = exception(
    "RedisShard\\ServerException",
    &BASE,
    "The server answered with an error such as OOM, READONLY or NOPERM.",
);
static CROSS_SHARD: Class =
    exception("RedisShard\\CrossShardException", &BASE, "The keys must share a shard and do not. Nothing was sent.");
static POOL_EXHAUSTED: Class = exception(
    "RedisShard\\PoolExhaustedException",
    &BASE,
    "No shared socket came free in time, or every socket under the process's cap is pinned.",
);
static LOCK: Class = exception("RedisShard\\LockException", &BASE, "synchronized() did not get the lock, or lost it.");
static CLAIM_LOST: Class = exception(
    "RedisShard\\ClaimLostException",
    &BASE,
    "For on_error: a job's claim ran out while it was handled, so it may run twice.",
);
static JOB_TIMEOUT: Class =
    exception("RedisShard\\JobTimeoutException", &BASE, "Thrown inside a handler that has outlasted job_timeout.");

pub static CLASSES: [&Class; 10] = [
    &BASE,
    &CONNECTION,
    &AUTH,
    &OUTCOME_UNKNOWN,
    &SERVER,
    &CROSS_SHARD,
    &POOL_EXHAUSTED,
    &LOCK,
    &CLAIM_LOST,
    &JOB_TIMEOUT,
];

/// Returns a private property of the exception, or an empty array if the property is not set.
fn array_property(call: &Call<'_>, name: &str) -> Result<Zval> {
    let value = engine::property(&call.this(), Some(&BASE), name)?;
    Ok(if value.is_array() { value } else { engine::list_of([]) })
}

fn with_message(class: &str, message: &str) -> Result<Zval> {
    let object = engine::instantiate(class)?;
    engine::set_property(&object, None, "message", engine::string(message.as_bytes()));
    Ok(object)
}

/// Builds the exception object for `error`. Fails for a `Userland` error, whose exception is pending in the engine.
pub fn to_object(error: &Error) -> Result<Zval> {
    engine::catching_fatal(|| build(error))
}

fn build(error: &Error) -> Result<Zval> {
    let class = match error.kind() {
        ErrorKind::Userland => return Err(error.clone()),
        ErrorKind::Value => return with_message("ValueError", error.message()),
        ErrorKind::Type => return with_message("TypeError", error.message()),
        ErrorKind::Refused | ErrorKind::Unconstructed | ErrorKind::Immovable => &BASE,
        ErrorKind::Connection | ErrorKind::Misconfigured => &CONNECTION,
        ErrorKind::Auth => &AUTH,
        ErrorKind::OutcomeUnknown => &OUTCOME_UNKNOWN,
        ErrorKind::Server => &SERVER,
        ErrorKind::CrossShard => &CROSS_SHARD,
        ErrorKind::PoolExhausted => &POOL_EXHAUSTED,
        ErrorKind::Lock => &LOCK,
        ErrorKind::ClaimLost => &CLAIM_LOST,
        ErrorKind::JobTimeout => &JOB_TIMEOUT,
    };
    let object = with_message(class.name, error.message())?;
    let shards = engine::list_of(error.shards().iter().map(|shard| engine::string(shard.as_bytes())));
    engine::set_property(&object, Some(&BASE), "failedShards", shards);
    Ok(object)
}

/// Builds the exception object for `error`, with the `results` that `getResults()` returns. PHP's own errors cannot
/// carry results.
pub fn with_results(error: &Error, results: Zval) -> Result<Zval> {
    let object = to_object(error)?;
    if !matches!(error.kind(), ErrorKind::Value | ErrorKind::Type) {
        engine::set_property(&object, Some(&BASE), "results", results);
    }
    Ok(object)
}

/// Throws `error`, unless userland code has thrown already. Returns the error that stands for the pending exception.
pub fn throw(error: &Error, results: Option<Zval>) -> Error {
    let object = match results {
        Some(results) => with_results(error, results),
        None => to_object(error),
    };
    if let Ok(object) = object {
        engine::throw(object);
    }
    engine::userland_error()
}

/// Throws the `ArgumentCountError` for a call with the wrong number of arguments or an unknown named argument.
#[cold]
pub fn throw_wrong_count(call: &mut Call<'_>) -> Zval {
    call.hide_secrets();
    wrong_count_error(call);
    engine::null()
}

/// Throws as `throw_wrong_count` does, for a method that `checks_own_count`.
pub fn check_count(call: &Call<'_>) -> Result<()> {
    if arguments::is_count_right(call) { Ok(()) } else { Err(wrong_count_error(call)) }
}

fn wrong_count_error(call: &Call<'_>) -> Error {
    if call.has_unknown_named_arguments() {
        let message = format!("{}::{}() does not accept unknown named parameters", call.class_name(), call.method.name);
        throw_as("ArgumentCountError", &message);
    } else {
        let params = call.method.params;
        let most = params.last().is_none_or(|last| !last.is_variadic).then_some(params.len());
        engine::throw_wrong_count(params.iter().filter(|param| param.is_required()).count(), most);
    }
    engine::userland_error()
}

pub fn throw_as(class: &str, message: &str) {
    if let Ok(object) = engine::catching_fatal(|| with_message(class, message)) {
        engine::throw(object);
    }
}

pub fn class_of(exception: &Zval) -> Result<Vec<u8>> {
    let class = engine::call_function("get_debug_type", &mut [exception.shallow_clone()])?;
    Ok(engine::bytes_of(&class).unwrap_or_default().to_vec())
}

/// Returns an exception's class and message, for the log.
pub fn describe(exception: &Zval) -> Result<Vec<u8>> {
    let class = class_of(exception)?;
    let message = engine::property(exception, None, "message")?;
    Ok([&class, engine::bytes_of(&message).unwrap_or_default()].join(&b": "[..]))
}
