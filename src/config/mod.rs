//! Parses the addresses and options that users give to the constructors and in `session.save_path`.
//!
//! Input arrives as a `Value`, and is parsed and validated once, before any connection is opened. The rest of the crate
//! reads the resulting structs. An unknown option is an error, so that a typo cannot silently change behaviour. Error
//! messages never contain a password: secrets have no `Debug`, and an address is redacted before it is quoted.
//!
//! Addresses:
//! - `address.rs`: a list of addresses, each a string, a tuple or a map.
//! - `address_text.rs`: an address in one string.
//! - `server.rs`: the host, role and login of one server.
//! - `tls.rs`: the option `tls`.
//!
//! Options:
//! - `option_map.rs`: reads an array of named options.
//! - `options.rs`: the options of a client.
//! - `timeouts.rs`: the connect and read timeouts, and their defaults in php.ini.
//! - `cache.rs`: the option `cache`.
//! - `companions.rs`: the option `companions`.
//! - `format.rs`: serialization, compression and the conversion of replies.
//! - `sockets.rs`: the socket and reconnect settings of phpredis's classes.
//! - `lock.rs`: the arguments of `RedLock`.
//! - `queue.rs`: the options of a queue and of its worker.
//! - `save_path.rs`: `session.save_path`.

mod address;
mod address_text;
mod cache;
mod companions;
mod format;
mod lock;
mod option_map;
mod options;
mod queue;
mod save_path;
mod server;
mod sockets;
#[cfg(test)]
mod tests;
mod timeouts;
mod tls;

pub use address::{Address, Defaults, MAX_ADDRESSES, Sentinel, Source, parse_addresses, parse_client_name};
pub use address_text::parse_db;
pub use cache::{CacheOptions, MAX_PREFIXES, parse_prefixes, prefixes_on_server, remove_covered_prefixes};
pub use companions::Companions;
pub use format::{Format, Packing, Serializer};
pub use lock::{LockOptions, LockServer};
pub use option_map::OptionMap;
pub use options::{Distribution, ErrorPolicy, Layout, OnFailure, Options, ReadFrom, RenameMode};
pub use queue::{QueueOptions, WorkLimits};
pub use save_path::{
    ENCODING_HINT, EntryReader, SavePathEntry, SessionHost, SessionServers, is_only_parameters, may_hold_password,
    parse_query, parse_save_path,
};
pub use server::{AnyPassword, Host, Role, Server};
pub use sockets::{Backoff, Reconnect, SocketRules};
pub use timeouts::Timeouts;
pub use tls::{ALL_TLS_VERSIONS, TLS_1_0, TlsOptions, TlsVersions, parse_fingerprints};
