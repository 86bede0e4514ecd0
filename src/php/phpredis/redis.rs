//! The class `Redis`.
//!
//! `connect()`, `auth()` and `select()` only change which pooled connections the object borrows. Each verifies the
//! change at once, so that it fails when phpredis would. That costs no round trip if a pooled connection already has
//! that server, login or db.

use std::sync::Arc;
use std::time::Duration;

use super::casts::to_int;
use super::commands::{self, false_with_warning, raw_values, submit, submit_words};
use super::connection_info::{self, ConnectTarget, ConnectionInfo, REDIS_PORT, ServerIdentity, address_of, server_of};
use super::versions::{Version, five};
use super::{errors, options, signatures, subscribe, transaction};
use crate::client::verify::{self, VerifyLevel};
use crate::client::{Mode, executor_for_addresses};
use crate::command::raw::RAW_COMMAND;
use crate::command::{self, Batch, Shape};
use crate::config::{Address, Reconnect, Source};
use crate::error::TransportFault;
use crate::exec::Executor;
use crate::php::classes::commands::{MethodFn, result_of_batch};
use crate::php::classes::prelude::*;
use crate::php::engine::ClassKind;
use crate::resp::ErrorLine;

const LARGEST_DB: i64 = i32::MAX as i64;

pub static CLASS: Class =
    Class { constants: options::redis_constants, ..Class::new("Redis", ClassKind::Serializable, "", declared_methods) };

const METHODS: &[(&str, MethodFn)] = &[
    ("__construct", |call| construct(call, REDIS_PORT)),
    ("__destruct", |_| Ok(engine::null())),
    ("connect", |call| connect(call, false)),
    ("open", |call| connect(call, false)),
    ("pconnect", |call| connect(call, true)),
    ("popen", |call| connect(call, true)),
    ("auth", |call| auth(call, &values_of(call)?[0])),
    ("select", |call| select(call, to_int(&values_of(call)?[0]))),
    ("close", close),
    ("reset", reset),
    ("isConnected", is_connected),
    ("getHost", |call| {
        read_if_connected(call, |connection_info, _| Ok(connection_info.target.host.clone().into_bytes().into()))
    }),
    ("getPort", |call| read_if_connected(call, |connection_info, _| Ok(Value::Int(connection_info.target.port)))),
    ("getTimeout", |call| {
        read_if_connected(call, |connection_info, _| Ok(Value::Float(connection_info.target.timeout)))
    }),
    ("getReadTimeout", |call| {
        read_if_connected(call, |connection_info, _| Ok(Value::Float(connection_info.read_timeout.get())))
    }),
    ("getDBNum", |call| read_if_connected(call, |_, executor| Ok(Value::Int(address_of(executor)?.db.into())))),
    ("getPersistentID", |call| read_if_connected(call, persistent_id)),
    ("getAuth", |call| read_if_connected(call, login)),
    ("serverName", |call| server_identity(call, |identity| &identity.name)),
    ("serverVersion", |call| server_identity(call, |identity| &identity.version)),
    ("rawcommand", raw_command),
    ("debug", debug),
    ("sortAsc", |call| sort(call, "ASC", false)),
    ("sortAscAlpha", |call| sort(call, "ASC", true)),
    ("sortDesc", |call| sort(call, "DESC", false)),
    ("sortDescAlpha", |call| sort(call, "DESC", true)),
];

pub fn declared_methods() -> Vec<Method> {
    let own = [METHODS, options::METHODS, transaction::METHODS, subscribe::METHODS];
    let of_6_2 = signatures::methods(include_str!("signatures/redis.txt"), &own, commands::method);
    of_6_2.into_iter().map(five::with_old_arguments).chain(Version::if_declared(methods_of_6_3)).collect()
}

pub fn methods_of_6_3() -> Vec<Method> {
    signatures::methods(include_str!("signatures/redis_6_3.txt"), &[], commands::method)
}

/// Constructs a `Redis` or a `RedisSentinel`, whose default port is `port`. It does not connect.
pub fn construct(call: &Call<'_>, port: i64) -> Result<Zval> {
    let mut target = ConnectTarget { host: "127.0.0.1".to_owned(), port, ..ConnectTarget::default() };
    let mut reconnect = Reconnect::every(Duration::ZERO);
    for (name, value) in values_of(call)?[0].entries().iter().filter(|(name, _)| matches!(name, Value::Text(_))) {
        let number = value.float().filter(|_| !matches!(value, Value::Text(_)));
        let invalid = |what| Error::value(format!("Invalid {what}"));
        match (&name.bytes().to_ascii_lowercase()[..], value) {
            (b"host", Value::Text(host)) => target.host = String::from_utf8_lossy(host).into_owned(),
            (b"host", _) => return Err(invalid("host")),
            (b"port", Value::Int(port)) => target.port = *port,
            (b"port", _) => return Err(invalid("port")),
            (b"connecttimeout", _) => target.timeout = number.ok_or_else(|| invalid("connect timeout"))?,
            (b"readtimeout", _) => target.read_timeout = number.ok_or_else(|| invalid("read timeout"))?,
            (b"retryinterval", _) if number.is_some() => {}
            (b"retryinterval", _) => return Err(invalid("retry interval")),
            (b"persistent", Value::Text(id)) => {
                target.is_persistent = true;
                target.persistent_id = Some(id.to_vec());
            }
            (b"persistent", _) => target.is_persistent = value.truthy(),
            (b"ssl", Value::Array(_)) => target.set_stream_context(value),
            (b"ssl", _) => return Err(invalid("SSL context options")),
            (b"auth", Value::Text(_) | Value::Array(_)) => target.credentials = connection_info::credentials(value)?,
            (b"auth", _) => return Err(invalid("auth credentials")),
            (b"database", &Value::Int(db @ 0..=LARGEST_DB)) => target.db = db as u32,
            (b"database", _) => return Err(invalid("database number")),
            (b"maxretries", &Value::Int(count @ 0..)) => reconnect.max_retries = count as u64,
            (b"maxretries", _) => return Err(invalid("max retries")),
            (b"backoff", Value::Array(_)) => options::set_backoff(&mut reconnect, value)?,
            (b"backoff", _) => return Err(invalid("backoff options")),
            _ => engine::warning(&format!("Skip unknown option '{}'", name.bytes().escape_ascii()))?,
        }
    }
    let object = target.open(None)?;
    object.client.executor.state.options.borrow_mut().reconnect = Some(reconnect);
    call.set_state(object);
    Ok(engine::null())
}

/// Implements `connect()` and `pconnect()`. As in phpredis, the options are reset, and after a failure the object has
/// no server at all.
fn connect(call: &Call<'_>, is_persistent: bool) -> Result<Zval> {
    let values = values_of(call)?;
    let timeout = values[2].float().unwrap_or(0.0);
    let retry_millis = values[4].float().unwrap_or(0.0);
    let read_timeout = values[5].float().unwrap_or(0.0);
    let invalid = |what| Error::value(format!("Invalid {what}"));
    let largest = f64::from(i32::MAX);
    if timeout > largest {
        return Err(invalid("connect timeout"));
    }
    if read_timeout > largest {
        return Err(invalid("read timeout"));
    }
    if retry_millis > largest || retry_millis < 0.0 {
        return Err(invalid("retry interval"));
    }
    let host = String::from_utf8_lossy(values[0].bytes()).into_owned();
    let is_path = host.starts_with('/') || host.contains(":///");
    let port = match values[1].int() {
        None | Some(-1) if is_path => -1,
        None | Some(-1 | 0) if !is_path => REDIS_PORT,
        given => given.unwrap_or(0),
    };
    let persistent_id = (is_persistent && !values[3].is_null()).then(|| values[3].bytes().to_vec());
    let credentials = match values[6].get("auth") {
        Some(auth) => connection_info::credentials(auth)?,
        None => None,
    };
    let retry_interval = to_int(&values[4]);
    let mut target = ConnectTarget {
        host,
        port,
        timeout,
        read_timeout,
        retry_interval,
        is_persistent,
        persistent_id,
        credentials,
        ..ConnectTarget::default()
    };
    call.clear_state();
    target.set_stream_context(values[6].get("stream").unwrap_or(&Value::Null));
    let object = target.open(None)?;
    // As in phpredis, a refused login fails the first command, and not `connect()`.
    if let Err(error) = verify::verify_shards(&object.client.executor, &[0], VerifyLevel::Server)
        && error.kind() != ErrorKind::Auth
    {
        return Err(errors::for_connect(error));
    }
    ConnectionInfo::of(&object)?.set_connected(true);
    call.set_state(object);
    Ok(engine::boolean(true))
}

/// Returns an executor with the object's options and connections, for its address with another login or db.
pub fn executor_at(object: &ClientObject, change: impl FnOnce(&mut Address)) -> Result<Executor> {
    let mut address = address_of(&object.client.executor)?.clone();
    change(&mut address);
    executor_for_addresses(vec![address], object.client.executor.state.clone())
}

/// Makes `$this` send its later commands through `executor`.
pub fn switch_to(call: &Call<'_>, object: &ClientObject, executor: Executor) {
    call.set_state(ClientObject::with_attachment(object.client.moved_to(executor), object.attachment.clone()));
}

/// Verifies the executor's login or db. Returns false, and sets the last error, for an error reply that phpredis
/// returns false for. Any other failure is an `Err`.
fn is_verified(executor: &Executor, level: VerifyLevel) -> Result<bool> {
    let Err(error) = verify::verify_shards(executor, &[0], level) else { return Ok(true) };
    match error.fault() {
        Some(TransportFault::SetupRefused(message)) if ErrorLine(message.as_bytes()).is_about_command() => {
            executor.state.last_error.replace(Some(message.clone()));
            Ok(false)
        }
        _ => Err(error),
    }
}

fn switch_if_verified(call: &Call<'_>, object: &ClientObject, executor: Executor, level: VerifyLevel) -> Result<Zval> {
    let is_verified = is_verified(&executor, level)?;
    if is_verified {
        switch_to(call, object, executor);
    }
    Ok(engine::boolean(is_verified))
}

fn require_no_subscription(object: &ClientObject, method: &str) -> Result<()> {
    if object.client.is_subscribed() {
        return Err(Error::refused(format!("{method}() cannot be used inside a subscription")));
    }
    Ok(())
}

/// Fails if keys are watched. `what` is an operation that would leave the connection that holds the WATCH.
fn require_no_watch(object: &ClientObject, what: &str) -> Result<()> {
    if !object.client.watched().is_empty() {
        return Err(Error::refused(format!("{what} cannot be used while keys are watched: call it before watch()")));
    }
    Ok(())
}

fn auth(call: &Call<'_>, given: &Value<'_>) -> Result<Zval> {
    let credentials = connection_info::credentials(given)?;
    let object = call.state::<ClientObject>()?;
    if credentials.is_none() {
        return Ok(engine::boolean(false));
    }
    object.client.require_atomic("auth")?;
    require_no_subscription(&object, "auth")?;
    require_no_watch(&object, "auth()")?;
    let before = server_of(&object.client.executor)?;
    let server = Arc::new(before.with_credentials(credentials));
    object.client.executor.state.owner.change_login(before, &server);
    let executor = executor_at(&object, |address| address.source = Source::Fixed(server))?;
    switch_if_verified(call, &object, executor, VerifyLevel::Login)
}

fn select(call: &Call<'_>, db: i64) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    let Ok(db) = i32::try_from(db).and_then(u32::try_from) else { return Ok(engine::boolean(false)) };
    require_no_subscription(&object, "select")?;
    let client = &object.client;
    let executor = executor_at(&object, |address| address.db = db)?;
    if client.mode() == Mode::Pipeline {
        require_no_watch(&object, "select() in a pipeline")?;
    }
    match client.mode() {
        Mode::Atomic => switch_if_verified(call, &object, executor, VerifyLevel::Db),
        Mode::Multi if client.is_in_pipeline() => {
            Err(Error::refused("select() cannot be used in a transaction inside a pipeline"))
        }
        // The db is verified before the SELECT is queued, since it decides where the later commands run.
        _ if !is_verified(&executor, VerifyLevel::Db)? => Ok(engine::boolean(false)),
        _ => {
            ConnectionInfo::of(&object)?.queued_db.set(Some(db));
            submit_words(call, client, &[b"SELECT", db.to_string().as_bytes()], Shape::Bool)
        }
    }
}

pub fn close(call: &Call<'_>) -> Result<Zval> {
    let Ok(object) = call.state::<ClientObject>() else { return Ok(engine::boolean(false)) };
    let connection_info = ConnectionInfo::of(&object)?;
    let owner = &object.client.executor.state.owner;
    transaction::forget(&object)?;
    owner.return_shared();
    owner.close();
    connection_info.set_connected(false);
    Ok(engine::boolean(true))
}

fn reset(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    transaction::forget(&object)?;
    // Releasing closes a connection that has a client name or other state of its own.
    object.client.executor.state.owner.release();
    switch_if_verified(call, &object, executor_at(&object, |address| address.db = 0)?, VerifyLevel::Login)
}

fn is_connected(call: &Call<'_>) -> Result<Zval> {
    let Ok(object) = call.state::<ClientObject>() else { return Ok(engine::boolean(false)) };
    Ok(engine::boolean(ConnectionInfo::of(&object)?.is_connected(&object.client.executor)))
}

/// Implements a getter such as `getHost()`. It connects first if necessary, and returns false if that fails.
fn read_if_connected(call: &Call<'_>, read: fn(&ConnectionInfo, &Executor) -> Result<Value<'static>>) -> Result<Zval> {
    let Ok(object) = call.state::<ClientObject>() else { return Ok(engine::boolean(false)) };
    let connection_info = ConnectionInfo::of(&object)?;
    let executor = &object.client.executor;
    if !connection_info.is_connected(executor) && verify::verify_shards(executor, &[0], VerifyLevel::Login).is_err() {
        return Ok(engine::boolean(false));
    }
    to_zval(&read(connection_info, executor)?)
}

fn persistent_id(connection_info: &ConnectionInfo, _: &Executor) -> Result<Value<'static>> {
    Ok(connection_info.target.persistent_id.clone().map_or(Value::Null, Value::from))
}

fn login(_: &ConnectionInfo, executor: &Executor) -> Result<Value<'static>> {
    let Some(credentials) = &server_of(executor)?.credentials else { return Ok(Value::Null) };
    let password = Value::from(credentials.secret().bytes.clone());
    Ok(match credentials.user.clone() {
        Some(user) => Value::list([user.into(), password]),
        None => password,
    })
}

/// Returns the server's name or version. The first call asks the server with HELLO.
fn server_identity(call: &Call<'_>, pick: fn(&ServerIdentity) -> &Value<'static>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    let executor = &object.client.executor;
    let known = &ConnectionInfo::of(&object)?.identity;
    if known.get().is_none() {
        object.client.require_atomic(call.method.name)?;
        let mut batch = Batch::default();
        batch.add(0, &[b"HELLO"]);
        match executor.send(batch, executor.deadline()).reply(0) {
            Ok(reply) => {
                let field = |name| reply.field(name).bytes().map_or(Value::Bool(false), |text| text.to_vec().into());
                known.get_or_init(|| ServerIdentity { name: field("server"), version: field("version") });
            }
            Err(error) => {
                object.client.tolerate(&error, None, None)?;
            }
        }
    }
    known.get().map_or(Ok(engine::boolean(false)), |identity| to_zval(pick(identity)))
}

/// Implements `rawCommand()`. SELECT and AUTH go to `select` and `auth`, and READONLY and READWRITE are marked, so that
/// the pool knows the connection's state.
fn raw_command(call: &Call<'_>) -> Result<Zval> {
    let Some(values) = raw_values(call, 0)? else { return Ok(engine::boolean(false)) };
    let object = call.state::<ClientObject>()?;
    let words = &values[1];
    let client = &object.client;
    let name = values[0].bytes().to_ascii_uppercase();
    match (&name[..], words.entries()) {
        (b"SELECT", [(_, db)]) if db.int().is_some() => select(call, to_int(db)),
        (b"AUTH", [_] | [_, _]) => auth(call, words),
        (b"READONLY" | b"READWRITE", []) if client.mode() == Mode::Atomic => client.with_batch(|batch| {
            batch.add(0, &[&name]);
            batch.requests[0].changes_connection_state = true;
            result_of_batch(client, batch)
        }),
        _ => submit(call, client, &RAW_COMMAND, &values, |_| Ok(())),
    }
}

fn debug(call: &Call<'_>) -> Result<Zval> {
    let values = values_of(call)?;
    let object = call.state::<ClientObject>()?;
    submit_words(
        call,
        &object.client,
        &[b"DEBUG", &object.client.executor.prefixed(values[0].bytes()).full],
        Shape::Text,
    )
}

/// Implements the deprecated forms of `sort()`, such as `sortAsc()`. Unlike `sort()`, they prefix the key that they
/// store to.
fn sort(call: &Call<'_>, order: &'static str, is_alphabetical: bool) -> Result<Zval> {
    let values = values_of(call)?;
    let object = call.state::<ClientObject>()?;
    let Some(row) = command::find(b"sort") else { return false_with_warning("there is no SORT") };
    let if_given = |value: &Value<'_>, option| if value.bytes().is_empty() { Value::Null } else { option };
    let has_limit = values[3..5].iter().all(|bound| bound.int().is_some_and(|bound| bound >= 0));
    let options = Value::map([
        ("BY", if_given(&values[1], values[1].clone())),
        ("GET", values[2].clone()),
        ("LIMIT", if has_limit { Value::list(values[3..5].to_vec()) } else { Value::Null }),
        ("SORT", order.into()),
        ("ALPHA", Value::Bool(is_alphabetical)),
        ("STORE", if_given(&values[5], object.client.executor.prefixed(values[5].bytes()).full.into())),
    ]);
    submit(call, &object.client, row, &[values[0].clone(), options], |_| Ok(()))
}
