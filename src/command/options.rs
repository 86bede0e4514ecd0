//! Encodes phpredis's option arrays, such as `['NX', 'EX' => 10]`. Each method lists the options that it allows.

use super::{Encoder, Shape};
use crate::error::{Error, Result, quoted};
use crate::value::{Pair, Value};

/// How an option is written in PHP, and how it is sent.
#[derive(Clone, Copy)]
enum OptionSyntax {
    /// `'NX'` or `'nx' => true`.
    Flag,
    Int,
    Text,
    /// Only the value is sent.
    Bare,
    /// `[offset, count]`.
    Limit,
    /// `n` or `[n, any]`.
    Count,
    Key,
    /// One string or a list of strings. The option's name is sent before each.
    Repeated,
    /// The method's builder reads the option itself.
    NotSent,
}

/// An option that a method allows in its option array.
#[derive(Clone, Copy)]
pub struct Opt {
    name: &'static str,
    syntax: OptionSyntax,
    /// The shape that the result has if this option is sent.
    shape: Option<Shape>,
}

impl Opt {
    const fn new(name: &'static str, syntax: OptionSyntax) -> Self {
        Self { name, syntax, shape: None }
    }

    pub const fn flag(name: &'static str) -> Self {
        Self::new(name, OptionSyntax::Flag)
    }

    pub const fn int(name: &'static str) -> Self {
        Self::new(name, OptionSyntax::Int)
    }

    pub const fn text(name: &'static str) -> Self {
        Self::new(name, OptionSyntax::Text)
    }

    pub const fn bare(name: &'static str) -> Self {
        Self::new(name, OptionSyntax::Bare)
    }

    pub const fn key(name: &'static str) -> Self {
        Self::new(name, OptionSyntax::Key)
    }

    pub const fn repeated(name: &'static str) -> Self {
        Self::new(name, OptionSyntax::Repeated)
    }

    pub const LIMIT: Self = Self::new("LIMIT", OptionSyntax::Limit);
    pub const COUNT_ANY: Self = Self::new("COUNT", OptionSyntax::Count);

    pub const fn not_sent(self) -> Self {
        Self { syntax: OptionSyntax::NotSent, ..self }
    }

    pub const fn shaped(self, shape: Shape) -> Self {
        Self { shape: Some(shape), ..self }
    }
}

/// Returns the value of the option `name`, ignoring case. The value of a bare word such as `'NX'` is the word itself,
/// which is truthy. A null option counts as absent.
pub fn find<'v, 'a>(options: &'v Value<'a>, name: &str) -> Option<&'v Value<'a>> {
    let is_match = |(key, value): &&Pair<'_>| !value.is_null() && option_name(key, value).is_word(name);
    options.entries().iter().rfind(is_match).map(|(_, value)| value)
}

/// Returns the name of an entry in an option array: its key, or its value if the entry is a bare word.
fn option_name<'v, 'a>(key: &'v Value<'a>, value: &'v Value<'a>) -> &'v Value<'a> {
    if let Value::Int(_) = key { value } else { key }
}

/// Converts an option's value to an integer. As in phpredis, a float is truncated, as for `'EX' => $ms / 1000`.
fn whole_number(value: Option<&Value<'_>>) -> Result<i64> {
    if let Some(number) = value.and_then(Value::int) {
        return Ok(number);
    }
    match value.and_then(Value::float) {
        Some(number) if number.is_finite() => Ok(number as i64),
        _ => Err(Error::value("needs a whole number")),
    }
}

impl Encoder<'_> {
    /// Writes the options in the order of `allowed`. An unknown option is an error, since ignoring a misspelt `NX` or
    /// `EX` would overwrite a key or keep it for ever.
    pub(super) fn options(&mut self, allowed: &[Opt], options: &Value<'_>) -> Result<()> {
        for (key, value) in options.entries() {
            let word = option_name(key, value);
            // Null and false are skipped. They come from code such as `$onlyNew ? 'NX' : null`.
            if word.truthy() && !allowed.iter().any(|option| word.is_word(option.name)) {
                let known: Vec<&str> = allowed.iter().map(|option| option.name).collect();
                let word = quoted(&word.binary().unwrap_or_default());
                return Err(Error::value(format!("unknown option {word}; the options are {}", known.join(", "))));
            }
        }
        for option in allowed {
            if let Some(value) = find(options, option.name) {
                self.option(option, value).map_err(|error| error.about(format_args!("option {}", option.name)))?;
            }
        }
        Ok(())
    }

    fn option(&mut self, option: &Opt, value: &Value<'_>) -> Result<()> {
        let mut items = value.items();
        match option.syntax {
            OptionSyntax::NotSent => return Ok(()),
            OptionSyntax::Flag if !value.truthy() => return Ok(()),
            OptionSyntax::Flag => self.word(option.name),
            OptionSyntax::Int => self.word(option.name).int(whole_number(Some(value))?),
            OptionSyntax::Bare => self.text(value)?,
            OptionSyntax::Limit if items.len() != 2 => return Err(Error::value("must be [offset, count]")),
            OptionSyntax::Limit => self.word("LIMIT").int(whole_number(items.next())?).int(whole_number(items.next())?),
            OptionSyntax::Count => {
                self.word("COUNT").int(whole_number(items.next().or(Some(value)))?);
                self.word_if(items.next().is_some_and(Value::truthy), "ANY")
            }
            OptionSyntax::Key => self.word(option.name).key(&value.binary()?),
            OptionSyntax::Repeated if matches!(value, Value::Array(_)) => {
                for item in items.filter(|item| !item.is_null()) {
                    self.option(option, item)?;
                }
                return Ok(());
            }
            OptionSyntax::Text | OptionSyntax::Repeated => self.word(option.name).text(value)?,
        };
        self.request.shape = option.shape.unwrap_or(self.request.shape);
        Ok(())
    }
}
