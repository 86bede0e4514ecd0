//! The class `Redis`.
//!
//! `connect()` only changes which pooled connections the object borrows. It verifies the server at once, so that it
//! fails when phpredis would. That costs no round trip if the pool has a connection to that server.

use std::rc::Rc;
use std::time::Duration;

use super::casts::to_int;
use super::commands::{self, false_with_warning, raw_values, submit, submit_words};
use super::connection_info::{self, ConnectTarget, ConnectionInfo, REDIS_PORT, ServerIdentity, address_of, server_of};
use super::versions::{PhpredisVersion, five};
use super::{alias, errors, options, signatures, subscribe, switching, transaction};
use crate::alias::verify::responsive_place;
use crate::client::Mode;
use crate::client::verify::VerifyLevel;
use crate::command::raw::RAW_COMMAND;
use crate::command::{self, Batch, Shape};
use crate::config::Reconnect;
use crate::exec::Executor;
use crate::php::classes::commands::{MethodFn, result_of_batch};
use crate::php::classes::prelude::*;
use crate::php::engine::ClassKind;

const LARGEST_DB: i64 = i32::MAX as i64;

pub static CLASS: Class =
    Class { constants: options::redis_constants, ..Class::new("Redis", ClassKind::Serializable, "", declared_methods) };

const METHODS: &[(&str, MethodFn)] = &[
    ("__construct", |call| construct(call, REDIS_PORT, alias::open)),
    ("__destruct", |_| Ok(engine::null())),
    ("connect", |call| connect(call, false)),
    ("open", |call| connect(call, false)),
    ("pconnect", |call| connect(call, true)),
    ("popen", |call| connect(call, true)),
    ("close", close),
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
    ("getDBNum", |call| {
        read_if_connected(call, |_, executor| {
            Ok(Value::Int(address_of(executor).map_or(0, |address| address.db).into()))
        })
    }),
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
    let own = [METHODS, switching::METHODS, options::METHODS, transaction::METHODS, subscribe::METHODS];
    let of_6_2 = signatures::methods(include_str!("signatures/redis.txt"), &own, commands::method);
    of_6_2.into_iter().map(five::with_old_arguments).chain(PhpredisVersion::if_declared(methods_of_6_3)).collect()
}

pub fn methods_of_6_3() -> Vec<Method> {
    signatures::methods(include_str!("signatures/redis_6_3.txt"), &[], commands::method)
}

/// Constructs a `Redis` or a `RedisSentinel`, whose default port is `port`. `open` builds its state, and does not
/// connect.
pub fn construct(call: &Call<'_>, port: i64, open: fn(ConnectTarget) -> Result<Rc<ClientObject>>) -> Result<Zval> {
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
            (b"database", &Value::Int(db @ 0..=LARGEST_DB)) => target.db = Some(db as u32),
            (b"database", _) => return Err(invalid("database number")),
            (b"maxretries", &Value::Int(count @ 0..)) => reconnect.max_retries = count as u64,
            (b"maxretries", _) => return Err(invalid("max retries")),
            (b"backoff", Value::Array(_)) => options::set_backoff(&mut reconnect, value)?,
            (b"backoff", _) => return Err(invalid("backoff options")),
            _ => engine::warning(&format!("Skip unknown option '{}'", name.bytes().escape_ascii()))?,
        }
    }
    let object = open(target)?;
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
    let object = alias::open(target)?;
    let connection_info = ConnectionInfo::of(&object)?;
    // As in phpredis, a refused login fails the first command, and not `connect()`.
    if let Err(error) = connection_info.verify(&object.client.executor, VerifyLevel::Server)
        && error.kind() != ErrorKind::Auth
    {
        return Err(errors::for_connect(error));
    }
    connection_info.set_connected(true);
    call.set_state(object);
    Ok(engine::boolean(true))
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

fn is_connected(call: &Call<'_>) -> Result<Zval> {
    let Ok(object) = call.state::<ClientObject>() else { return Ok(engine::boolean(false)) };
    Ok(engine::boolean(ConnectionInfo::of(&object)?.is_connected(&object.client.executor)))
}

/// Implements a getter such as `getHost()`. It connects first if necessary, and returns false if that fails.
fn read_if_connected(call: &Call<'_>, read: fn(&ConnectionInfo, &Executor) -> Result<Value<'static>>) -> Result<Zval> {
    let Ok(object) = call.state::<ClientObject>() else { return Ok(engine::boolean(false)) };
    let connection_info = ConnectionInfo::of(&object)?;
    let executor = &object.client.executor;
    if !connection_info.is_connected(executor) && connection_info.verify(executor, VerifyLevel::Login).is_err() {
        return Ok(engine::boolean(false));
    }
    to_zval(&read(connection_info, executor)?)
}

fn persistent_id(connection_info: &ConnectionInfo, _: &Executor) -> Result<Value<'static>> {
    Ok(connection_info.target.persistent_id.clone().map_or(Value::Null, Value::from))
}

/// Implements `getAuth()`. An alias's own login is not the program's, and stays hidden.
fn login(connection_info: &ConnectionInfo, executor: &Executor) -> Result<Value<'static>> {
    let credentials = match &connection_info.alias {
        Some(alias) => alias.overrides.borrow().credentials.clone(),
        None => server_of(executor)?.credentials.clone(),
    };
    let Some(credentials) = credentials else { return Ok(Value::Null) };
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
        batch.add(responsive_place(executor), &[b"HELLO"]);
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
        (b"SELECT", [(_, db)]) if db.int().is_some() => switching::select(call, to_int(db)),
        (b"AUTH", [_] | [_, _]) => switching::auth(call, words),
        (b"READONLY" | b"READWRITE", []) if client.mode() == Mode::Atomic => client.with_batch(|batch| {
            batch.add(0, &[&name]);
            batch.requests[0].changes_connection_state = true;
            result_of_batch(client, batch)
        }),
        _ => submit(call, client, &RAW_COMMAND, &values, |batch| commands::route_as_one_server(client, batch)),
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
