//! Strings, keys and scripts.

use super::{CallArguments, Quirk, QuirkTable, as_int, as_limit, checks, is_one_of, reshapes};
use crate::command::Shape::{Any, Stored, Text};
use crate::php::phpredis::casts::to_int;
use crate::value::Value;

const EXPIRIES: &str = "EX PX EXAT PXAT";

#[rustfmt::skip]
pub const QUIRKS: QuirkTable = &[
    ("set", Quirk { allows_plain_path: true, ..checks(set) }),
    ("getEx", checks(get_ex)),
    ("getRange echo", reshapes(Text, Stored)),
    ("setBit", checks(set_bit)),
    ("lcs", checks(lcs)),
    ("pfcount", checks(pf_count)),
    ("expire pexpire expireAt pexpireAt", checks(expire)),
    ("object", checks(object).reshaping(Any, Text)),
    ("restore", checks(restore)),
    ("copy", checks(copy)),
    ("sort sort_ro", checks(sort)),
    // Only scripts heed `OPT_REPLY_LITERAL`. Reshaping to `Any` keeps `submit_row` from choosing `AnyNeverLiteral`.
    ("eval eval_ro evalSha evalSha_ro", reshapes(Any, Any)),
    ("fcall fcall_ro", Quirk { packed_list: Some(2), ..reshapes(Any, Any) }),
];

fn set(given: &mut CallArguments<'_, '_>) -> Option<()> {
    let options = &given.values[2];
    let named = options.entries().iter().filter(|(name, _)| is_one_of(name, EXPIRIES)).map(|(_, expiry)| expiry);
    let bare = Some(options).filter(|seconds| !matches!(seconds, Value::Null | Value::Array(_)));
    if let Some(bad) =
        named.chain(bare).find(|expiry| expiry.float().is_none_or(|time| time < 1.0 || !time.is_finite()))
    {
        let rule = "(must be an int, float, or numeric string >= 1)";
        return given.require(false, format!("{} passed as EXPIRY is invalid {rule}", type_name(bad)));
    }
    given.keep_options(2, &["EX= PX= EXAT= PXAT=", "IFEQ=", "KEEPTTL", "GET", "NX XX"]);
    let has = |names| given.option(2, names).is_some();
    let keeps_and_expires = has(EXPIRIES) && has("KEEPTTL");
    let has_two_conditions = has("NX XX") && has("IFEQ");
    given.require(!keeps_and_expires, "KEEPTTL can't be combined with EX or PX option")?;
    given.require(!has_two_conditions, "IFEQ can't be combined with NX or XX option")
}

fn type_name(value: &Value<'_>) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "bool",
        Value::Int(_) => "int",
        Value::Float(_) => "float",
        Value::Text(_) => "string",
        Value::Array(_) => "array",
        Value::Closure(_) => "object",
    }
}

fn get_ex(given: &mut CallArguments<'_, '_>) -> Option<()> {
    given.keep_options(1, &["EX= PX= EXAT= PXAT= PERSIST= PERSIST"]);
    given.require(given.option(1, EXPIRIES).is_none_or(|time| to_int(time) >= 1), "EXPIRE can't be < 1")
}

/// Warns of each entry whose key is not in `keys`, or whose bare word is not in `words`.
fn warn_of_unknown(given: &mut CallArguments<'_, '_>, position: usize, command: &str, keys: &str, words: Option<&str>) {
    for (key, value) in given.values[position].entries() {
        let (name, known) = if let Value::Text(_) = key { (key, Some(keys)) } else { (value, words) };
        if matches!(name, Value::Text(_)) && known.is_some_and(|known| !is_one_of(name, known)) {
            given.warnings.push(format!("Unknown {command} option '{}'", String::from_utf8_lossy(name.bytes())));
        }
    }
}

fn lcs(given: &mut CallArguments<'_, '_>) -> Option<()> {
    warn_of_unknown(given, 2, "LCS", "LEN IDX MINMATCHLEN WITHMATCHLEN", None);
    given.keep_options(2, &["LEN= IDX= LEN IDX", "MINMATCHLEN=", "WITHMATCHLEN= WITHMATCHLEN"]);
    given.change_option(2, "MINMATCHLEN", as_int);
    Some(())
}

fn restore(given: &mut CallArguments<'_, '_>) -> Option<()> {
    warn_of_unknown(given, 3, "RESTORE", "IDLETIME FREQ", Some("REPLACE ABSTTL"));
    for (name, most, warning) in
        [("IDLETIME", i64::MAX, "IDLETIME must be >= 0"), ("FREQ", 255, "FREQ must be >= 0 and <= 255")]
    {
        let is_good = given.option(3, name).is_none_or(|number| (0..=most).contains(&to_int(number)));
        given.warn_unless(is_good, warning);
        given.change_option(3, name, |number| if is_good { as_int(number) } else { Value::Null });
    }
    given.keep_options(3, &["IDLETIME= FREQ=", "REPLACE", "ABSTTL"]);
    Some(())
}

fn copy(given: &mut CallArguments<'_, '_>) -> Option<()> {
    given.keep_options(2, &["DB=", "REPLACE="]);
    given.change_option(2, "DB", |db| if to_int(db) < 0 { Value::Null } else { as_int(db) });
    Some(())
}

fn sort(given: &mut CallArguments<'_, '_>) -> Option<()> {
    given.keep_options(1, &["BY=", "SORT=", "STORE=", "GET=", "ALPHA=", "LIMIT="]);
    let is_text = |value: &Value<'_>| matches!(value, Value::Text(_));
    for name in ["BY", "SORT", "STORE"] {
        given.change_option(1, name, |value| if is_text(value) { value.clone() } else { Value::Null });
    }
    given.change_option(1, "GET", |patterns| match patterns {
        Value::Array(_) => Value::list(patterns.items().filter(|pattern| is_text(pattern)).cloned()),
        _ if is_text(patterns) => patterns.clone(),
        _ => Value::Null,
    });
    given.require(
        given.option(1, "GET") != Some(&Value::list([])),
        "Array of GET values requested, but none are valid",
    )?;
    let limit = given.option(1, "LIMIT").filter(|limit| !as_limit(limit).is_null());
    let is_whole =
        limit.is_none_or(|limit| limit.items().take(2).all(|bound| matches!(bound, Value::Int(_) | Value::Text(_))));
    given.change_option(1, "LIMIT", as_limit);
    given.require(is_whole, "LIMIT options on SORT command must be longs or strings")
}

fn set_bit(given: &mut CallArguments<'_, '_>) -> Option<()> {
    let is_in_range = given.int(1).is_some_and(|offset| u32::try_from(offset).is_ok());
    given.require(is_in_range, "Invalid OFFSET for bitop command (must be between 0-2^32-1)")
}

fn pf_count(given: &mut CallArguments<'_, '_>) -> Option<()> {
    // phpredis 5 also takes an integer.
    let is_key = given.raw[0].is_string() || given.raw[0].is_long();
    given.require(is_key || given.is_array(0), "Argument must be either an array or a string")
}

fn expire(given: &mut CallArguments<'_, '_>) -> Option<()> {
    if given.values[2].is_null() {
        Some(())
    } else {
        given.require_one_of(2, "NX XX LT GT", "Unknown expiration modifier")
    }
}

fn object(given: &mut CallArguments<'_, '_>) -> Option<()> {
    given.require(given.is_one_of(0, "REFCOUNT IDLETIME ENCODING"), "Invalid subcommand sent to OBJECT")
}
