//! redis_shard: a PHP extension for sharded Redis.
//!
//! A module imports only from the modules above it in this table. `layout_tests.rs` checks that.
//!
//! | Module | Job |
//! | --- | --- |
//! | `resp` | Redis's wire format: encodes commands, and finds and reads replies |
//! | `codec` | Compression |
//! | `error` | The one error type, which says whether a command may have run |
//! | `value` | PHP's arguments and options as Rust values |
//! | `buffer` | Byte buffers that are used again |
//! | `system` | The operating system: time, threads, forks, signals and shared memory |
//! | `runtime` | What the core asks of PHP: memory limits, settings and the log |
//! | `login` | Users, and passwords that may change |
//! | `config` | Addresses and options |
//! | `command` | What is true of each Redis command, the table of methods, and batches of encoded commands |
//! | `net` | Connections, TLS, the pool and the poll loop, with the circuit breaker, shared sockets and statistics |
//! | `routing` | Which server has a key now: placement, Sentinel and Cluster, and what a server can do |
//! | `exec` | The last stage of the chain: plans a batch, sends it, retries it and merges the replies |
//! | `scan` | SCAN that misses no key |
//! | `cache` | The stage that answers reads from shared memory |
//! | `observe` | The stage that reports calls, and the metrics |
//! | `reshard` | The stage that moves keys between shards, with the handover, rebalancing and recovery |
//! | `client` | The chain of stages, and one PHP object's state: its pipeline, watches and subscription |
//! | `alias` | Shards, Sentinel or a Cluster under a host name of php.ini |
//! | `lock` | Redlock |
//! | `queue` | The job queue |
//! | `session` | PHP's sessions and their locks |
//! | `php` | The only user of ext-php-rs: classes, conversions, INI settings and stubs |

#![deny(unsafe_code)]

pub mod alias;
pub mod buffer;
pub mod cache;
pub mod client;
pub mod codec;
pub mod command;
pub mod config;
pub mod error;
pub mod exec;
#[cfg(test)]
mod layout_tests;
pub mod lock;
pub mod login;
pub mod net;
pub mod observe;
// The unit tests run with no PHP, and so also show that the core does not depend on it.
#[cfg(all(feature = "php", not(test)))]
mod php;
pub mod queue;
pub mod reshard;
pub mod resp;
pub mod routing;
pub mod runtime;
pub mod scan;
pub mod session;
pub mod system;
pub mod value;
