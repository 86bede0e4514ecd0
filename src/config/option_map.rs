//! Reads an array of named options, and says what a misspelt one may have meant.

use smallvec::SmallVec;

use crate::error::{Error, Result, quoted};
use crate::value::Value;

/// Names from other clients, and ours for the same thing.
const OTHER_NAMES: [(&[&str], &str); 5] = [
    (&["password", "pass", "username", "user"], "auth"),
    (&["database", "dbindex", "db"], "db"),
    (&["ssl", "stream", "context"], "tls"),
    (&["consistent"], "distribution"),
    (&["read_write_timeout"], "read_timeout"),
];

pub struct OptionMap<'a> {
    map: &'a Value<'a>,
    known: SmallVec<[&'static str; 24]>,
}

impl<'a> OptionMap<'a> {
    /// Lets `read` ask for the options that it knows. Any other option is an error.
    pub fn read<T>(map: &'a Value<'a>, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        Self::read_known(map, |options| {
            let result = read(options)?;
            options.refuse_unknown().map(|()| result)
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

    /// Like `read`, and any other option is passed over.
    pub fn read_known<T>(map: &'a Value<'a>, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        read(&mut Self { map, known: SmallVec::new() })
    }

    /// A null option is an absent one, as an unset environment variable should be.
    pub fn get<T>(&mut self, name: &'static str, parse: impl FnOnce(&'a Value<'a>) -> Result<T>) -> Result<Option<T>> {
        self.known.push(name);
        let is_given =
            |(key, value): &&(Value<'_>, Value<'_>)| key.bytes().trim_ascii() == name.as_bytes() && !value.is_null();
        let Some((_, value)) = self.map.entries().iter().rfind(is_given) else { return Ok(None) };
        parse(value).map(Some).map_err(|error| error.about(format_args!("option {name}")))
    }

    fn hint(&self, unknown: &str) -> String {
        let unknown: String = unknown.chars().take(64).flat_map(char::to_lowercase).collect();
        let ours = OTHER_NAMES.iter().find(|(theirs, _)| theirs.contains(&&*unknown)).map(|&(_, ours)| ours);
        let is_near = |known: &str| {
            strsim::damerau_levenshtein(&known.to_lowercase(), &unknown) <= known.len().div_ceil(5)
                || (unknown.len() > 3 && known.contains(&unknown))
        };
        let near: Vec<&str> = self
            .known
            .iter()
            .copied()
            .filter(|&known| ours.map_or_else(|| is_near(known), |ours| ours == known))
            .collect();
        match ours {
            _ if !near.is_empty() => format!("; did you mean {}?", near.join(" or ")),
            Some("db") => "; give the db in the address, as in host:6379:2".to_owned(),
            _ => format!("; the options are {}", self.known.join(", ")),
        }
    }
}
