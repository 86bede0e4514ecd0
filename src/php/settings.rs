//! The INI settings.

use super::engine::{self, Setting};
use crate::transport::pool::configure;
use crate::value::Value;

pub const PHPREDIS: &str = "redis_shard.phpredis";
const MOST_CONNECTIONS: i64 = 1_000_000;

pub static SETTINGS: [Setting; 6] = [
    Setting::new("redis_shard.max_connections", "64", |value| {
        value.int_between(1, MOST_CONNECTIONS).map(|most| configure(|pool| pool.max_connections = most as usize))
    }),
    Setting::new("redis_shard.max_idle", "8", |value| {
        value.int_between(0, MOST_CONNECTIONS).map(|most| configure(|pool| pool.max_idle = most as usize))
    }),
    Setting::new("redis_shard.idle_timeout", "60", |value| {
        value.seconds().map(|timeout| configure(|pool| pool.idle_timeout = timeout))
    }),
    Setting::new("redis_shard.persistent", "auto", |value| {
        let is_on = if value.is_word("auto") { Ok(!engine::is_command_line()) } else { value.switch() };
        is_on.map(|is_on| configure(|pool| pool.persistent = is_on))
    }),
    Setting::new("redis_shard.debug", "0", |value| {
        value.switch().map(|is_on| configure(|pool| pool.announce_connects = is_on))
    }),
    Setting::new(PHPREDIS, "0", |value| value.switch().map(drop)).read_at_start(),
];

pub fn is_on(name: &str) -> bool {
    engine::setting(name).is_some_and(|value| Value::from(&*value).switch().unwrap_or(false))
}
