//! Methods that also take their command's own words, as in `$redis->vAdd('key', 'VALUES', 2, 0.5, 1, 'name')`.
//!
//! Programs reach a command that has no method through `__call`, with the command's words. Such a call must keep
//! working once the command has a method with other parameters.

use super::commands::{convert_and_submit, submit};
use super::prelude::*;
use crate::command::param::Types;
use crate::command::raw::FORWARDED;
use crate::php::exceptions;

/// Runs a call as a raw command if its arguments do not fit the method's parameters, and otherwise as the method.
pub fn run(call: &Call<'_>) -> Result<Zval> {
    if !has_raw_form(call) {
        exceptions::check_count(call)?;
        return convert_and_submit(call);
    }
    let words = [call.method.name.into(), arguments::command_words(call)?];
    submit(call, &call.state::<ClientObject>()?.client, &FORWARDED, &words)
}

fn has_raw_form(call: &Call<'_>) -> bool {
    let given = call.arguments();
    let params = call.method.params;
    let is_misplaced_word = |(word, param): (&Zval, &Param)| match param.kind {
        ParamKind::Flag(_) => word.is_string(),
        _ => !word.is_null() && param.types.overlap(Types::ARRAY) && !param.types.overlap(Types::STRING),
    };
    let are_words = !call.has_unknown_named_arguments() && given.iter().all(|word| !word.is_array());
    are_words && (given.len() > params.len() || given.iter().zip(params).any(is_misplaced_word))
}
