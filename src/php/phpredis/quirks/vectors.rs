//! Vector sets.

use super::{CallArguments, QuirkTable, checks, is_one_of};
use crate::php::phpredis::casts::to_float;
use crate::value::Value;

pub const QUIRKS: QuirkTable = &[("vAdd", checks(add)), ("vSim", checks(similar))];

fn add(given: &mut CallArguments<'_, '_>) -> Option<()> {
    given.require(given.count(1) > 0, "At least one vector element is required")?;
    given.values[1] = Value::list(given.values[1].items().map(|number| Value::Float(to_float(number))));
    drop_bad_counts(given, 3, "REDUCE M EF");
    given.keep_options(3, &["REDUCE=", "VALUES= VALUES FP32", "CAS= CAS", "NOQUANT Q8 BIN", "EF=", "SETATTR=", "M="]);
    Some(())
}

fn similar(given: &mut CallArguments<'_, '_>) -> Option<()> {
    drop_bad_counts(given, 2, "EF FILTER-EF COUNT");
    let known =
        ["ELE FP32 VALUES", "WITHSCORES= WITHSCORES", "COUNT=", "EF=", "FILTER=", "FILTER-EF=", "TRUTH", "NOTHREAD"];
    given.keep_options(2, &known);
    let is_fitting = given.option(2, "FP32 VALUES").is_none() || given.raw[1].is_array();
    given.require(is_fitting, "member must be an array when not querying in ELE mode")
}

/// Warns of each of the options `names` that is not a positive integer, and drops that option.
fn drop_bad_counts(given: &mut CallArguments<'_, '_>, position: usize, names: &str) {
    let Value::Array(entries) = &mut given.values[position] else { return };
    let is_bad =
        |(name, count): &mut (Value<'_>, Value<'_>)| is_one_of(name, names) && !matches!(count, Value::Int(1..));
    for (name, _) in entries.extract_if(.., is_bad) {
        given.warnings.push(format!("{} must be >= 1", String::from_utf8_lossy(name.bytes())));
    }
}
