//! Groups the `redis_shard.alias.*` settings into aliases, and turns the text of their options into `RedisShard`'s
//! forms.
//!
//! A host name may have dots, so a setting's name alone does not say where the alias's name ends. A setting is an
//! option if its name starts with the name of another setting and a dot. Any other setting is an alias.

use super::address_list::AddressList;
use super::{Alias, Definition, OWN_OPTIONS, SETTINGS_PREFIX};
use crate::config::Options;
use crate::error::{Error, Result};
use crate::value::{Pair, Value};

/// php.ini reads a bare `off` or `none` as the empty string. For these options it means off, and for the others, not
/// set.
const SWITCHES: [&str; 5] = ["hash_tags", "previous_hash_tags", "persistent", "cache", "allowed_classes"];

type IniSetting = (String, Value<'static>);

pub fn aliases_of(settings: &[IniSetting]) -> Vec<Alias> {
    let mut aliases = Vec::new();
    for (name, value) in settings {
        let owner = settings.iter().find_map(|(other, _)| Some((other, option_path(other, name)?)));
        let (name, definition) = match (owner, orphan_of(name)) {
            (Some((_, path)), _) if is_option(path.split('.').next().unwrap_or_default()) => continue,
            // This may be meant as an alias, so the name must not reach DNS.
            (Some((owner, _)), _) => (&name[..], Err(format!("it is read as an option of the alias {owner}"))),
            (None, Some(orphan)) => (orphan, Err(format!("it has no addresses, only {SETTINGS_PREFIX}{name}"))),
            (None, None) => (&name[..], definition_of(name, value, settings).map_err(|error| error.to_string())),
        };
        aliases.push(Alias { name: name.to_owned(), definition });
    }
    aliases
}

/// Returns what follows `alias` and a dot in the name of a setting.
fn option_path<'a>(alias: &str, setting: &'a str) -> Option<&'a str> {
    let (start, rest) = setting.split_at_checked(alias.len())?;
    rest.strip_prefix('.').filter(|_| start.eq_ignore_ascii_case(alias))
}

fn is_option(name: &str) -> bool {
    OWN_OPTIONS.contains(&name) || Options::names().contains(&name)
}

/// Returns the alias that a setting is an option of, if the setting's name ends with an option. Host names may well end
/// with `cache` or `db`, so those do not count.
fn orphan_of(setting: &str) -> Option<&str> {
    let (alias, last) = setting.rsplit_once('.')?;
    (is_option(last) && !["cache", "db"].contains(&last)).then_some(alias)
}

fn definition_of(name: &str, addresses: &Value<'_>, settings: &[IniSetting]) -> Result<Definition> {
    let mut options = Vec::new();
    for (setting, value) in settings {
        let Some(path) = option_path(name, setting) else { continue };
        match path.split_once('.') {
            Some((option, field)) => add_field(&mut options, option, field, value)?,
            None => options.push((text(path), option_value(path, value)?)),
        }
    }
    Ok(Definition { addresses: AddressList::parse(addresses)?, options })
}

/// Adds a setting such as `tls.cafile` to the array of its option.
fn add_field(options: &mut Vec<Pair<'static>>, option: &str, field: &str, value: &Value<'static>) -> Result<()> {
    let entry = (text(field), value.clone());
    match options.iter_mut().find(|(name, _)| name.is_word(option)) {
        Some((_, Value::Array(entries))) => entries.push(entry),
        Some(_) => return Err(Error::value(format!("option {option}: it is given both whole and by its fields"))),
        None => options.push((text(option), Value::Array(vec![entry]))),
    }
    Ok(())
}

fn option_value(option: &str, value: &Value<'static>) -> Result<Value<'static>> {
    Ok(match (option, value) {
        (_, Value::Text(_)) if value.is_word("") && !SWITCHES.contains(&option) => Value::Null,
        ("previous", _) => {
            let list = AddressList::parse(value).map_err(|error| error.about("option previous"))?;
            if list.is_cluster {
                return Err(Error::value("option previous: keys cannot be moved from a Cluster"));
            }
            list.entries
        }
        ("companions", Value::Array(rules)) => {
            Value::Array(rules.iter().map(|(start, endings)| (start.clone(), comma_list(endings))).collect())
        }
        ("allowed_classes", Value::Text(_)) if value.switch().is_err() => comma_list(value),
        _ => value.clone(),
    })
}

fn comma_list(value: &Value<'_>) -> Value<'static> {
    let items = value.bytes().split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
    Value::list(items.filter(|item| !item.is_empty()).map(|item| item.to_vec().into()))
}

fn text(name: &str) -> Value<'static> {
    name.as_bytes().to_vec().into()
}
