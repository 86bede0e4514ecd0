//! redis_shard: a PHP extension for sharded Redis.
//!
//! A module imports only from those above it.
//!
//! | Module | Job |
//! | --- | --- |
//! | `error`, `value`, `memo`, `system` | Errors, converted PHP values, per-process caches, clock and randomness |
//! | `config` | Addresses and options |
//! | `resp` | Encode commands; find and walk replies |
//! | `placement` | Modulo, rings, hash tags and slots |
//! | `command` | The command table, option grammars and reply shapes |
//! | `net` | Sockets, TLS, the pool and the exchange: all I/O |
//! | `topology` | Fixed list, Sentinel or Cluster: who serves a key now |
//! | `client` | Commands in, one result each out; retries and redirects |
//! | `lock`, `rename` | Redlock; the safe rename and the journalled move |
//! | `reshard` | Brings keys from the previous layout |
//! | `queue` | The job queue |
//! | `session` | One object's calls: fan-out, pipelines, transactions, blocking, scans, subscriptions |
//! | `php` | The only user of ext-php-rs: classes, conversions, INI settings and stubs |

#![deny(unsafe_code)]

pub mod client;
pub mod command;
pub mod config;
pub mod error;
pub mod lock;
mod memo;
pub mod net;
#[cfg(feature = "php")]
mod php;
pub mod placement;
pub mod queue;
pub mod rename;
pub mod reshard;
pub mod resp;
pub mod session;
pub mod system;
pub mod topology;
pub mod value;
