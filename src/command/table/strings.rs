//! Strings, bits and HyperLogLog.

use super::prelude::*;

const SET_OPTIONS: &[Opt] = &[
    Opt::flag("NX"),
    Opt::flag("XX"),
    Opt::text("IFEQ"),
    Opt::flag("GET").shaped(Stored),
    Opt::int("EX"),
    Opt::int("PX"),
    Opt::int("EXAT"),
    Opt::int("PXAT"),
    Opt::flag("KEEPTTL"),
];
const GETEX_OPTIONS: &[Opt] =
    &[Opt::int("EX"), Opt::int("PX"), Opt::int("EXAT"), Opt::int("PXAT"), Opt::flag("PERSIST")];
const LCS_OPTIONS: &[Opt] = &[Opt::flag("IDX"), Opt::flag("LEN"), Opt::flag("WITHMATCHLEN"), Opt::int("MINMATCHLEN")];
const KEY_VALUES: Param = param("key_values", ParamKind::KeyMap, "array");
const START: Param = int("start").or("0");
const END: Param = int("end").or("-1");

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    cmd("get", &[KEY], Stored, "Reads a string, or gives false."),
    cmd("getWithMeta", &[KEY], StoredAndLength, "Reads a string, and gives its stored length beside it.").sent_as("GET"),
    cmd("set", &[KEY, VALUE, options(SET_OPTIONS).typed("mixed")], Bool, "Writes a string; options are seconds to live or an array.").with_notice().with_options(encode_set).returns("mixed"),
    cmd("setex", &[KEY, int("expire"), VALUE], Bool, "Writes a string that lives for some seconds.").with_notice(),
    cmd("psetex", &[KEY, int("expire"), VALUE], Bool, "Writes a string that lives for some milliseconds."),
    cmd("setnx", &[KEY, VALUE], Bool, "Writes a string unless the key exists."),
    cmd("getset", &[KEY, VALUE], Stored, "Writes a string and gives the old one."),
    cmd("getDel", &[KEY], Stored, "Reads a string and deletes it."),
    cmd("getEx", &[KEY, options(GETEX_OPTIONS).typed("array").or("[]")], Stored, "Reads a string and changes its expiry."),
    cmd("delIfEq", &[KEY, VALUE], Int, "Deletes a string if it has this value, on Valkey."),
    cmd("mget", &[keys("keys")], StoredList, "Reads strings from any shards, in the order given."),
    cmd("mset", &[KEY_VALUES], Bool, "Writes strings to any shards; atomic only within a shard."),
    cmd("msetnx", &[KEY_VALUES], Bool, "Writes strings of one shard unless any exists."),
    cmd("append", &[KEY, VALUE], Int, "Appends to a string and gives its length."),
    cmd("strlen", &[KEY], Int, "Gives a string's length."),
    cmd("getRange", &[KEY, int("start"), int("end")], Text, "Reads part of a string."),
    cmd("setRange", &[KEY, int("index"), text("value")], Int, "Overwrites part of a string."),
    cmd("incr", &[KEY, int("by").or("1")], Int, "Adds to an integer.").with_notice().with_options(|encoder, arguments| encode_step(encoder, arguments, b"INCRBY")),
    cmd("decr", &[KEY, int("by").or("1")], Int, "Subtracts from an integer.").with_options(|encoder, arguments| encode_step(encoder, arguments, b"DECRBY")),
    cmd("incrBy", &[KEY, int("value")], Int, "Adds to an integer."),
    cmd("decrBy", &[KEY, int("value")], Int, "Subtracts from an integer."),
    cmd("incrByFloat", &[KEY, float("value")], Float, "Adds to a float."),
    cmd("lcs", &[key("key1"), key("key2"), options(LCS_OPTIONS)], Any, "Finds the longest common subsequence of two strings."),

    cmd("getBit", &[KEY, int("idx")], Int, "Reads one bit."),
    cmd("setBit", &[KEY, int("idx"), boolean("value")], Int, "Writes one bit and gives the old one."),
    cmd("bitcount", &[KEY, START, END, flag("bybit", "BIT")], Int, "Counts the set bits.").with(encode_bit_range),
    cmd("bitpos", &[KEY, boolean("bit"), START, END, flag("bybit", "BIT")], Int, "Finds the first set or clear bit.").with(encode_bit_range),
    cmd("bitop", &[text("operation"), key("deskey"), key("srckey"), OTHER_KEYS], Int, "Stores a bitwise operation on strings."),

    cmd("pfadd", &[KEY, param("elements", ParamKind::StoredList, "array")], Int, "Adds elements to a HyperLogLog."),
    cmd("pfcount", &[key_or_keys("key_or_keys")], Int, "Estimates the number of distinct elements."),
    cmd("pfmerge", &[key("dst"), keys("srckeys")], Bool, "Merges HyperLogLogs."),
];

/// Writes SET. A scalar in place of the options is the time to live in seconds.
fn encode_set(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    match &arguments[2] {
        Value::Null | Value::Array(_) => {
            encoder.params(.., arguments)?;
        }
        seconds => {
            encoder.params(..2, arguments)?;
            encoder.options(SET_OPTIONS, &Value::Array(vec![("EX".into(), seconds.clone())]))?;
        }
    }
    Ok(())
}

/// Writes INCR or DECR, or switches to `by_command` if the step is not 1.
fn encode_step(encoder: &mut Encoder<'_>, arguments: &[Value<'_>], by_command: &[u8]) -> Result<()> {
    if arguments[1].int().is_some_and(|step| step != 1) {
        encoder.restart(by_command);
    }
    encoder.params(.., arguments)?;
    Ok(())
}

/// Writes BITCOUNT or BITPOS. The start and the end are sent together or not at all.
fn encode_bit_range(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    let start_index = arguments.len() - 3;
    let start = &arguments[start_index];
    let end = &arguments[start_index + 1];
    encoder.params(..start_index, arguments)?;
    if !start.is_null() {
        encoder.text(start)?.int(end.int().unwrap_or(-1));
    }
    encoder.params(start_index + 2.., arguments)?;
    Ok(())
}
