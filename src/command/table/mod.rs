//! The rows, by Redis group, under phpredis 6's names. A builder gets one argument for each parameter:
//! null for one that was left out, and a list for a variadic one.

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

use std::collections::HashMap;
use std::sync::LazyLock;

pub use keys::WATCH;
pub use scans::COMMANDS as SCANS;

use super::Command;

/// Every row but the scans, whose cursors need a method of their own.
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
        scripts::COMMANDS,
        server::COMMANDS,
    ]
    .into_iter()
    .flatten()
}

/// By its method's name, in any case.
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

    /// Ends a builder's chain.
    pub(super) fn done<T>(_: T) -> Result<()> {
        Ok(())
    }
}
