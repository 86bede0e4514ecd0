//! The `redis_shard.*` INI settings.
//!
//! PHP calls a setting's function with each new value. Some functions put the value into effect. The others only
//! validate it, and the code that needs such a setting reads it with `value`.

use std::time::Duration;

use super::engine::{self, Setting};
use super::phpredis::PhpredisVersion;
use crate::config::{CacheOptions, Packing, Timeouts, parse_prefixes};
use crate::error::{Error, Result};
use crate::net::pool::configure;
use crate::net::shared_pool::semaphore::MAX_PERMITS;
use crate::net::{breaker, shared_pool, stats};
use crate::value::Value;
use crate::{cache, observe};

pub const PHPREDIS: &str = "redis_shard.phpredis";
pub const SESSION_LOCKING: &str = "redis_shard.session.locking";
pub const SESSION_LOCK_WAIT: &str = "redis_shard.session.lock_wait";
pub const SESSION_LOCK_EXPIRE: &str = "redis_shard.session.lock_expire";
pub const SESSION_COMPRESSION: &str = "redis_shard.session.compression";
pub const SHARED_CONNECTIONS: &str = "redis_shard.shared_connections";
pub const SHARED_SERVERS: &str = "redis_shard.shared_servers";
pub const CACHE_SIZE: &str = "redis_shard.cache_size";
pub const CACHE_ADVICE: &str = "redis_shard.cache_advice";
const MAX_SHARED_SERVERS: i64 = 4096;
const MAX_CONNECTIONS: i64 = 1_000_000;

pub static SETTINGS: [Setting; 22] = [
    Setting::new("redis_shard.max_connections", "64", |value| {
        let most = value.int_between(1, MAX_CONNECTIONS)?;
        configure(|pool| pool.max_connections = most as usize);
        Ok(())
    }),
    Setting::new("redis_shard.max_idle", "8", |value| {
        let most = value.int_between(0, MAX_CONNECTIONS)?;
        configure(|pool| pool.max_idle = most as usize);
        Ok(())
    }),
    Setting::new("redis_shard.idle_timeout", "60", |value| {
        let timeout = value.seconds()?;
        configure(|pool| pool.idle_timeout = timeout);
        Ok(())
    }),
    Setting::new("redis_shard.persistent", "auto", |value| {
        let is_on = if value.is_word("auto") { !engine::is_command_line() } else { value.switch()? };
        configure(|pool| pool.persistent = is_on);
        Ok(())
    }),
    Setting::new("redis_shard.connect_timeout", "", |value| {
        let timeout = timeout_or_none(value)?;
        Timeouts::change_ini(|timeouts| timeouts.connect = timeout);
        Ok(())
    }),
    Setting::new("redis_shard.read_timeout", "", |value| {
        let timeout = timeout_or_none(value)?;
        Timeouts::change_ini(|timeouts| timeouts.read = timeout);
        Ok(())
    }),
    Setting::new(SHARED_CONNECTIONS, "0", |value| check_not_late(shared_connections(value)?, shared_pool::size()))
        .read_at_start(),
    Setting::new(SHARED_SERVERS, "64", |value| shared_servers(value).map(drop)).read_at_start(),
    Setting::new("redis_shard.shared_tls", "1", |value| {
        shared_pool::set_shares_tls(value.switch()?);
        Ok(())
    }),
    Setting::new(CACHE_SIZE, "0", |value| check_not_late(cache_size(value)?, cache::size())).read_at_start(),
    Setting::new("redis_shard.cache_prefixes", "", |value| {
        let prefixes = parse_prefixes(value)?;
        CacheOptions::change_ini(|cache| cache.prefixes = prefixes);
        Ok(())
    }),
    Setting::new("redis_shard.cache_exclude", "", |value| {
        let exclude = parse_prefixes(value)?;
        CacheOptions::change_ini(|cache| cache.exclude = exclude);
        Ok(())
    }),
    Setting::new(CACHE_ADVICE, "0", |value| check_not_late(value.switch()?.into(), cache::advice::is_on().into()))
        .read_at_start(),
    Setting::new("redis_shard.cache_max_age", "60", |value| {
        let max_age = value.positive_seconds()?;
        CacheOptions::change_ini(|cache| cache.max_age = max_age);
        Ok(())
    }),
    Setting::new("redis_shard.debug", "0", |value| {
        let is_on = value.switch()?;
        configure(|pool| pool.announce_connects = is_on);
        Ok(())
    }),
    Setting::new("redis_shard.circuit_breaker", "1", |value| {
        breaker::set_enabled(value.switch()?);
        Ok(())
    }),
    Setting::new("redis_shard.slow_call", "0", |value| {
        let threshold = if value.bytes().is_empty() { Duration::ZERO } else { value.seconds()? };
        observe::log_calls_slower_than(threshold);
        Ok(())
    }),
    Setting::new(PHPREDIS, "0", |value| PhpredisVersion::parse(value).map(drop)).read_at_start(),
    Setting::new(SESSION_LOCKING, "1", |value| value.switch().map(drop)),
    Setting::new(SESSION_LOCK_WAIT, "30", |value| value.seconds().map(drop)),
    Setting::new(SESSION_LOCK_EXPIRE, "0", |value| value.seconds().map(drop)),
    // php.ini reads a bare `none` as the empty string.
    Setting::new(SESSION_COMPRESSION, "none", |value| match value.bytes() {
        [] => Ok(()),
        _ => Packing::parse_compression(value).map(drop),
    }),
];

/// Parses a timeout. 0 and the empty string, which is how php.ini reads a bare `none`, set no timeout.
fn timeout_or_none(value: &Value<'_>) -> Result<Option<Duration>> {
    if value.is_word("") || value.is_word("none") {
        return Ok(None);
    }
    Ok(Some(value.seconds()?).filter(|timeout| !timeout.is_zero()))
}

/// Parses `redis_shard.shared_connections`. The empty string is 0, because php.ini reads a bare `off` as empty.
pub fn shared_connections(value: &Value<'_>) -> Result<usize> {
    if value.bytes().is_empty() { Ok(0) } else { value.int_between(0, MAX_PERMITS as i64).map(|size| size as usize) }
}

/// Rejects a change to a setting that is read at start-up. A php-fpm pool or a virtual host can set such a setting, but
/// only after the shared memory has been made.
fn check_not_late(wanted: usize, in_force: usize) -> Result<()> {
    if wanted != in_force && stats::has_started() {
        return Err(Error::value("must be set in php.ini, since it is read before the workers start"));
    }
    Ok(())
}

/// Parses `redis_shard.cache_size`: a number of bytes, with an optional K, M or G.
pub fn cache_size(value: &Value<'_>) -> Result<usize> {
    if value.bytes().is_empty() || value.switch().is_ok_and(|is_on| !is_on) {
        return Ok(0);
    }
    let text = value.trimmed()?.to_ascii_uppercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [("", 0), ("K", 10), ("M", 20), ("G", 30)];
    let is_unit = |name: &str| unit.strip_prefix(name).is_some_and(|rest| ["", "B", "IB"].contains(&rest));
    let bytes = match (number.trim().parse::<f64>(), units.iter().find(|(name, _)| is_unit(name))) {
        (Ok(number), Some((_, shift))) => Some(number * f64::from(1 << shift)),
        _ => None,
    };
    match bytes {
        Some(0.0) => Ok(0),
        Some(bytes) if (cache::SMALLEST..=cache::LARGEST).contains(&(bytes as usize)) => Ok(bytes as usize),
        _ => Err(Error::value("must be 0, or a size from 64K to 32G, such as 64M")),
    }
}

pub fn shared_servers(value: &Value<'_>) -> Result<usize> {
    value.int_between(1, MAX_SHARED_SERVERS).map(|count| count as usize)
}

/// Returns the current value of any INI setting, or null if it is empty.
pub fn value(name: &str) -> Value<'static> {
    engine::setting(name).map_or(Value::Null, |text| text.into_bytes().into())
}

pub fn is_on(name: &str) -> bool {
    value(name).switch().unwrap_or(false)
}
