//! phpredis's client-side methods and constants, for `RedisShard` and `Node`.

use super::prelude::*;
use crate::command::param::stored;
use crate::config::Serializer;
use crate::php::convert::serializer;
use crate::php::engine::Constant::{self, Int, Word};

const OPT_SERIALIZER: i64 = 1;
const OPT_PREFIX: i64 = 2;
const OPT_READ_TIMEOUT: i64 = 3;
const OPT_SCAN: i64 = 4;
const OPT_TCP_KEEPALIVE: i64 = 6;
const OPT_COMPRESSION: i64 = 7;
const OPT_REPLY_LITERAL: i64 = 8;
const OPT_NULL_MULTIBULK_AS_NULL: i64 = 10;

pub const CONSTANTS: &[(&str, Constant)] = &[
    ("ATOMIC", Int(0)),
    ("MULTI", Int(1)),
    ("PIPELINE", Int(2)),
    ("OPT_SERIALIZER", Int(OPT_SERIALIZER)),
    ("OPT_PREFIX", Int(OPT_PREFIX)),
    ("OPT_READ_TIMEOUT", Int(OPT_READ_TIMEOUT)),
    ("OPT_SCAN", Int(OPT_SCAN)),
    ("OPT_TCP_KEEPALIVE", Int(OPT_TCP_KEEPALIVE)),
    ("OPT_COMPRESSION", Int(OPT_COMPRESSION)),
    ("OPT_REPLY_LITERAL", Int(OPT_REPLY_LITERAL)),
    ("OPT_NULL_MULTIBULK_AS_NULL", Int(OPT_NULL_MULTIBULK_AS_NULL)),
    ("SERIALIZER_NONE", Int(Serializer::None as i64)),
    ("SERIALIZER_PHP", Int(Serializer::Php as i64)),
    ("SERIALIZER_IGBINARY", Int(Serializer::Igbinary as i64)),
    ("SERIALIZER_JSON", Int(Serializer::Json as i64)),
    ("COMPRESSION_NONE", Int(0)),
    ("SCAN_NORETRY", Int(0)),
    ("SCAN_RETRY", Int(1)),
    ("SCAN_PREFIX", Int(2)),
    ("SCAN_NOPREFIX", Int(3)),
    ("REDIS_NOT_FOUND", Int(0)),
    ("REDIS_STRING", Int(1)),
    ("REDIS_SET", Int(2)),
    ("REDIS_LIST", Int(3)),
    ("REDIS_ZSET", Int(4)),
    ("REDIS_HASH", Int(5)),
    ("REDIS_STREAM", Int(6)),
    ("BEFORE", Word("before")),
    ("AFTER", Word("after")),
    ("LEFT", Word("left")),
    ("RIGHT", Word("right")),
];

const OPTION: &[Param] = &[int("option"), loose("value", "mixed")];
const KEY: &[Param] = &[key("key")];
const VALUE: &[Param] = &[stored("value")];
const BYTES: &[Param] = &[text("value")];

#[rustfmt::skip]
pub const METHODS: &[Method] = &[
    Method::new("setOption", OPTION, "bool", "Changes an OPT_* option, for this object and its nodes.", set_option),
    Method::new("getOption", OPTION.split_at(1).0, "mixed", "Reads an OPT_* option.", get_option),
    Method::new("getLastError", &[], "string|null", "Gives the last error reply.", last_error),
    Method::new("clearLastError", &[], "bool", "Forgets the last error reply.", clear_last_error),
    Method::new("isConnected", &[], "bool", "Always true: connections open when they are needed.", |call| call.state::<ClientObject>().map(|_| engine::boolean(true))),
    Method::new("close", &[], "bool", "Closes this object's connections; the next command reconnects.", close),
    Method::new("_prefix", KEY, "string", "Puts the prefix before a key.", prefix),
    Method::new("_serialize", VALUE, "string", "Gives a value as it would be stored.", serialize),
    Method::new("_unserialize", BYTES, "mixed", "Gives the value that stored bytes stand for.", unserialize),
    Method::new("_pack", VALUE, "string", "Another name for _serialize().", serialize),
    Method::new("_unpack", BYTES, "mixed", "Another name for _unserialize().", unserialize),
];

fn unknown(option: &Value<'_>) -> Error {
    Error::value(format!(
        "option {} is not supported: see the OPT_* constants of RedisShard",
        option.int().unwrap_or(0)
    ))
}

fn set_option(call: &Call<'_>) -> Result<Zval> {
    let (object, values) = (call.state::<ClientObject>()?, values_of(call)?);
    let (mut options, value) = (object.handle.client.shared.options.borrow_mut(), &values[1]);
    match values[0].int().unwrap_or(0) {
        OPT_SERIALIZER => {
            let chosen = about("value", Serializer::parse(value))?;
            serializer::check_available(chosen)?;
            options.format.serializer = chosen;
        }
        OPT_PREFIX if value.is_null() => options.prefix.clear(),
        OPT_PREFIX => options.prefix = about("value", value.binary())?,
        // Daemons pass -1 so that blocking commands may wait, which here they always may.
        OPT_READ_TIMEOUT if value.float().is_some_and(|seconds| seconds <= 0.0) => {}
        OPT_READ_TIMEOUT => options.read_timeout = about("value", value.positive_seconds())?,
        OPT_SCAN => match about("value", value.int_between(0, 3))? {
            retries @ ..2 => options.scan_retries = retries == 1,
            prefixes => options.scan_prefixes = prefixes == 2,
        },
        // Heartbeats do its job.
        OPT_TCP_KEEPALIVE => {}
        OPT_COMPRESSION if value.truthy() => return Err(Error::value("compression is not supported")),
        OPT_COMPRESSION => {}
        OPT_REPLY_LITERAL => options.format.literal_status = value.truthy(),
        OPT_NULL_MULTIBULK_AS_NULL => options.format.nil_array_as_null = value.truthy(),
        _ => return Err(unknown(&values[0])),
    }
    Ok(engine::boolean(true))
}

fn get_option(call: &Call<'_>) -> Result<Zval> {
    let (object, values) = (call.state::<ClientObject>()?, values_of(call)?);
    let options = object.handle.client.options();
    let value = match values[0].int().unwrap_or(0) {
        OPT_SERIALIZER => Value::Int(options.format.serializer as i64),
        OPT_PREFIX if options.prefix.is_empty() => Value::Null,
        OPT_PREFIX => options.prefix.clone().into(),
        OPT_READ_TIMEOUT => Value::Float(options.read_timeout.as_secs_f64()),
        OPT_SCAN => Value::Int(i64::from(options.scan_retries) + 2 * i64::from(options.scan_prefixes)),
        OPT_TCP_KEEPALIVE | OPT_COMPRESSION => Value::Int(0),
        OPT_REPLY_LITERAL => Value::Int(options.format.literal_status.into()),
        OPT_NULL_MULTIBULK_AS_NULL => Value::Int(options.format.nil_array_as_null.into()),
        _ => return Err(unknown(&values[0])),
    };
    drop(options);
    to_zval(&value)
}

fn last_error(call: &Call<'_>) -> Result<Zval> {
    let error = call.state::<ClientObject>()?.handle.client.shared.last_error.borrow().clone();
    text_or_null(error)
}

fn clear_last_error(call: &Call<'_>) -> Result<Zval> {
    call.state::<ClientObject>()?.handle.client.shared.last_error.take();
    Ok(engine::boolean(true))
}

fn close(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    object.handle.reset();
    object.nodes.borrow().values().for_each(|node| node.handle.reset());
    object.handle.client.shared.owner.close();
    Ok(engine::boolean(true))
}

fn prefix(call: &Call<'_>) -> Result<Zval> {
    let (object, values) = (call.state::<ClientObject>()?, values_of(call)?);
    to_zval(&object.handle.client.prefixed(values[0].bytes()).full.into())
}

fn serialize(call: &Call<'_>) -> Result<Zval> {
    let chosen = call.state::<ClientObject>()?.handle.client.options().format.serializer;
    to_zval(&arguments::convert(call, chosen)?[0])
}

fn unserialize(call: &Call<'_>) -> Result<Zval> {
    let format = call.state::<ClientObject>()?.handle.client.options().format.clone();
    let values = values_of(call)?;
    engine::catching_fatal(|| serializer::unserialize(&format, values[0].bytes()))
}
