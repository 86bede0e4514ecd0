//! Addresses and options, parsed once and checked in the constructor.

mod address;
mod options;
mod server;
#[cfg(test)]
mod tests;

pub use address::{Address, Defaults, Sentinel, Source, parse_addresses};
pub use options::{Distribution, ErrorMode, Format, Layout, Options, RenameMode, Serializer};
pub use server::{Credentials, Host, Server, TlsOptions};

use crate::error::{Error, Result, quoted};
use crate::value::Value;

/// Hands each named entry of `map` to `apply`, which returns false for a name that it does not know.
/// A null entry keeps its default, as an unset environment variable should.
pub fn each_option<'a>(map: &'a Value<'a>, mut apply: impl FnMut(&str, &'a Value<'a>) -> Result<bool>) -> Result<()> {
    for (key, value) in map.entries() {
        let Ok(name) = key.trimmed() else {
            return Err(Error::value("options must be given as name => value"));
        };
        match apply(name, value) {
            Ok(true) => {}
            Ok(false) => return Err(Error::value(format!("unknown option {}", quoted(name.as_bytes())))),
            Err(_) if value.is_null() => {}
            Err(error) => return Err(error.about(format_args!("option {name}"))),
        }
    }
    Ok(())
}
