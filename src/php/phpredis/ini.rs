//! phpredis's INI settings.

use super::casts::leading_integer;
use crate::php::classes::prelude::*;
use crate::php::engine::Setting;

/// The `redis.pconnect.*` settings have no effect, since the pool has settings of its own. They exist because programs
/// read them.
pub const SETTINGS: &[Setting] = &[
    Setting::unchecked("redis.arrays.algorithm", ""),
    Setting::unchecked("redis.arrays.auth", ""),
    Setting::unchecked("redis.arrays.autorehash", "0"),
    Setting::unchecked("redis.arrays.connecttimeout", "0"),
    Setting::unchecked("redis.arrays.consistent", "0"),
    Setting::unchecked("redis.arrays.distributor", ""),
    Setting::unchecked("redis.arrays.functions", ""),
    Setting::unchecked("redis.arrays.hosts", ""),
    Setting::unchecked("redis.arrays.index", "0"),
    Setting::unchecked("redis.arrays.lazyconnect", "0"),
    Setting::unchecked("redis.arrays.names", ""),
    Setting::unchecked("redis.arrays.pconnect", "0"),
    Setting::unchecked("redis.arrays.previous", ""),
    Setting::unchecked("redis.arrays.readtimeout", "0"),
    Setting::unchecked("redis.arrays.retryinterval", "0"),
    Setting::unchecked("redis.clusters.auth", ""),
    Setting::unchecked("redis.clusters.cache_slots", "0"),
    Setting::unchecked("redis.clusters.persistent", "0"),
    Setting::unchecked("redis.clusters.read_timeout", "0"),
    Setting::unchecked("redis.clusters.seeds", ""),
    Setting::unchecked("redis.clusters.timeout", "0"),
    Setting::unchecked("redis.pconnect.connection_limit", "0"),
    Setting::unchecked("redis.pconnect.echo_check_liveness", "1"),
    Setting::unchecked("redis.pconnect.pool_detect_dirty", "0"),
    Setting::unchecked("redis.pconnect.pool_pattern", ""),
    Setting::unchecked("redis.pconnect.pool_poll_timeout", "0"),
    Setting::unchecked("redis.pconnect.pooling_enabled", "1"),
    Setting::unchecked("redis.session.compression", "none"),
    Setting::unchecked("redis.session.compression_level", "3"),
    Setting::unchecked("redis.session.early_refresh", "0"),
    Setting::unchecked("redis.session.lock_expire", "0"),
    Setting::unchecked("redis.session.lock_failure_readonly", "0"),
    Setting::unchecked("redis.session.lock_retries", "100"),
    Setting::unchecked("redis.session.lock_wait_time", "20000"),
    Setting::unchecked("redis.session.locking_enabled", "0"),
];

/// Returns the entry `name` of a setting that is a query string, such as `users[]=a&users[]=b&friends[]=c`. Returns
/// null if there is no such entry.
pub fn entry(setting: &str, name: &str) -> Result<Value<'static>> {
    let Some(query) = engine::setting(setting) else { return Ok(Value::Null) };
    let all = arguments::of_query(&engine::parse_query(&query)?);
    let found = all.entries().iter().find(|(key, _)| key.binary().is_ok_and(|key| key == name.as_bytes()));
    Ok(found.map(|(_, value)| value.clone()).unwrap_or_default())
}

/// Reads a setting as PHP's `INI_INT` does: `0x` starts a hexadecimal number, and `0` an octal number.
pub fn integer(setting: &str) -> i64 {
    let text = engine::setting(setting).unwrap_or_default().to_ascii_lowercase();
    match text.trim_ascii_start().strip_prefix("0x") {
        Some(digits) => leading_integer(digits, 16),
        None => leading_integer(&text, if text.trim_ascii_start().starts_with('0') { 8 } else { 10 }),
    }
}
