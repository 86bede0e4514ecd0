//! The PHP module `redis`, with the classes of phpredis. It is provided if `redis_shard.phpredis` is on.
//!
//! The classes have phpredis's signatures, and run on the same command table and client as `RedisShard`. This folder
//! adds only what phpredis does differently: how it connects, which arguments it tolerates, what it warns of, and how
//! it words its exceptions. An object holds no connection, and borrows one from the pool for its calls.
//!
//! - `redis`, `array`, `cluster`, `sentinel`: the classes `Redis`, `RedisArray`, `RedisCluster` and `RedisSentinel`.
//! - `signatures`: the methods as phpredis declares them.
//! - `versions`: what phpredis 5.3 and 6.3 have that 6.2 lacks.
//! - `commands`: runs a row of the command table as a method of phpredis.
//! - `quirks`: how each method's arguments and reply differ from its row's.
//! - `alias`: a `Redis` whose host is an alias.
//! - `switching`, `transaction`, `subscribe`, `options`: the other methods of `Redis`. `RedisCluster` shares the last
//!   two.
//! - `connection_info`: the arguments of `connect()`, and an object's state beside its `Client`.
//! - `stream_context`: TLS settings from an `ssl` stream context.
//! - `errors`: phpredis's exceptions and their messages.
//! - `casts`: the casts that phpredis applies to arguments and settings.
//! - `ini`: the `redis.*` INI settings.
//! - `session`, `save_path`: the session save handlers, and how they read `session.save_path`.

mod alias;
mod array;
mod casts;
mod cluster;
mod commands;
mod connection_info;
mod errors;
mod ini;
mod options;
mod quirks;
mod redis;
mod save_path;
mod sentinel;
mod session;
mod signatures;
mod stream_context;
mod subscribe;
mod switching;
mod transaction;
mod versions;

use ext_php_rs::zend::ModuleEntry;

pub use errors::throw;
pub use versions::PhpredisVersion;

use super::engine;
use crate::error::Result;

/// Starts the module `redis` and registers its save handlers, unless phpredis itself is loaded. Must be called while
/// our own module starts.
pub fn provide(version: PhpredisVersion) -> Result<()> {
    if engine::is_extension_loaded("redis") {
        engine::log_error(
            "PHP Warning:  redis_shard: redis_shard.phpredis is on, but phpredis is loaded, so its classes stay; \
             remove extension=redis from php.ini",
        );
        return Ok(());
    }
    // Failing here would unload the library while its settings and classes are registered.
    if let Err(error) = engine::start_module("redis", version.number(), start, info) {
        engine::log_error(&format!("PHP Warning:  redis_shard: there is no stand-in for phpredis: {error}"));
        return Ok(());
    }
    // The holders of the undeclared methods belong to our own module, so that `redis` lists only phpredis's classes.
    engine::register_undeclared(&versions::UNDECLARED);
    engine::register_save_handler::<session::PhpredisHandler>("redis")?;
    engine::register_save_handler::<session::PhpredisHandler>("rediscluster")
}

extern "C" fn start(_kind: i32, module_number: i32) -> i32 {
    engine::status(engine::enter(|| {
        engine::register_settings(ini::SETTINGS, module_number);
        engine::register(&[&redis::CLASS, &array::CLASS, &cluster::CLASS, &sentinel::CLASS]);
        engine::register(&[&errors::REDIS_EXCEPTION, &errors::CLUSTER_EXCEPTION]);
    }))
}

/// Prints the module's section of `phpinfo()`. It leaves out the INI settings, since some of them hold passwords.
extern "C" fn info(_: *mut ModuleEntry) {
    engine::enter(|| {
        let serializers = ["php", "json"].into_iter().chain(options::loaded_serializers().map(|(name, ..)| name));
        let rows = [
            ("Redis Support", "enabled, by redis_shard"),
            ("Redis Version", PhpredisVersion::configured().map_or("", PhpredisVersion::number)),
            ("Available serializers", &serializers.collect::<Vec<_>>().join(", ")),
            ("Available compression", "lzf, zstd, lz4"),
        ];
        engine::print_info(&rows.map(|(name, value)| (name.to_owned(), value.to_owned())));
    });
}
