//! redis_shard: a PHP extension for sharded Redis.
//!
//! A module imports only from those above it.
//!
//! | Module | Job |
//! | --- | --- |
//! | `error`, `value`, `memo`, `system`, `runtime` | Errors, converted arguments, per-process caches, time, what PHP provides |
//! | `resp` | Encodes commands; finds and walks replies |
//! | `config` | Addresses and options |
//! | `transport` | Sockets, TLS, the pool and the poll loop: all I/O |
//! | `routing` | Placement and topology: which server has a key now |
//! | `command` | The command table, option grammars and reply shapes |
//! | `exec` | Sends commands, and sends again what did not run |
//! | `recipes` | Locks, queues, renames and resharding |
//! | `handle` | One object's state and calls |
//! | `php` | The only user of ext-php-rs: classes, conversions, INI settings and stubs |

#![deny(unsafe_code)]

pub mod buffer;
pub mod command;
pub mod config;
pub mod error;
pub mod exec;
pub mod handle;
mod memo;
#[cfg(feature = "php")]
mod php;
pub mod recipes;
pub mod resp;
pub mod routing;
pub mod runtime;
pub mod system;
pub mod transport;
pub mod value;
