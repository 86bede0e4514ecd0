//! `setOption()`, `getOption()` and the constants, and the other methods that need no server.

use std::time::Duration;

use super::casts::{to_float, to_int};
use super::connection_info::{ConnectionInfo, from_millis};
use crate::config::{Backoff, CacheOptions, Packing, ReadFrom, Reconnect, Serializer};
use crate::php::classes::commands::MethodFn;
use crate::php::classes::options::{self as own, *};
use crate::php::classes::prelude::*;
use crate::php::convert::packing;
use crate::php::engine::Constant;
use crate::php::engine::Constant::Int;
use crate::system::millis;

const OPT_SLAVE_FAILOVER: i64 = 5;
const OPT_MAX_RETRIES: i64 = 11;
const OPT_BACKOFF_ALGORITHM: i64 = 12;
const OPT_BACKOFF_BASE: i64 = 13;
const OPT_BACKOFF_CAP: i64 = 14;
/// In the order of the `FAILOVER_*` constants.
const FAILOVERS: [ReadFrom; 4] = [ReadFrom::Primary, ReadFrom::PrimaryIfUp, ReadFrom::Any, ReadFrom::Replica];

const RETRY_CONSTANTS: &[(&str, Constant)] = &[
    ("OPT_MAX_RETRIES", Int(OPT_MAX_RETRIES)),
    ("OPT_BACKOFF_ALGORITHM", Int(OPT_BACKOFF_ALGORITHM)),
    ("OPT_BACKOFF_BASE", Int(OPT_BACKOFF_BASE)),
    ("OPT_BACKOFF_CAP", Int(OPT_BACKOFF_CAP)),
    ("BACKOFF_ALGORITHM_DEFAULT", Int(0)),
    ("BACKOFF_ALGORITHM_DECORRELATED_JITTER", Int(1)),
    ("BACKOFF_ALGORITHM_FULL_JITTER", Int(2)),
    ("BACKOFF_ALGORITHM_EQUAL_JITTER", Int(3)),
    ("BACKOFF_ALGORITHM_EXPONENTIAL", Int(4)),
    ("BACKOFF_ALGORITHM_UNIFORM", Int(5)),
    ("BACKOFF_ALGORITHM_CONSTANT", Int(6)),
];

const FAILOVER_CONSTANTS: &[(&str, Constant)] = &[
    ("OPT_SLAVE_FAILOVER", Int(OPT_SLAVE_FAILOVER)),
    ("FAILOVER_NONE", Int(0)),
    ("FAILOVER_ERROR", Int(1)),
    ("FAILOVER_DISTRIBUTE", Int(2)),
    ("FAILOVER_DISTRIBUTE_SLAVES", Int(3)),
];

/// The serializers that need another PHP extension: the extension's name, and the name of the serializer's constant.
const OPTIONAL_SERIALIZERS: [(&str, &str); 2] =
    [("igbinary", "SERIALIZER_IGBINARY"), ("msgpack", "SERIALIZER_MSGPACK")];

pub fn loaded_serializers() -> impl Iterator<Item = (&'static str, &'static str)> {
    OPTIONAL_SERIALIZERS.into_iter().filter(|(extension, _)| engine::is_extension_loaded(extension))
}

/// Returns the constants of `Redis`. A serializer whose extension is not loaded has no constant, since programs choose
/// a serializer by whether its constant is defined.
pub fn redis_constants() -> Vec<(&'static str, Constant)> {
    let is_usable = |(name, _): &&(&str, Constant)| {
        OPTIONAL_SERIALIZERS
            .iter()
            .all(|(extension, constant)| constant != name || engine::is_extension_loaded(extension))
    };
    let is_phpredis_own = |(name, _): &&(&str, Constant)| *name != "OPT_CACHE";
    own::CONSTANTS.iter().filter(is_phpredis_own).filter(is_usable).chain(RETRY_CONSTANTS).copied().collect()
}

/// Returns the constants of `RedisCluster`. As in phpredis 5, they include those of `Redis`.
pub fn cluster_constants() -> Vec<(&'static str, Constant)> {
    [&redis_constants(), FAILOVER_CONSTANTS].concat()
}

pub const METHODS: &[(&str, MethodFn)] = &[
    ("setOption", set_option),
    ("getOption", get_option),
    ("getLastError", own::last_error),
    ("clearLastError", own::clear_last_error),
    ("getTransferredBytes", own::transferred),
    ("clearTransferredBytes", own::clear_transferred),
    ("_prefix", own::prefix),
    ("_serialize", |call| pack(call, |all| Packing { serializer: all.serializer, ..Packing::default() })),
    ("_unserialize", unserialize),
    ("_compress", own::compress),
    ("_uncompress", own::uncompress),
    ("_pack", |call| pack(call, |all| all)),
    ("_unpack", own::unpack),
];

fn set_option(call: &Call<'_>) -> Result<Zval> {
    let values = values_of(call)?;
    let object = call.state::<ClientObject>()?;
    let option = to_int(&values[0]);
    let value = &values[1];
    let connection_info = ConnectionInfo::of(&object)?;
    // The cast may run `__toString`, so it comes before the options are borrowed.
    let prefix = if option == OPT_PREFIX { engine::cast_to_string(&call.arguments()[1])? } else { Vec::new() };
    let executor = &object.client.executor;
    let number = to_int(value);
    let mut options = executor.state.options.borrow_mut();
    let remember = |number| {
        connection_info.ignored_options.borrow_mut().insert(option, number);
    };
    let rejected = || Ok(engine::boolean(false));
    match option {
        OPT_SERIALIZER => match Packing::parse_serializer(&Value::Int(number)) {
            Ok(serializer) if packing::check_available(serializer).is_ok() => {
                options.format.packing.serializer = serializer;
            }
            _ => return rejected(),
        },
        OPT_COMPRESSION => match Packing::parse_compression(&Value::Int(number)) {
            Ok(compression) => options.format.packing.compression = compression,
            Err(_) => return rejected(),
        },
        OPT_SLAVE_FAILOVER => {
            let is_cluster = executor.topology.shards().is_none();
            match usize::try_from(number).ok().and_then(|position| FAILOVERS.get(position)) {
                Some(&read_from) if is_cluster => options.read_from = read_from,
                _ => return rejected(),
            }
        }
        OPT_SCAN if (0..=3).contains(&number) => options.set_scan(number),
        OPT_SCAN => return rejected(),
        OPT_TCP_KEEPALIVE if connection_info.target.host.starts_with('/') => return rejected(),
        OPT_TCP_KEEPALIVE => remember((number > 0).into()),
        OPT_MAX_RETRIES..=OPT_BACKOFF_CAP => {
            // A Cluster accepts these options and does not use them, as in phpredis.
            let mut unused = Reconnect::every(Duration::ZERO);
            if set_retry_option(options.reconnect.as_mut().unwrap_or(&mut unused), option, number).is_none() {
                return rejected();
            }
            remember(number);
        }
        OPT_PREFIX => options.prefix = prefix,
        OPT_COMPRESSION_LEVEL => options.format.packing.compression_level = number,
        OPT_PACK_IGNORE_NUMBERS => options.format.packing.ignores_numbers = value.truthy(),
        OPT_REPLY_LITERAL => options.format.literal_status = number != 0,
        OPT_NULL_MULTIBULK_AS_NULL => options.format.nil_array_as_null = number != 0,
        OPT_CACHE => options.cache = about("value", CacheOptions::parse(value))?,
        OPT_READ_TIMEOUT => {
            connection_info.read_timeout.set(to_float(value));
            connection_info.target.set_read_timeout(&mut options, connection_info.read_timeout.get());
        }
        _ => {
            // The warning may run an error handler, which may use this object.
            drop(options);
            return super::commands::false_with_warning(&format!("Unknown option '{option}'"));
        }
    }
    Ok(engine::boolean(true))
}

/// Sets `OPT_MAX_RETRIES` or an `OPT_BACKOFF_*` option. Returns `None` if the number is out of range.
fn set_retry_option(reconnect: &mut Reconnect, option: i64, number: i64) -> Option<()> {
    let count = u64::try_from(number).ok()?;
    match option {
        OPT_MAX_RETRIES => reconnect.max_retries = count,
        OPT_BACKOFF_ALGORITHM => reconnect.algorithm = Backoff::from_constant(number)?,
        OPT_BACKOFF_BASE => reconnect.base = from_millis(number),
        _ => reconnect.cap = from_millis(number),
    }
    Some(())
}

/// Applies the constructor's option `backoff`.
pub fn set_backoff(reconnect: &mut Reconnect, given: &Value<'_>) -> Result<()> {
    for (name, value) in given.entries().iter().filter(|(name, _)| matches!(name, Value::Text(_))) {
        let option = match &name.bytes().to_ascii_lowercase()[..] {
            b"algorithm" => OPT_BACKOFF_ALGORITHM,
            b"base" => OPT_BACKOFF_BASE,
            b"cap" => OPT_BACKOFF_CAP,
            _ => {
                engine::warning(&format!("Skip unknown backoff option '{}'", name.bytes().escape_ascii()))?;
                continue;
            }
        };
        set_retry_option(reconnect, option, to_int(value)).ok_or_else(|| Error::value("Invalid backoff options"))?;
    }
    Ok(())
}

fn retry_option(reconnect: Reconnect, option: i64) -> i64 {
    match option {
        OPT_MAX_RETRIES => reconnect.max_retries as i64,
        OPT_BACKOFF_ALGORITHM => reconnect.algorithm as i64,
        OPT_BACKOFF_BASE => millis(reconnect.base),
        _ => millis(reconnect.cap),
    }
}

fn get_option(call: &Call<'_>) -> Result<Zval> {
    let option = to_int(&values_of(call)?[0]);
    let object = call.state::<ClientObject>()?;
    let connection_info = ConnectionInfo::of(&object)?;
    let executor = &object.client.executor;
    let remembered = || Value::Int(connection_info.ignored_options.borrow().get(&option).copied().unwrap_or(0));
    let value = match option {
        OPT_READ_TIMEOUT => Value::Float(connection_info.read_timeout.get()),
        OPT_SLAVE_FAILOVER => FAILOVERS.iter().position(|&one| one == executor.options().read_from).unwrap_or(0).into(),
        OPT_MAX_RETRIES..=OPT_BACKOFF_CAP => match executor.options().reconnect {
            Some(reconnect) => Value::Int(retry_option(reconnect, option)),
            None => remembered(),
        },
        OPT_TCP_KEEPALIVE => remembered(),
        _ => own::option_value(&executor.options(), option).unwrap_or(Value::Bool(false)),
    };
    to_zval(&value)
}

/// Implements `_pack()` and `_serialize()`. `choose` picks which of the object's packing settings apply.
fn pack(call: &Call<'_>, choose: fn(Packing) -> Packing) -> Result<Zval> {
    let packing = choose(own::unpacker(call)?.format.packing);
    to_zval(&arguments::packed(call, packing, &call.arguments()[0])?)
}

fn unserialize(call: &Call<'_>) -> Result<Zval> {
    let unpacker = own::unpacker(call)?;
    let text = to_zval(&values_of(call)?[0])?;
    if unpacker.format.packing.serializer == Serializer::None {
        return Ok(text);
    }
    engine::catching_fatal(|| unpacker.unserialize(&text))?
        .ok_or_else(|| Error::refused("Invalid serialized data, or unserialization error"))
}
