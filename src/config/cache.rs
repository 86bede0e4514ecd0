//! The option `cache`, and the INI settings that provide its defaults.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::OptionMap;
use crate::error::{Error, Result};
use crate::value::Value;

/// The number is limited, because the server compares every written key with each prefix.
pub const MAX_PREFIXES: usize = 256;
const LONGEST_PREFIX: usize = 1024;

thread_local! {
    static FROM_INI: RefCell<Rc<CacheOptions>> = RefCell::default();
}

#[derive(Clone)]
pub struct CacheOptions {
    /// The prefixes of the keys to cache. If the list is empty, the cache is off.
    pub prefixes: Vec<Vec<u8>>,
    /// The prefixes of the keys that are never cached, whatever `prefixes` says.
    pub exclude: Vec<Vec<u8>>,
    /// How long a cached reply may be served.
    pub max_age: Duration,
}

impl Default for CacheOptions {
    fn default() -> Self {
        Self { prefixes: Vec::new(), exclude: Vec::new(), max_age: Duration::from_secs(60) }
    }
}

impl CacheOptions {
    pub fn from_ini() -> Rc<Self> {
        FROM_INI.with_borrow(Rc::clone)
    }

    /// Changes the INI defaults. Objects that already exist keep their options.
    pub fn change_ini(change: impl FnOnce(&mut Self)) {
        FROM_INI.with_borrow_mut(|options| change(Rc::make_mut(options)));
    }

    /// Parses the option. Missing fields come from the INI settings. False and an empty array turn the cache off.
    pub fn parse(map: &Value<'_>) -> Result<Rc<Self>> {
        let ini = Self::from_ini();
        let read = |given: &mut OptionMap<'_>| {
            let prefixes = given.get("prefixes", parse_prefixes)?.unwrap_or_else(|| ini.prefixes.clone());
            let exclude = given.get("exclude", parse_prefixes)?.unwrap_or_else(|| ini.exclude.clone());
            let max_age = given.get("max_age", Value::positive_seconds)?.unwrap_or(ini.max_age);
            Ok(Rc::new(Self { prefixes, exclude, max_age }))
        };
        match map {
            Value::Null => Ok(ini),
            _ if !map.truthy() || map.switch().is_ok_and(|is_on| !is_on) => Ok(Rc::default()),
            Value::Array(entries) if entries.iter().all(|(name, _)| matches!(name, Value::Text(_))) => {
                OptionMap::read(map, read)
            }
            _ => Err(Error::value("must be false, or an array such as ['prefixes' => ['config:'], 'max_age' => 60]")),
        }
    }

    /// Returns the option in the form that `parse` takes, or null if the cache is off.
    pub fn to_value(&self) -> Value<'static> {
        let list = |prefixes: &[Vec<u8>]| Value::list(prefixes.iter().map(|prefix| prefix.clone().into()));
        let mut fields =
            vec![("prefixes", list(&self.prefixes)), ("max_age", Value::Float(self.max_age.as_secs_f64()))];
        if !self.exclude.is_empty() || !Self::from_ini().exclude.is_empty() {
            fields.push(("exclude", list(&self.exclude)));
        }
        if self.prefixes.is_empty() { Value::Null } else { Value::map(fields) }
    }
}

/// Returns the prefixes as the server sees their keys. They are sorted, and no prefix starts with another.
///
/// Each prefix counts both as it is and after the client's `key_prefix`, since users may copy a key from their code or
/// from redis-cli.
pub fn prefixes_on_server(prefixes: &[Vec<u8>], key_prefix: &[u8]) -> Vec<Vec<u8>> {
    let mut all: Vec<_> = prefixes.iter().flat_map(|prefix| [prefix.clone(), [key_prefix, prefix].concat()]).collect();
    remove_covered_prefixes(&mut all);
    all
}

/// Sorts the prefixes, and removes each prefix that starts with another.
pub fn remove_covered_prefixes(prefixes: &mut Vec<Vec<u8>>) {
    prefixes.sort();
    prefixes.dedup_by(|longer, shorter| longer.starts_with(shorter));
}

/// Parses a list or a comma-separated string. A `*` at the end of a prefix is dropped, so `*` alone matches every key.
pub fn parse_prefixes(given: &Value<'_>) -> Result<Vec<Vec<u8>>> {
    let parsed: Result<Vec<Vec<u8>>> = match given {
        Value::Array(_) => given.items().map(Value::binary).collect(),
        // `getenv()` returns false for a variable that is not set.
        Value::Bool(false) => Ok(Vec::new()),
        _ => given.binary().map(|text| {
            let items = text.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
            items.filter(|item| !item.is_empty()).map(<[u8]>::to_vec).collect()
        }),
    };
    let mut prefixes = parsed.map_err(|_| Error::value("must be a list of strings"))?;
    if prefixes.len() > MAX_PREFIXES || prefixes.iter().any(|prefix| prefix.len() > LONGEST_PREFIX) {
        return Err(Error::value(format!("takes at most {MAX_PREFIXES} prefixes, of {LONGEST_PREFIX} bytes each")));
    }
    for prefix in &mut prefixes {
        if prefix.ends_with(b"*") {
            prefix.pop();
        }
    }
    Ok(prefixes)
}
