//! What phpredis 5.3 accepts and 6 has dropped: the old names of methods, and some forms of arguments.

use crate::command::Command;
use crate::php::classes::prelude::*;
use crate::php::engine::Declaration;
use crate::php::phpredis::commands::run_row;
use crate::php::phpredis::connection_info::{self, ConnectTarget};

/// Each old name of a method of `Redis`, and its name in phpredis 6.
const RENAMED: [(&str, &str); 24] = [
    ("evaluate", "eval"),
    ("evaluateSha", "evalsha"),
    ("getKeys", "keys"),
    ("getMultiple", "mget"),
    ("lGet", "lindex"),
    ("lGetRange", "lrange"),
    ("lRemove", "lrem"),
    ("lSize", "lLen"),
    ("listTrim", "ltrim"),
    ("renameKey", "rename"),
    ("sContains", "sismember"),
    ("sGetMembers", "sMembers"),
    ("sRemove", "srem"),
    ("sSize", "scard"),
    ("sendEcho", "echo"),
    ("setTimeout", "expire"),
    ("substr", "getRange"),
    ("zDelete", "zRem"),
    ("zDeleteRangeByRank", "zRemRangeByRank"),
    ("zDeleteRangeByScore", "zRemRangeByScore"),
    ("zRemove", "zRem"),
    ("zRemoveRangeByScore", "zRemRangeByScore"),
    ("zReverseRange", "zRevRange"),
    ("zSize", "zCard"),
];

/// The rows whose key is followed by any number of members. phpredis 6 throws if there is none.
const TAKES_EMPTY_LIST: [&str; 11] =
    ["geoAdd", "geoHash", "geoPos", "hDel", "lPush", "rPush", "sAdd", "sMisMember", "sRem", "zAdd", "zRem"];

/// The parameters of `RedisSentinel`'s constructor. The first is 6's array of options, or 5's host.
pub const SENTINEL_PARAMS: &[Param] = &[
    loose("options", "array|string|null").or("null").secret(),
    int("port").or("26379"),
    float("timeout").or("0"),
    loose("persistent", "mixed").or("null"),
    int("retry_interval").or("0"),
    float("read_timeout").or("0"),
    loose("auth", "mixed").or("null").secret(),
];

/// Returns a copy of each renamed method under its old name. The copies are deprecated, as they are in phpredis 5.
pub fn renamed_methods(declared: &[Method]) -> Vec<Method> {
    let copy = |&(old_name, name): &(&'static str, &str)| {
        let method = declared.iter().find(|method| method.name.eq_ignore_ascii_case(name))?;
        let Declaration { params, details, .. } = method.as_phpredis?;
        let declaration = Declaration { params: params.clone(), is_deprecated: true, details: *details };
        Some(Method { name: old_name, as_phpredis: Some(Box::leak(Box::new(declaration))), ..*method })
    };
    RENAMED.iter().filter_map(copy).collect()
}

/// Returns the name in phpredis 6 of a method of `RedisArray` that needs several hosts, if `name` is an old one.
pub fn array_method(name: &[u8]) -> Option<&'static str> {
    Value::from(name).choice(&[("delete", "del"), ("getMultiple", "mget")]).ok()
}

/// Lets a method of `Redis` also take the arguments that it has in phpredis 5.
pub fn with_old_arguments(method: Method) -> Method {
    match method.name {
        "zinter" | "zunion" => Method { run: combine_or_store, checks_own_count: true, ..method },
        _ => with_empty_list(method),
    }
}

/// Lets a method that `TAKES_EMPTY_LIST` be called with only its key.
pub fn with_empty_list(method: Method) -> Method {
    Method { checks_own_count: takes_empty_list(&method), ..method }
}

fn takes_empty_list(method: &Method) -> bool {
    method.command.is_some_and(|row| TAKES_EMPTY_LIST.contains(&row.name))
}

/// Returns whether the call has spread an empty list after its key, as in `sAdd($key, ...[])`. It then gives false.
pub fn has_empty_list(call: &Call<'_>) -> bool {
    call.arguments().len() == 1 && takes_empty_list(call.method)
}

/// Runs `zinter()` or `zunion()`. In phpredis 5 they are the storing commands, and take the key to store to first.
fn combine_or_store(call: &Call<'_>) -> Result<Zval> {
    let stores = matches!(call.arguments(), [first, keys, ..] if !first.is_array() && keys.is_array());
    if !stores {
        return run_row(call);
    }
    let name = to_zval(&format!("{}store", call.method.name).as_str().into())?;
    let mut arguments: Vec<Zval> = call.arguments().iter().map(Zval::shallow_clone).collect();
    engine::call_method(&call.this(), &name, &mut arguments)
}

/// Reads the arguments of `new RedisSentinel($host, $port, …)`, which are `SENTINEL_PARAMS`.
pub fn sentinel_target(values: &[Value<'_>], default_port: i64) -> Result<ConnectTarget> {
    let number = |position: usize, what: &str, most: f64| match values[position].float().unwrap_or(0.0) {
        number if (0.0..=most).contains(&number) => Ok(number),
        _ => Err(Error::refused(format!("Invalid {what}"))),
    };
    let largest = f64::from(i32::MAX);
    number(1, "port", u16::MAX.into())?;
    Ok(ConnectTarget {
        host: String::from_utf8_lossy(values[0].bytes()).into_owned(),
        port: values[1].int().unwrap_or(default_port),
        timeout: number(2, "connect timeout", largest)?,
        read_timeout: number(5, "read timeout", largest)?,
        retry_interval: number(4, "retry interval", largest)? as i64,
        is_persistent: matches!(values[3], Value::Text(_)) || values[3].truthy(),
        credentials: connection_info::credentials(&values[6])?,
        ..ConnectTarget::default()
    })
}

/// Makes the string "0" start a scan, where 6 takes it for the end. Laravel 10 starts its scans that way, and would
/// flush no cache tag. A scan that has ended is not started again, since its cursor is the integer 0.
pub fn start_scan_at_string_zero(command: &Command, values: &mut [Value<'_>]) {
    for (param, value) in command.params.iter().zip(values) {
        if matches!(param.kind, ParamKind::Cursor) && *value == Value::from("0") {
            *value = Value::Null;
        }
    }
}
