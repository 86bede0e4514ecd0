//! A row of the method table, and the functions with which the table's rows are written.

use super::encoder::EncodedName;
use super::param::ParamKind;
use super::{Encoder, MAX_PLAIN, Param, Shape, Spec};
use crate::error::Result;
use crate::value::Value;

/// Encodes the arguments of a call. It gets one value for each parameter.
pub type Builder = fn(&mut Encoder<'_>, &[Value<'_>]) -> Result<()>;

/// A PHP method that sends one Redis command.
pub struct Command {
    /// The name of the PHP method. In upper case it is also the Redis command, unless `sent_as` names another.
    pub name: &'static str,
    pub params: &'static [Param],
    /// The description in the stubs.
    pub doc: &'static str,
    pub(super) encoded_name: EncodedName,
    pub(super) shape: Shape,
    pub spec: &'static Spec,
    /// Whether an error reply raises a PHP notice, if the error policy asks for notices.
    pub(super) raises_notice: bool,
    /// The PHPDoc return type, if it differs from the type of `shape`.
    pub(super) returns: Option<&'static str>,
    /// Encodes the arguments. Without a builder, they are sent in the order of `params`.
    pub(super) builder: Option<Builder>,
    /// Whether the builder is needed only if optional arguments are given. Other calls can then be a `PlainCall`.
    pub(super) builds_options: bool,
    /// Whether `RedisShard` also takes the command's own words in place of `params`, as `__call` would.
    pub has_raw_form: bool,
}

/// Defines a method that sends the Redis command of the same name.
pub(super) const fn cmd(name: &'static str, params: &'static [Param], shape: Shape, doc: &'static str) -> Command {
    Command {
        name,
        params,
        doc,
        encoded_name: EncodedName::of(name.as_bytes()),
        shape,
        spec: Spec::of_method(name.as_bytes()),
        raises_notice: false,
        returns: None,
        builder: None,
        builds_options: false,
        has_raw_form: false,
    }
}

impl Command {
    /// Sets the Redis command, for a method that is not named after it.
    pub(super) const fn sent_as(self, name: &'static str) -> Self {
        Self { encoded_name: EncodedName::of(name.as_bytes()), spec: Spec::of_method(name.as_bytes()), ..self }
    }

    pub(super) const fn with_notice(self) -> Self {
        Self { raises_notice: true, ..self }
    }

    pub(super) const fn or_raw(self) -> Self {
        Self { has_raw_form: true, ..self }
    }

    /// Sets the builder.
    pub(super) const fn with(self, builder: Builder) -> Self {
        Self { builder: Some(builder), ..self }
    }

    /// Sets a builder that is needed only for calls with optional arguments.
    pub(super) const fn with_options(self, builder: Builder) -> Self {
        Self { builds_options: true, ..self.with(builder) }
    }

    /// Returns the number of required arguments, if a call with only those can be a `PlainCall`. That is the case if
    /// they are one key followed by strings, and are sent as they are.
    pub fn plain_arity(&self) -> Option<usize> {
        let required = self.params.iter().take_while(|param| param.is_required()).count();
        let needs_builder = self.builder.is_some() && !self.builds_options;
        if needs_builder || !(1..=MAX_PLAIN).contains(&required) {
            return None;
        }
        let is_plain = |(position, param): (usize, &Param)| match param.kind {
            ParamKind::Key => position == 0,
            ParamKind::Text | ParamKind::Stored => position > 0 && param.keyword.is_none(),
            _ => false,
        };
        self.params[..required].iter().enumerate().all(is_plain).then_some(required)
    }

    pub(super) const fn returns(self, doc_type: &'static str) -> Self {
        Self { returns: Some(doc_type), ..self }
    }

    /// Returns the PHPDoc return type, for the stubs.
    pub fn doc_type(&self) -> &'static str {
        self.returns.unwrap_or(self.shape.doc_type())
    }
}
