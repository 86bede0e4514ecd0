//! Reads the aliases from php.ini, and provides `RedisShard::alias()` and `RedisShard::aliases()`.
//!
//! The settings are not registered with PHP, so `phpinfo()` and `ini_get_all()` show none of their passwords.

use super::classes::password_closures::{self, OF_CONSTRUCTOR};
use super::classes::prelude::*;
use super::convert::packing;
use crate::alias::{self, Alias, Overrides, ParsedAlias, SETTINGS_PREFIX};
use crate::error::quoted;
use crate::exec::ClientState;

const ALIAS: &[Param] = &[text("name"), array("options").or("[]").secret().documented("array<string, mixed>")];

#[rustfmt::skip]
pub const METHODS: &[Method] = &[
    Method::new("alias", ALIAS, "static", "A client for an alias of php.ini. The options replace the alias's own, and may have `db`.", open).on_class(),
    Method::new("aliases", &[], "list<string>", "Lists the names of php.ini's aliases.", names).on_class(),
];

/// Defines the aliases at start-up, and logs each one that cannot be used.
pub fn define_from_ini() {
    let settings = engine::configured_with_prefix(SETTINGS_PREFIX, arguments::of_query);
    alias::define(&settings);
    for error in alias::all().iter().filter_map(|alias| parse(alias, &Value::Null).err()) {
        engine::log_error(&format!("PHP Warning:  {error}"));
    }
}

/// Like `Alias::parse`, and checks that PHP has the alias's serializer.
pub fn parse(alias: &Alias, more_options: &Value<'_>) -> Result<ParsedAlias> {
    let parsed = alias.parse(more_options)?;
    let is_available = packing::check_available(parsed.options.format.packing.serializer);
    is_available.map_err(|error| error.about(format_args!("{SETTINGS_PREFIX}{}", alias.name)))?;
    Ok(parsed)
}

/// Returns a row of `phpinfo()` for each alias.
pub fn info_rows() -> Vec<(String, String)> {
    let describe = |alias: &Alias| match parse(alias, &Value::Null) {
        Ok(parsed) => parsed.servers.locations().join(", "),
        Err(error) => error.to_string(),
    };
    alias::all().iter().map(|alias| (format!("Alias: {}", alias.name), describe(alias))).collect()
}

fn open(call: &Call<'_>) -> Result<Zval> {
    let (values, closures) = arguments::values_and_closures_of(call)?;
    let name = values[0].bytes();
    let Some(alias) = alias::find(&String::from_utf8_lossy(name)) else {
        return Err(Error::value(format!("php.ini has no alias {}", quoted(name))));
    };
    let parsed = parse(&alias, &values[1])?;
    let executor = parsed.servers.executor(&Overrides::default(), ClientState::new(parsed.options))?;
    let object = call.new_static(ClientObject::unbound(executor))?;
    password_closures::hold(&object, OF_CONSTRUCTOR, closures)?;
    Ok(object)
}

fn names(_: &Call<'_>) -> Result<Zval> {
    to_zval(&Value::list(alias::all().iter().map(|alias| alias.name.clone().into_bytes().into())))
}
