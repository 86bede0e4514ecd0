//! The method table: one row for each PHP method that sends a Redis command, under phpredis 6's name for it.
//!
//! A row gives the name, the parameters, the shape of the result and the description for the stubs. By default the
//! arguments are sent in the order of the parameters. A row that needs another encoding has a builder, an `encode_*`
//! function below the table. A builder gets one value for each parameter: null for an omitted argument, and a list for
//! a variadic parameter. `encoder.params(range, arguments)` writes the parameters at those positions in the default
//! way.
//!
//! Each file holds one of Redis's command groups: `strings.rs`, `keys.rs`, `hashes.rs`, `lists.rs`, `sets.rs`,
//! `sorted_sets.rs`, `geo.rs`, `streams.rs`, `vectors.rs`, `scripts.rs` and `server.rs`. `scans.rs` holds the four
//! cursor scans.

mod geo;
mod hashes;
mod keys;
mod lists;
mod scans;
mod scripts;
mod server;
mod sets;
mod sorted_sets;
mod streams;
mod strings;
mod vectors;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use keys::WATCH;
pub use scans::COMMANDS as SCANS;

use super::Command;

/// Returns every row except the scans and `WATCH`, which the PHP layer handles separately.
pub fn all() -> impl Iterator<Item = &'static Command> {
    [
        strings::COMMANDS,
        keys::COMMANDS,
        hashes::COMMANDS,
        lists::COMMANDS,
        sets::COMMANDS,
        sorted_sets::COMMANDS,
        geo::COMMANDS,
        streams::COMMANDS,
        vectors::COMMANDS,
        scripts::COMMANDS,
        server::COMMANDS,
    ]
    .into_iter()
    .flatten()
}

/// Looks a row of `all` up by its method's name, ignoring case.
pub fn find(name: &[u8]) -> Option<&'static Command> {
    static BY_NAME: LazyLock<HashMap<Vec<u8>, &Command>> =
        LazyLock::new(|| all().map(|command| (command.name.as_bytes().to_ascii_lowercase(), command)).collect());
    BY_NAME.get(&name.to_ascii_lowercase()).copied()
}

/// What every group needs to write its rows.
mod prelude {
    pub(super) use crate::command::Shape::*;
    pub(super) use crate::command::options::{Opt, find};
    pub(super) use crate::command::param::*;
    pub(super) use crate::command::{Command, Encoder, Merge, Routing, cmd};
    pub(super) use crate::error::{Error, Result};
    pub(super) use crate::value::Value;

    pub(super) const VALUE: Param = stored("value");
    pub(super) const OTHER_KEYS: Param = key("other_keys").variadic();
}
