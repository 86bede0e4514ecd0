//! The INI settings.

use super::engine::{self, Setting};
use crate::transport::pool::configure;

const MOST_CONNECTIONS: i64 = 1_000_000;

pub static SETTINGS: [Setting; 5] = [
    Setting {
        name: "redis_shard.max_connections",
        default: "64",
        apply: |value| {
            value.int_between(1, MOST_CONNECTIONS).map(|most| configure(|pool| pool.max_connections = most as usize))
        },
    },
    Setting {
        name: "redis_shard.max_idle",
        default: "8",
        apply: |value| {
            value.int_between(0, MOST_CONNECTIONS).map(|most| configure(|pool| pool.max_idle = most as usize))
        },
    },
    Setting {
        name: "redis_shard.idle_timeout",
        default: "60",
        apply: |value| value.seconds().map(|timeout| configure(|pool| pool.idle_timeout = timeout)),
    },
    Setting {
        name: "redis_shard.persistent",
        default: "auto",
        apply: |value| {
            let is_on = if value.is_word("auto") { Ok(!engine::is_command_line()) } else { value.switch() };
            is_on.map(|is_on| configure(|pool| pool.persistent = is_on))
        },
    },
    Setting {
        name: "redis_shard.debug",
        default: "0",
        apply: |value| value.switch().map(|is_on| configure(|pool| pool.announce_connects = is_on)),
    },
];
