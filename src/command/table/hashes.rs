//! Hashes, with the field expiry of Redis 7.4.

use super::prelude::*;

const FIELD: Param = text("field");
const FIELDS: Param = texts("fields").after("FIELDS").counted();
const MODE: Param = maybe_text("mode");
const RANDOM_OPTIONS: &[Opt] = &[Opt::bare("COUNT").shaped(Texts), Opt::flag("WITHVALUES").shaped(Hash)];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    cmd("hGet", &[KEY, text("member")], Stored, "Reads a field, or gives false."),
    cmd("hSet", &[KEY, param("fields_and_vals", ParamKind::FieldValues, "mixed").variadic()], Int, "Writes fields, given in pairs or as a map.").with(set),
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
    cmd("hRandField", &[KEY, options(RANDOM_OPTIONS)], Text, "Gives random fields.").with(|e, a| random(e, a, "WITHVALUES")).returns("array<array-key, mixed>|string|false"),
    cmd("hExpire", &[KEY, int("ttl"), FIELDS, MODE], Ints, "Sets fields' time to live in seconds.").with(expire),
    cmd("hpExpire", &[KEY, int("ttl"), FIELDS, MODE], Ints, "Sets fields' time to live in milliseconds.").with(expire),
    cmd("hExpireAt", &[KEY, int("time"), FIELDS, MODE], Ints, "Sets fields' expiry as a Unix time.").with(expire),
    cmd("hpExpireAt", &[KEY, int("mstime"), FIELDS, MODE], Ints, "Sets fields' expiry as a Unix time in milliseconds.").with(expire),
    cmd("hPersist", &[KEY, FIELDS], Ints, "Removes fields' expiry."),
    cmd("hTtl", &[KEY, FIELDS], Ints, "Gives fields' time to live in seconds."),
    cmd("hpTtl", &[KEY, FIELDS], Ints, "Gives fields' time to live in milliseconds."),
    cmd("hExpireTime", &[KEY, FIELDS], Ints, "Gives fields' expiry as a Unix time."),
    cmd("hpExpireTime", &[KEY, FIELDS], Ints, "Gives fields' expiry as a Unix time in milliseconds."),
];

fn set(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    encoder.params(..1, arguments)?;
    match arguments[1].entries() {
        [(_, map @ Value::Array(entries))] if !entries.is_empty() => done(encoder.field_map(map)?),
        [(_, Value::Array(_))] => {
            encoder.request.routing = Routing::Nowhere;
            Ok(())
        }
        pairs if !pairs.is_empty() && pairs.len().is_multiple_of(2) => done(encoder.texts(&arguments[1])?),
        _ => Err(Error::value("give fields and values in pairs, or one map of them")),
    }
}

fn expire(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    done(encoder.params(..2, arguments)?.params(3.., arguments)?.params(2..3, arguments)?)
}

/// As in phpredis, a count of 0 is no count, and asking for values or scores means a count of 1.
pub fn random(encoder: &mut Encoder<'_>, arguments: &[Value<'_>], with_word: &'static str) -> Result<()> {
    let is_count = |(key, _): &&(Value<'_>, Value<'_>)| key.is_word("COUNT");
    let mut options: Vec<_> =
        arguments[1].entries().iter().filter(|entry| !is_count(entry) || entry.1.truthy()).cloned().collect();
    if find(&arguments[1], with_word).is_some_and(Value::truthy) && !options.iter().any(|entry| is_count(&entry)) {
        options.push(("COUNT".into(), Value::Int(1)));
    }
    done(encoder.params(.., &[arguments[0].clone(), Value::Array(options)])?)
}
