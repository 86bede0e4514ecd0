//! Hashes, lists, sets, sorted sets, geospatial indexes and streams.

use super::{CallArguments, Quirk, QuirkTable, Substitute, as_int, as_limit, checks, is_one_of, takes_at_least};
use crate::command::Shape::{Hash, Pairs, StoredList, Texts};
use crate::php::engine;
use crate::php::phpredis::casts::to_int;
use crate::value::{Pair, Value};

const BAD_SCORE: &str = "scores must be numeric or '-inf', 'inf', '+inf'";
const BAD_LEX_BOUND: &str = "Min/Max args can be '-' or '+', or start with '[' or '('";
const WITH_SCORES: &str = "WITHSCORES= WITHSCORES";
const AGGREGATES: &str = "SUM MIN MAX";

#[rustfmt::skip]
pub const QUIRKS: QuirkTable = &[
    ("hSet", checks(hash_set).taking_at_least(2)),
    ("hMget", checks(keep_valid_fields)),
    ("hTtl hpTtl hExpireTime hpExpireTime hPersist hGetDel", checks(|given| require_fields(given, 1))),
    ("hExpire hpExpire hExpireAt hpExpireAt", checks(|given| require_fields(given, 2))),
    ("hGetEx", checks(get_with_expiry)),
    ("hSetEx", checks(set_with_expiry)),
    ("hRandField", checks(|given| random(given, "WITHVALUES= WITHVALUES")).reshaping(Hash, Pairs)),

    ("lPush rPush", takes_at_least(2)),
    ("lPop rPop", Quirk { allows_plain_path: true, ..checks(|given| drop_if(given, 1, |count| count <= 0)) }),
    ("brPopLPush", Quirk {
        substitute: Some(Substitute { row: "rPopLPush", applies: |values| values[2].float() < Some(0.0) }),
        ..super::NONE
    }),
    ("lPos", checks(list_position)),
    ("lInsert", checks(list_insert)),
    ("lMove blMove", checks(sides)),
    ("blPop brPop bzPopMin bzPopMax", checks(blocking_pop)),
    ("lmPop blmPop", checks(|given| pop_many(given, "LEFT RIGHT", "from must be either 'LEFT' or 'RIGHT'"))),
    ("zmPop bzmPop", checks(|given| pop_many(given, "MIN MAX", "from must be either 'MIN' or 'MAX'"))),
    ("sInterCard zInterCard", checks(intersection)),

    ("zAdd", checks(add_scores).taking_at_least(3)),
    ("zRange", checks(any_range)),
    ("zRangeStore", checks(|given| range(given, &["BYSCORE BYLEX", "REV", "LIMIT="]))),
    ("zRevRange", checks(|given| range(given, &[WITH_SCORES]))),
    ("zRangeByScore zRevRangeByScore", checks(|given| range(given, &["LIMIT=", WITH_SCORES]))),
    ("zRangeByLex zRevRangeByLex", checks(range_by_lex)),
    ("zLexCount zRemRangeByLex", checks(lex_bounds)),
    // The next three entries return their members as they are stored, without unserializing them.
    ("zRandMember", checks(|given| random(given, "WITHSCORES=")).reshaping(StoredList, Texts)),
    ("zDiff", checks(|given| keep(given, 1, &[WITH_SCORES])).reshaping(StoredList, Texts)),
    ("zInter zUnion", checks(combine).reshaping(StoredList, Texts)),
    ("zInterStore zUnionStore", checks(combine_into)),

    ("geoAdd", checks(add_locations)),
    ("geoRadius geoRadius_ro geoRadiusByMember geoRadiusByMember_ro", checks(radius)),
    ("geoSearch", checks(|given| search(given, &["WITHCOORD", "WITHDIST", "WITHHASH", "ASC DESC", "COUNT="]))),
    ("geoSearchStore", checks(|given| search(given, &["STOREDIST", "ASC DESC", "COUNT="]))),

    ("xAdd", checks(add_entry)),
    ("xTrim", checks(trim)),
    ("xRange xRevRange", checks(|given| drop_if(given, 3, |count| count < 0))),
    ("xRead", checks(|given| drop_if(given, 1, |count| count < 0))),
    ("xReadGroup", checks(read_group)),
    ("xPending", checks(pending)),
    ("xClaim", checks(|given| keep(given, 5, &["IDLE= TIME=", "RETRYCOUNT=", "FORCE", "JUSTID"]))),
    ("xAutoClaim", checks(|given| drop_if(given, 5, |count| count <= 0))),
    ("xGroup", checks(group)),
    ("xInfo", checks(stream_info)),
];

/// Drops the unknown options at `position`, and accepts the call.
fn keep(given: &mut CallArguments<'_, '_>, position: usize, known: &[&str]) -> Option<()> {
    given.keep_options(position, known);
    Some(())
}

/// Drops the integer at `position` if it is meaningless, and accepts the call.
fn drop_if(given: &mut CallArguments<'_, '_>, position: usize, is_meaningless: fn(i64) -> bool) -> Option<()> {
    if given.int(position).is_some_and(is_meaningless) {
        given.values[position] = Value::Null;
    }
    Some(())
}

/// Keeps only the fields that are integers or non-empty strings.
fn keep_valid_fields(given: &mut CallArguments<'_, '_>) -> Option<()> {
    let is_field =
        |field: &engine::Zval| field.is_long() || engine::bytes_of(field).is_some_and(|name| !name.is_empty());
    let mut are_valid = engine::entries(given.raw[1].array()?).map(|(_, field)| is_field(field.dereference()));
    if let Value::Array(fields) = &mut given.values[1] {
        fields.retain(|_| are_valid.next().unwrap_or(false));
    }
    Some(())
}

fn require_fields(given: &mut CallArguments<'_, '_>, position: usize) -> Option<()> {
    given.require(given.count(position) > 0, "Must pass at least one field")
}

fn get_with_expiry(given: &mut CallArguments<'_, '_>) -> Option<()> {
    require_fields(given, 1)?;
    let is_valid = |(name, time): &Pair<'_>| matches!(name, Value::Int(_)) || matches!(time, Value::Int(0..));
    given.require(given.values[2].entries().iter().all(is_valid), "Expiry must be an integer >= 0")?;
    keep(given, 2, &["EX= PX= EXAT= PXAT= PERSIST"])
}

fn set_with_expiry(given: &mut CallArguments<'_, '_>) -> Option<()> {
    require_fields(given, 1)?;
    given.keep_options(2, &["FNX FXX", "EX= PX= EXAT= PXAT= KEEPTTL"]);
    for name in ["EX", "PX", "EXAT", "PXAT"] {
        let is_valid = given.option(2, name).is_none_or(|time| to_int(time) >= 0);
        given.warn_unless(is_valid, "Timeouts must be >= 0");
        given.change_option(2, name, |time| if is_valid { as_int(time) } else { Value::Null });
    }
    Some(())
}

fn random(given: &mut CallArguments<'_, '_>, with: &str) -> Option<()> {
    given.change_option(1, "COUNT", as_int);
    keep(given, 1, &["COUNT=", with])
}

fn list_position(given: &mut CallArguments<'_, '_>) -> Option<()> {
    given.change_option(2, "RANK", as_int);
    for name in ["COUNT", "MAXLEN"] {
        given.change_option(2, name, |number| if to_int(number) < 0 { Value::Null } else { as_int(number) });
    }
    keep(given, 2, &["COUNT=", "MAXLEN=", "RANK="])
}

fn sides(given: &mut CallArguments<'_, '_>) -> Option<()> {
    given.require(given.is_one_of(2, "LEFT RIGHT"), "Wherefrom argument must be 'LEFT' or 'RIGHT'")?;
    given.require(given.is_one_of(3, "LEFT RIGHT"), "Whereto argument must be 'LEFT' or 'RIGHT'")
}

fn pop_many(given: &mut CallArguments<'_, '_>, sides: &str, warning: &str) -> Option<()> {
    let keys = given.values.len() - 3;
    given.require(given.count(keys) > 0, "Must pass at least one key")?;
    given.require(given.int(keys + 2).is_none_or(|count| count > 0), "Count must be > 0")?;
    given.require(given.is_one_of(keys + 1, sides), warning)
}

fn intersection(given: &mut CallArguments<'_, '_>) -> Option<()> {
    given.require(given.count(0) > 0, "Must pass at least one key")?;
    given.require(given.int(1).is_none_or(|limit| limit >= 0), "LIMIT cannot be negative")
}

fn is_score(score: &Value<'_>) -> bool {
    is_one_of(score, "-inf +inf inf")
        || score.float().is_some_and(|number| number.is_finite() || score.bytes().is_empty())
}

fn add_scores(given: &mut CallArguments<'_, '_>) -> Option<()> {
    let has_options = given.is_array(1);
    let rest = given.count(2);
    given.keep_options(1, &["NX XX", "LT GT", "CH", "INCR"]);
    // With no options, the first score is in their position, and `rest` starts with a member.
    let has_whole_pairs = rest.is_multiple_of(2) == has_options;
    let increments_several = rest != 2 && given.option(1, "INCR").is_some();
    if !has_whole_pairs || increments_several {
        return None;
    }
    let first = (!has_options).then_some(&given.values[1]);
    let mut scores = first.into_iter().chain(given.values[2].items().skip(usize::from(!has_options)).step_by(2));
    let are_scores = scores.all(is_score);
    drop(scores);
    given.require(are_scores, BAD_SCORE)
}

fn is_lex_bound(bound: &Value<'_>) -> bool {
    matches!(bound.bytes(), [b'+' | b'-'] | [b'[' | b'(', _, ..])
}

/// Checks the options of a range command. They are the last argument, after the two bounds.
fn range(given: &mut CallArguments<'_, '_>, known: &[&str]) -> Option<()> {
    let at = given.values.len() - 1;
    given.keep_options(at, known);
    let is_half_a_limit =
        given.option(at, "LIMIT").is_some_and(|limit| matches!(limit, Value::Array(_)) && as_limit(limit).is_null());
    given.warn_unless(!is_half_a_limit, "LIMIT offset and count must be an array with twe elements");
    given.change_option(at, "LIMIT", as_limit);
    let has_good_bounds = given.option(at, "BYLEX").is_none() || given.values[at - 2..at].iter().all(is_lex_bound);
    given.require(has_good_bounds, "Legographical args must start with '[' or '(' or be '+' or '-'")
}

/// Checks `zRange()`. As in phpredis 5, positions that are null or have a fraction are cast to integers.
fn any_range(given: &mut CallArguments<'_, '_>) -> Option<()> {
    range(given, &["BYSCORE BYLEX", "REV", "LIMIT=", WITH_SCORES])?;
    if given.option(3, "BYSCORE BYLEX").is_none() {
        for position in [1, 2] {
            if given.raw[position].is_null() || given.raw[position].is_double() {
                given.values[position] = as_int(&given.values[position]);
            }
        }
    }
    Some(())
}

fn range_by_lex(given: &mut CallArguments<'_, '_>) -> Option<()> {
    given.require(given.raw.len() != 4, "Must pass either 3 or 5 arguments")?;
    given.require(given.values[1..3].iter().all(is_lex_bound), BAD_LEX_BOUND)
}

/// Checks the keys at the position `keys`, and the weights that follow them. `warning` is for a wrong number of
/// weights.
fn weights(given: &mut CallArguments<'_, '_>, keys: usize, warning: &str) -> Option<()> {
    if given.count(keys) == 0 {
        return None;
    }
    given.require(!given.is_array(keys + 1) || given.count(keys + 1) == given.count(keys), warning)?;
    let are_scores = given.values[keys + 1].items().all(is_score);
    given.require(are_scores, BAD_SCORE)
}

fn combine(given: &mut CallArguments<'_, '_>) -> Option<()> {
    let is_known = given.option(2, "AGGREGATE").is_none_or(|how| is_one_of(how, AGGREGATES) || how.bytes().is_empty());
    given.warn_unless(is_known, "Valid AGGREGATE options are 'SUM', 'MIN', or 'MAX'");
    given.change_option(2, "AGGREGATE", |how| if is_one_of(how, AGGREGATES) { how.clone() } else { Value::Null });
    given.keep_options(2, &["AGGREGATE=", WITH_SCORES]);
    weights(given, 0, "WEIGHTS and keys array should be the same size!")
}

fn combine_into(given: &mut CallArguments<'_, '_>) -> Option<()> {
    weights(given, 1, "WEIGHTS and keys array must be the same size!")?;
    // phpredis 5 takes the empty string for no option.
    if given.values[3].bytes().is_empty() {
        given.values[3] = Value::Null;
    }
    given.require(
        given.values[3].is_null() || given.is_one_of(3, AGGREGATES),
        "AGGREGATE option must be 'SUM', 'MIN', or 'MAX'",
    )
}

/// Checks the options of `geoAdd()`, which follow the last triple of longitude, latitude and member.
fn add_locations(given: &mut CallArguments<'_, '_>) -> Option<()> {
    if let Value::Array(rest) = &mut given.values[4]
        && rest.len() % 3 == 1
        && let Some((_, options)) = rest.last_mut()
    {
        let mut last = CallArguments { values: std::slice::from_mut(options), raw: &[], warnings: Vec::new() };
        last.keep_options(0, &["NX XX", "CH"]);
        let is_array = last.is_array(0);
        return given.require(is_array, "Invalid options value");
    }
    Some(())
}

fn require_count(given: &mut CallArguments<'_, '_>, options: usize) -> Option<()> {
    let count = given.option(options, "COUNT").map(|count| count.items().next().unwrap_or(count));
    given.require(count.is_none_or(|count| matches!(count, Value::Int(1..))), "Invalid COUNT value")
}

fn radius(given: &mut CallArguments<'_, '_>) -> Option<()> {
    let at = given.values.len() - 1;
    given.keep_options(at, &["WITHCOORD", "WITHDIST", "WITHHASH", "ASC DESC", "COUNT=", "STORE= STOREDIST="]);
    require_count(given, at)?;
    let fits =
        given.option(at, "STORE STOREDIST").is_none() || given.option(at, "WITHCOORD WITHDIST WITHHASH").is_none();
    given.require(fits, "STORE[DIST] is not compatible with WITHCOORD, WITHDIST or WITHHASH")
}

fn search(given: &mut CallArguments<'_, '_>, known: &[&str]) -> Option<()> {
    let at = given.values.len() - 1;
    given.require(!given.values[at - 3].bytes().is_empty() || given.count(at - 3) == 2, "Invalid position")?;
    let is_shape = matches!(given.values[at - 2], Value::Int(_) | Value::Float(_) | Value::Array(_));
    given.require(is_shape, "Invalid shape dimensions")?;
    given.keep_options(at, known);
    require_count(given, at)
}

fn add_entry(given: &mut CallArguments<'_, '_>) -> Option<()> {
    if given.count(2) == 0 {
        return None;
    }
    let max_length = given.int(3).unwrap_or(0);
    given.warn_unless(
        max_length > 0 || max_length == 0 && !given.values[4].truthy(),
        "Warning:  Invalid MAXLEN argument or approximate flag",
    );
    drop_if(given, 3, |max_length| max_length < 0)
}

fn trim(given: &mut CallArguments<'_, '_>) -> Option<()> {
    match given.int(4) {
        Some(0..) => {
            given.warn_unless(given.values[2].truthy(), "Cannot use LIMIT without an approximate match, ignoring")
        }
        limit => given.warn_unless(limit.is_none(), "Limit must be >= 0"),
    };
    drop_if(given, 4, |limit| limit < 0)
}

fn group(given: &mut CallArguments<'_, '_>) -> Option<()> {
    given.require_one_of(0, "HELP CREATE SETID CREATECONSUMER DELCONSUMER DESTROY", "Unknown XGROUP operation")?;
    let least = given.values[0].choice(&[("HELP", 0), ("DESTROY", 2)]).unwrap_or(3);
    let operation = String::from_utf8_lossy(given.values[0].bytes());
    given.require(given.raw.len() >= least, format!("Operation '{operation}' requires {least} arguments"))
}

fn stream_info(given: &mut CallArguments<'_, '_>) -> Option<()> {
    let are_given =
        [!given.values[1].is_null(), !given.values[2].is_null(), given.int(3).is_some_and(|count| count != -1)];
    let has_no_gap = are_given.is_sorted_by(|before, after| before >= after);
    given.require(has_no_gap, "Cannot pass a non-null optional argument after a NULL one.")?;
    drop_if(given, 3, |count| count < 0)
}

fn hash_set(given: &mut CallArguments<'_, '_>) -> Option<()> {
    let has_whole_pairs = given.count(1).is_multiple_of(2);
    let is_one_map = given.raw[1].is_array() && given.count(1) == 1;
    (has_whole_pairs || is_one_map).then_some(())
}

fn list_insert(given: &mut CallArguments<'_, '_>) -> Option<()> {
    given.require(given.is_one_of(1, "BEFORE AFTER"), "Position must be either 'BEFORE' or 'AFTER'")
}

fn blocking_pop(given: &mut CallArguments<'_, '_>) -> Option<()> {
    let has_timeout = given.raw.last().is_some_and(|last| last.is_long() || last.is_double());
    given.require(has_timeout, "Timeout must be a long or double")
}

fn lex_bounds(given: &mut CallArguments<'_, '_>) -> Option<()> {
    given.require(given.values[1..3].iter().all(is_lex_bound), BAD_LEX_BOUND)
}

fn read_group(given: &mut CallArguments<'_, '_>) -> Option<()> {
    let are_valid = (3..5).all(|at| given.int(at).is_none_or(|number| number >= 0));
    given.require(are_valid, "Negative values for COUNT or BLOCK are illegal.")
}

fn pending(given: &mut CallArguments<'_, '_>) -> Option<()> {
    let has_start = !given.values[2].is_null();
    let has_end_and_count = !given.values[3].is_null() && given.int(4) >= Some(0);
    given.require(!has_start || has_end_and_count, "'$start' must be accompanied by '$end' and '$count' arguments")
}
