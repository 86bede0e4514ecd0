//! Hashes, with the field expiry of Redis 7.4 and 8.

use super::prelude::*;

const FIELD: Param = text("field");
const FIELDS: Param = texts("fields").after("FIELDS").counted();
const MODE: Param = maybe_text("mode");
const RANDOM_OPTIONS: &[Opt] = &[Opt::bare("COUNT").shaped(Texts), Opt::flag("WITHVALUES").shaped(Hash)];
const GET_EXPIRY: &[Opt] = &[Opt::int("EX"), Opt::int("PX"), Opt::int("EXAT"), Opt::int("PXAT"), Opt::flag("PERSIST")];
const SET_EXPIRY: &[Opt] = &[
    Opt::flag("FNX"),
    Opt::flag("FXX"),
    Opt::int("EX"),
    Opt::int("PX"),
    Opt::int("EXAT"),
    Opt::int("PXAT"),
    Opt::flag("KEEPTTL"),
];
const SET_EX: &[Param] = &[
    KEY,
    param("fields", ParamKind::FieldMap, "array").after("FIELDS").counted(),
    param("expiry", ParamKind::Options(SET_EXPIRY), "array|null").or("null"),
];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    cmd("hGet", &[KEY, text("member")], Stored, "Reads a field, or gives false."),
    cmd("hGetWithMeta", &[KEY, text("member")], StoredAndLength, "Reads a field, and gives its stored length beside it.").sent_as("HGET"),
    cmd("hGetEx", &[KEY, FIELDS, loose("expiry", "array|string|null").or("null")], Fields, "Reads some fields as a map, and changes their expiry.").with(encode_get_ex).or_raw(),
    cmd("hGetDel", &[KEY, FIELDS], Fields, "Reads some fields as a map, and deletes them.").or_raw(),
    cmd("hSetEx", SET_EX, Int, "Writes a map of fields with an expiry.").with(encode_set_ex).or_raw(),
    cmd("hSet", &[KEY, param("fields_and_vals", ParamKind::FieldValues, "mixed").variadic()], Int, "Writes fields, given in pairs or as a map.").with(encode_set),
    cmd("hSetNx", &[KEY, FIELD, VALUE], Bool, "Writes a field unless it exists."),
    cmd("hMget", &[KEY, texts("fields")], Fields, "Reads some fields as a map."),
    cmd("hMset", &[KEY, param("fieldvals", ParamKind::FieldMap, "array")], Bool, "Writes a map of fields."),
    cmd("hGetAll", &[KEY], Hash, "Reads all fields as a map."),
    cmd("hKeys", &[KEY], Texts, "Lists the fields."),
    cmd("hVals", &[KEY], StoredList, "Lists the values."),
    cmd("hLen", &[KEY], Int, "Counts the fields."),
    cmd("hStrLen", &[KEY, FIELD], Int, "Gives the length of a field's value."),
    cmd("hExists", &[KEY, FIELD], Bool, "Tells whether a field exists."),
    cmd("hDel", &[KEY, FIELD, text("other_fields").variadic()], Int, "Deletes fields."),
    cmd("hIncrBy", &[KEY, FIELD, int("value")], Int, "Adds to an integer field."),
    cmd("hIncrByFloat", &[KEY, FIELD, float("value")], Float, "Adds to a float field."),
    cmd("hRandField", &[KEY, options(RANDOM_OPTIONS)], Text, "Gives random fields.").with(|encoder, arguments| encode_random(encoder, arguments, "WITHVALUES")).returns("array<array-key, mixed>|string|false"),
    cmd("hExpire", &[KEY, int("ttl"), FIELDS, MODE], Ints, "Sets fields' time to live in seconds.").with(encode_expire),
    cmd("hpExpire", &[KEY, int("ttl"), FIELDS, MODE], Ints, "Sets fields' time to live in milliseconds.").with(encode_expire),
    cmd("hExpireAt", &[KEY, int("time"), FIELDS, MODE], Ints, "Sets fields' expiry as a Unix time.").with(encode_expire),
    cmd("hpExpireAt", &[KEY, int("mstime"), FIELDS, MODE], Ints, "Sets fields' expiry as a Unix time in milliseconds.").with(encode_expire),
    cmd("hPersist", &[KEY, FIELDS], Ints, "Removes fields' expiry."),
    cmd("hTtl", &[KEY, FIELDS], Ints, "Gives fields' time to live in seconds."),
    cmd("hpTtl", &[KEY, FIELDS], Ints, "Gives fields' time to live in milliseconds."),
    cmd("hExpireTime", &[KEY, FIELDS], Ints, "Gives fields' expiry as a Unix time."),
    cmd("hpExpireTime", &[KEY, FIELDS], Ints, "Gives fields' expiry as a Unix time in milliseconds."),
];

/// Writes HSET from alternating fields and values, or from one map. With an empty map, the command is not sent.
fn encode_set(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    let fields_and_values = &arguments[1];
    encoder.params(..1, arguments)?;
    match fields_and_values.entries() {
        [(_, map @ Value::Array(entries))] if !entries.is_empty() => {
            encoder.field_map(map)?;
        }
        [(_, Value::Array(_))] => encoder.request.routing = Routing::Nowhere,
        pairs if !pairs.is_empty() && pairs.len().is_multiple_of(2) => {
            encoder.texts(fields_and_values)?;
        }
        _ => return Err(Error::value("give fields and values in pairs, or one map of them")),
    }
    Ok(())
}

/// Writes `key [expiry] FIELDS count field ...`. The expiry is an option array, or one word such as PERSIST.
fn encode_get_ex(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    encoder.params(..1, arguments)?;
    match &arguments[2] {
        options @ (Value::Null | Value::Array(_)) => encoder.options(GET_EXPIRY, options)?,
        word => encoder.options(GET_EXPIRY, &Value::list([word.clone()]))?,
    }
    encoder.params(1..2, arguments)?;
    Ok(())
}

/// Writes `key [options] FIELDS count field value ...`. In PHP, the options come last.
fn encode_set_ex(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    encoder.params(..1, arguments)?.params(2.., arguments)?.params(1..2, arguments)?;
    Ok(())
}

/// Writes `key time [mode] FIELDS count field ...`. In PHP, the mode comes last.
fn encode_expire(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    encoder.params(..2, arguments)?.params(3.., arguments)?.params(2..3, arguments)?;
    Ok(())
}

/// Writes HRANDFIELD or ZRANDMEMBER, whose `with_word` is WITHVALUES or WITHSCORES. As in phpredis, a count of 0 means
/// no count, and `with_word` without a count implies a count of 1.
pub fn encode_random(encoder: &mut Encoder<'_>, arguments: &[Value<'_>], with_word: &'static str) -> Result<()> {
    let given = &arguments[1];
    let mut options: Vec<_> =
        given.entries().iter().filter(|(name, value)| !name.is_word("COUNT") || value.truthy()).cloned().collect();
    let has_count = options.iter().any(|(name, _)| name.is_word("COUNT"));
    if !has_count && find(given, with_word).is_some_and(Value::truthy) {
        options.push(("COUNT".into(), Value::Int(1)));
    }
    encoder.params(.., &[arguments[0].clone(), Value::Array(options)])?;
    Ok(())
}
