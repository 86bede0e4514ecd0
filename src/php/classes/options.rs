//! phpredis's client-side methods and constants, for `RedisShard` and `Node`.

use super::prelude::*;
use crate::codec::Compression;
use crate::command::param::stored;
use crate::config::{CacheOptions, Options, Packing, Serializer};
use crate::php::convert::packing::{self, Unpacker};
use crate::php::engine::Constant;
use crate::php::engine::Constant::{Int, Word};

pub const OPT_SERIALIZER: i64 = 1;
pub const OPT_PREFIX: i64 = 2;
pub const OPT_READ_TIMEOUT: i64 = 3;
pub const OPT_SCAN: i64 = 4;
pub const OPT_TCP_KEEPALIVE: i64 = 6;
pub const OPT_COMPRESSION: i64 = 7;
pub const OPT_REPLY_LITERAL: i64 = 8;
pub const OPT_COMPRESSION_LEVEL: i64 = 9;
pub const OPT_NULL_MULTIBULK_AS_NULL: i64 = 10;
pub const OPT_PACK_IGNORE_NUMBERS: i64 = 15;
/// Our own option. Its number is far from phpredis's, so that it cannot clash with a later one.
pub const OPT_CACHE: i64 = 1000;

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
    ("OPT_COMPRESSION_LEVEL", Int(OPT_COMPRESSION_LEVEL)),
    ("OPT_PACK_IGNORE_NUMBERS", Int(OPT_PACK_IGNORE_NUMBERS)),
    ("OPT_CACHE", Int(OPT_CACHE)),
    ("SERIALIZER_NONE", Int(Serializer::None as i64)),
    ("SERIALIZER_PHP", Int(Serializer::Php as i64)),
    ("SERIALIZER_IGBINARY", Int(Serializer::Igbinary as i64)),
    ("SERIALIZER_MSGPACK", Int(Serializer::Msgpack as i64)),
    ("SERIALIZER_JSON", Int(Serializer::Json as i64)),
    ("COMPRESSION_NONE", Int(Compression::None as i64)),
    ("COMPRESSION_LZF", Int(Compression::Lzf as i64)),
    ("COMPRESSION_ZSTD", Int(Compression::Zstd as i64)),
    ("COMPRESSION_LZ4", Int(Compression::Lz4 as i64)),
    ("COMPRESSION_ZSTD_DEFAULT", Int(3)),
    ("COMPRESSION_ZSTD_MIN", Int(-131_072)),
    ("COMPRESSION_ZSTD_MAX", Int(22)),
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
    ("REDIS_VECTORSET", Int(7)),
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
    Method::new("getLastError", &[], "string|null", "Gives the last error reply, or the failure that was taken for a miss.", last_error),
    Method::new("clearLastError", &[], "bool", "Forgets the last error.", clear_last_error),
    Method::new("getTransferredBytes", &[], "array{int, int}", "Counts the bytes of commands, and of their replies.", transferred),
    Method::new("clearTransferredBytes", &[], "void", "Starts those counts again.", clear_transferred),
    Method::new("isConnected", &[], "bool", "Always true: connections open when they are needed.", |call| call.state::<ClientObject>().map(|_| engine::boolean(true))),
    Method::new("close", &[], "bool", "Closes this object's connections; the next command reconnects.", close),
    Method::new("_prefix", KEY, "string", "Puts the prefix before a key.", prefix),
    Method::new("_serialize", VALUE, "string", "Runs a value through the serializer.", serialize),
    Method::new("_unserialize", BYTES, "mixed", "Undoes _serialize(); any other string stays as it is.", unserialize),
    Method::new("_compress", BYTES, "string", "Runs a string through the compression.", compress),
    Method::new("_uncompress", BYTES, "string", "Undoes _compress(), and throws for any other string.", uncompress),
    Method::new("_pack", VALUE, "string", "Gives a value as it would be stored: serialized, then compressed.", pack),
    Method::new("_unpack", BYTES, "mixed", "Gives the value that stored bytes stand for.", unpack),
];

fn unknown(option: &Value<'_>) -> Error {
    Error::value(format!(
        "option {} is not supported: see the OPT_* constants of RedisShard",
        option.int().unwrap_or(0)
    ))
}

fn set_option(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    let values = values_of(call)?;
    let mut options = object.client.executor.state.options.borrow_mut();
    let value = &values[1];
    match values[0].int().unwrap_or(0) {
        OPT_SERIALIZER => {
            let chosen = about("value", Packing::parse_serializer(value))?;
            packing::check_available(chosen)?;
            options.format.packing.serializer = chosen;
        }
        OPT_PREFIX if value.is_null() => options.prefix.clear(),
        OPT_PREFIX => options.prefix = about("value", value.binary())?,
        // Daemons pass -1 so that blocking commands may wait, and here blocking commands always may.
        OPT_READ_TIMEOUT if value.float().is_some_and(|seconds| seconds <= 0.0) => {}
        OPT_READ_TIMEOUT => options.read_timeout = about("value", value.positive_seconds())?,
        OPT_SCAN => options.set_scan(about("value", value.int_between(0, 3))?),
        // Heartbeats do the job of TCP keep-alive.
        OPT_TCP_KEEPALIVE => {}
        // False and null also turn the compression off.
        OPT_COMPRESSION if !value.truthy() => options.format.packing.compression = Compression::None,
        OPT_COMPRESSION => options.format.packing.compression = about("value", Packing::parse_compression(value))?,
        OPT_COMPRESSION_LEVEL => options.format.packing.compression_level = about("value", value.whole())?,
        OPT_PACK_IGNORE_NUMBERS => options.format.packing.ignores_numbers = value.truthy(),
        OPT_REPLY_LITERAL => options.format.literal_status = value.truthy(),
        OPT_NULL_MULTIBULK_AS_NULL => options.format.nil_array_as_null = value.truthy(),
        OPT_CACHE => options.cache = about("value", CacheOptions::parse(value))?,
        _ => return Err(unknown(&values[0])),
    }
    Ok(engine::boolean(true))
}

fn get_option(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    let values = values_of(call)?;
    let value = option_value(&object.client.executor.options(), values[0].int().unwrap_or(0));
    to_zval(&value.ok_or_else(|| unknown(&values[0]))?)
}

/// Returns what `getOption()` returns for an `OPT_*` constant, or `None` if the constant is unknown.
pub fn option_value(options: &Options, option: i64) -> Option<Value<'static>> {
    Some(match option {
        OPT_SERIALIZER => Value::Int(options.format.packing.serializer as i64),
        OPT_PREFIX if options.prefix.is_empty() => Value::Null,
        OPT_PREFIX => options.prefix.clone().into(),
        OPT_READ_TIMEOUT => Value::Float(options.read_timeout.as_secs_f64()),
        OPT_SCAN => Value::Int(i64::from(options.scan_retries) + 2 * i64::from(options.scan_prefixes)),
        OPT_TCP_KEEPALIVE => Value::Int(0),
        OPT_COMPRESSION => Value::Int(options.format.packing.compression as i64),
        OPT_COMPRESSION_LEVEL => Value::Int(options.format.packing.compression_level),
        OPT_PACK_IGNORE_NUMBERS => Value::Bool(options.format.packing.ignores_numbers),
        OPT_REPLY_LITERAL => Value::Int(options.format.literal_status.into()),
        OPT_NULL_MULTIBULK_AS_NULL => Value::Int(options.format.nil_array_as_null.into()),
        OPT_CACHE => options.cache.to_value(),
        _ => return None,
    })
}

pub fn last_error(call: &Call<'_>) -> Result<Zval> {
    let error = call.state::<ClientObject>()?.client.executor.state.last_error.borrow().clone();
    text_or_null(error)
}

pub fn clear_last_error(call: &Call<'_>) -> Result<Zval> {
    call.state::<ClientObject>()?.client.executor.state.last_error.take();
    Ok(engine::boolean(true))
}

pub fn transferred(call: &Call<'_>) -> Result<Zval> {
    let traffic = call.state::<ClientObject>()?.client.executor.state.traffic.get();
    to_zval(&Value::list([traffic.bytes_sent.into(), traffic.bytes_received.into()]))
}

pub fn clear_transferred(call: &Call<'_>) -> Result<Zval> {
    call.state::<ClientObject>()?.client.executor.state.traffic.take();
    Ok(engine::null())
}

fn close(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    object.client.reset();
    for node in object.nodes.borrow().values() {
        node.client.reset();
    }
    object.client.executor.state.owner.close();
    Ok(engine::boolean(true))
}

pub fn prefix(call: &Call<'_>) -> Result<Zval> {
    let object = call.state::<ClientObject>()?;
    let values = values_of(call)?;
    to_zval(&object.client.executor.prefixed(values[0].bytes()).full.into())
}

pub fn unpacker(call: &Call<'_>) -> Result<Unpacker> {
    Ok(Unpacker::new(call.state::<ClientObject>()?.client.executor.options().format.clone()))
}

fn serialize(call: &Call<'_>) -> Result<Zval> {
    let serializer = unpacker(call)?.format.packing.serializer;
    to_zval(&arguments::convert(call, Packing { serializer, ..Packing::default() })?[0])
}

fn unserialize(call: &Call<'_>) -> Result<Zval> {
    let unpacker = unpacker(call)?;
    let text = to_zval(&values_of(call)?[0])?;
    Ok(engine::catching_fatal(|| unpacker.unserialize(&text))?.unwrap_or(text))
}

pub fn compress(call: &Call<'_>) -> Result<Zval> {
    let packing = unpacker(call)?.format.packing;
    let text = values_of(call)?.swap_remove(0);
    to_zval(&packing.compression.compress(text.bytes(), packing.compression_level).map_or(text, Value::from))
}

pub fn uncompress(call: &Call<'_>) -> Result<Zval> {
    let unpacker = unpacker(call)?;
    let text = values_of(call)?.swap_remove(0);
    if text.bytes().is_empty() || unpacker.format.packing.compression == Compression::None {
        return to_zval(&text);
    }
    // This is phpredis's message.
    let invalid = || Error::refused("Invalid compressed data or uncompression error");
    to_zval(&unpacker.uncompress(text.bytes())?.ok_or_else(invalid)?.into())
}

fn pack(call: &Call<'_>) -> Result<Zval> {
    to_zval(&arguments::convert(call, unpacker(call)?.format.packing)?[0])
}

pub fn unpack(call: &Call<'_>) -> Result<Zval> {
    let unpacker = unpacker(call)?;
    let values = values_of(call)?;
    engine::catching_fatal(|| unpacker.unpack(values[0].bytes()))
}
