//! Where a method of phpredis treats its arguments or its reply differently from its row of the command table.
//!
//! Most quirks drop an unknown option where the row would throw, or warn and return false where the row would let the
//! server refuse. A quirk's check runs on the converted arguments, before the row encodes them. The warnings have
//! phpredis's exact text, since programs and their tests match it.
//!
//! - `strings`: strings, keys and scripts.
//! - `collections`: hashes, lists, sets, sorted sets, geospatial indexes and streams.
//! - `vectors`: vector sets.
//! - `server`: commands about a server.

mod collections;
mod server;
mod strings;
mod vectors;

use super::casts::to_int;
use crate::command::{Command, Shape};
use crate::php::engine::Zval;
use crate::value::{Pair, Value};

/// Checks a call's arguments, and may change them or add warnings. `None` rejects the call, which then returns false.
type Check = fn(&mut CallArguments<'_, '_>) -> Option<()>;

/// A reply that the row decodes in the shape `ours` is decoded in the shape `theirs`.
#[derive(Clone, Copy)]
pub struct Reshape {
    pub ours: Shape,
    pub theirs: Shape,
}

/// Another row that runs instead of the method's own, with the call's first arguments.
#[derive(Clone, Copy)]
pub struct Substitute {
    pub row: &'static str,
    /// Returns whether a call with these arguments takes the other row.
    pub applies: fn(&[Value<'_>]) -> bool,
}

/// How one method differs from its row.
#[derive(Clone, Copy)]
pub struct Quirk {
    pub check: Check,
    pub reshape: Option<Reshape>,
    /// The position of a list whose items go through the serializer.
    pub packed_list: Option<usize>,
    /// A call with fewer arguments throws an `ArgumentCountError`.
    pub least_arguments: usize,
    pub substitute: Option<Substitute>,
    /// Whether the quirk changes nothing about a call with only its required strings, which may then take the fast
    /// path.
    pub allows_plain_path: bool,
}

/// The quirk of a method that behaves like its row.
pub static NONE: Quirk = Quirk {
    check: |_| Some(()),
    reshape: None,
    packed_list: None,
    least_arguments: 0,
    substitute: None,
    allows_plain_path: true,
};

const fn checks(check: Check) -> Quirk {
    Quirk { check, allows_plain_path: false, ..NONE }
}

const fn reshapes(ours: Shape, theirs: Shape) -> Quirk {
    checks(NONE.check).reshaping(ours, theirs)
}

const fn takes_at_least(least_arguments: usize) -> Quirk {
    checks(NONE.check).taking_at_least(least_arguments)
}

impl Quirk {
    const fn reshaping(self, ours: Shape, theirs: Shape) -> Self {
        Self { reshape: Some(Reshape { ours, theirs }), ..self }
    }

    const fn taking_at_least(self, least_arguments: usize) -> Self {
        Self { least_arguments, ..self }
    }
}

/// Each entry has the names of some rows, separated by spaces, and their quirk.
type QuirkTable = &'static [(&'static str, Quirk)];

pub fn of(command: &Command) -> &'static Quirk {
    let mut all = [strings::QUIRKS, collections::QUIRKS, vectors::QUIRKS, server::QUIRKS].into_iter().flatten();
    all.find(|(names, _)| names.split(' ').any(|name| name == command.name)).map_or(&NONE, |(_, quirk)| quirk)
}

/// The arguments of one call, as a check sees them.
pub struct CallArguments<'a, 'v> {
    /// The converted arguments, one for each parameter of the row.
    pub values: &'a mut [Value<'v>],
    /// The arguments that were really passed, with their PHP types.
    pub raw: &'a [Zval],
    pub warnings: Vec<String>,
}

impl<'v> CallArguments<'_, 'v> {
    /// Adds the warning if `holds` is false, and returns `holds`.
    fn warn_unless(&mut self, holds: bool, warning: impl Into<String>) -> bool {
        if !holds {
            self.warnings.push(warning.into());
        }
        holds
    }

    /// Adds the warning and rejects the call if `holds` is false.
    fn require(&mut self, holds: bool, warning: impl Into<String>) -> Option<()> {
        self.warn_unless(holds, warning).then_some(())
    }

    fn is_one_of(&self, position: usize, words: &str) -> bool {
        is_one_of(&self.values[position], words)
    }

    /// Rejects the call unless the argument is one of `words`. The warning is `start`, followed by the quoted argument.
    fn require_one_of(&mut self, position: usize, words: &str, start: &str) -> Option<()> {
        let given = String::from_utf8_lossy(self.values[position].bytes());
        self.require(self.is_one_of(position, words), format!("{start} '{given}'"))
    }

    fn int(&self, position: usize) -> Option<i64> {
        self.values[position].int()
    }

    /// Returns the number of entries in the array at `position`.
    fn count(&self, position: usize) -> usize {
        self.values[position].entries().len()
    }

    fn is_array(&self, position: usize) -> bool {
        matches!(self.values[position], Value::Array(_))
    }

    /// Drops every option that is not in `known` from the array at `position`. Each item of `known` is a set of names,
    /// separated by spaces, of which the last one in the array wins. A name that ends in `=` matches an array key, and
    /// any other name matches a bare word.
    fn keep_options(&mut self, position: usize, known: &[&str]) {
        if let Value::Array(entries) = &mut self.values[position] {
            *entries = known
                .iter()
                .filter_map(|names| entries.iter().rev().find_map(|entry| as_option(entry, names)))
                .collect();
        }
    }

    /// Returns the value of the last option whose name is one of `names`.
    fn option(&self, position: usize, names: &str) -> Option<&Value<'v>> {
        self.values[position].entries().iter().rfind(|(name, _)| is_one_of(name, names)).map(|(_, value)| value)
    }

    /// Replaces the value of the option `name`. `change` returns null to drop the option.
    fn change_option(&mut self, position: usize, name: &str, change: impl Fn(&Value<'v>) -> Value<'v>) {
        if let Value::Array(entries) = &mut self.values[position] {
            for (key, value) in entries {
                if key.is_word(name) {
                    *value = change(value);
                }
            }
        }
    }
}

/// Returns the entry as a name and a value, if it matches one of `names`. A bare word becomes a name with the value
/// true.
fn as_option<'v>((key, value): &Pair<'v>, names: &str) -> Option<Pair<'v>> {
    names.split(' ').find_map(|name| match name.strip_suffix('=') {
        Some(name) => is_one_of(key, name).then(|| (key.clone(), value.clone())),
        None => is_one_of(value, name).then(|| (value.clone(), Value::Bool(true))),
    })
}

/// Returns whether `value` is one of `words`, which are separated by spaces. Case is ignored.
fn is_one_of(value: &Value<'_>, words: &str) -> bool {
    words.split(' ').any(|word| value.bytes().eq_ignore_ascii_case(word.as_bytes()))
}

fn as_int<'v>(value: &Value<'v>) -> Value<'v> {
    Value::Int(to_int(value))
}

/// Returns `[offset, count]` cast to integers, or null if `value` is no such pair.
fn as_limit<'v>(value: &Value<'v>) -> Value<'v> {
    let at =
        |position| value.entries().iter().find(|(key, _)| *key == Value::Int(position)).map(|(_, item)| as_int(item));
    at(0).zip(at(1)).map_or(Value::Null, |(offset, count)| Value::list([offset, count]))
}
