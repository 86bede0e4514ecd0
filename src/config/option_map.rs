//! Reads an array of named options, and suggests the right name for a misspelt option.

use smallvec::SmallVec;

use crate::error::{Error, Result, quoted};
use crate::value::Value;

/// Option names from other Redis clients, each group with this extension's name for the same setting.
const FOREIGN_NAMES: [(&[&str], &str); 5] = [
    (&["password", "pass", "username", "user"], "auth"),
    (&["database", "dbindex", "db"], "db"),
    (&["ssl", "stream", "context"], "tls"),
    (&["consistent"], "distribution"),
    (&["read_write_timeout"], "read_timeout"),
];

/// An array of options that is being read.
pub struct OptionMap<'a> {
    map: &'a Value<'a>,
    /// The names that `get` has been called with. Error messages list them in this order.
    known: SmallVec<[&'static str; 24]>,
}

impl<'a> OptionMap<'a> {
    /// Calls `read`, which must `get` every option that it supports. Any other option in `map` is an error.
    pub fn read<T>(map: &'a Value<'a>, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        Self::read_known(map, |options| {
            let result = read(options)?;
            options.refuse_unknown()?;
            Ok(result)
        })
    }

    /// Fails for the first option that `get` has not been asked for.
    pub fn refuse_unknown(&self) -> Result<()> {
        for (key, _) in self.map.entries() {
            let name = key.trimmed().map_err(|_| Error::value("options must be given as name => value"))?;
            if !self.known.contains(&name) {
                return Err(Error::value(format!("unknown option {}{}", quoted(name.as_bytes()), self.hint(name))));
            }
        }
        Ok(())
    }

    /// Like `read`, but ignores unknown options.
    pub fn read_known<T>(map: &'a Value<'a>, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        read(&mut Self { map, known: SmallVec::new() })
    }

    /// Returns the names that `get` has been called with.
    pub fn known_names(&self) -> Vec<&'static str> {
        self.known.to_vec()
    }

    /// Marks the option `name` as known, and parses its value. Returns `None` if the option is absent or null, so that
    /// an unset environment variable selects the default.
    pub fn get<T>(&mut self, name: &'static str, parse: impl FnOnce(&'a Value<'a>) -> Result<T>) -> Result<Option<T>> {
        self.known.push(name);
        let is_given =
            |(key, value): &&(Value<'_>, Value<'_>)| key.bytes().trim_ascii() == name.as_bytes() && !value.is_null();
        let Some((_, value)) = self.map.entries().iter().rfind(is_given) else { return Ok(None) };
        parse(value).map(Some).map_err(|error| error.about(format_args!("option {name}")))
    }

    /// Returns the advice that ends the error message for an unknown option.
    fn hint(&self, unknown: &str) -> String {
        let unknown: String = unknown.chars().take(64).flat_map(char::to_lowercase).collect();
        let our_name = FOREIGN_NAMES.iter().find(|(theirs, _)| theirs.contains(&&*unknown)).map(|&(_, ours)| ours);
        let is_suggested = |known: &&str| match our_name {
            Some(our_name) => our_name == *known,
            None => is_similar(known, &unknown),
        };
        let suggestions: Vec<&str> = self.known.iter().copied().filter(is_suggested).collect();
        if !suggestions.is_empty() {
            format!("; did you mean {}?", suggestions.join(" or "))
        } else if our_name == Some("db") {
            "; give the db in the address, as in host:6379:2".to_owned()
        } else {
            format!("; the options are {}", self.known.join(", "))
        }
    }
}

/// Whether `unknown`, which is in lower case, looks like a typo or a fragment of `known`.
fn is_similar(known: &str, unknown: &str) -> bool {
    let is_typo = strsim::damerau_levenshtein(&known.to_lowercase(), unknown) <= known.len().div_ceil(5);
    is_typo || (unknown.len() > 3 && known.contains(unknown))
}
