//! Streams.

use super::prelude::*;

const GROUP: Param = text("group");
const CONSUMER: Param = text("consumer");
const COUNT: Param = int("count").or("-1").after("COUNT");
const BLOCK: Param = int("block").or("-1");
const STREAMS: Param = texts("streams").documented("array<array-key, string|int>");
const CLAIM_OPTIONS: &[Opt] =
    &[Opt::int("IDLE"), Opt::int("TIME"), Opt::int("RETRYCOUNT"), Opt::flag("FORCE"), Opt::flag("JUSTID")];

const fn maybe_key(name: &'static str) -> Param {
    key(name).typed("string|int|null").or("null")
}

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    cmd("xAdd", &[KEY, text("id"), param("values", ParamKind::FieldMap, "array"), int("maxlen").or("0"), flag("approx", "~"), flag("nomkstream", "NOMKSTREAM")], Text, "Appends an entry and gives its id.").with(add),
    cmd("xLen", &[KEY], Int, "Counts the entries."),
    cmd("xDel", &[KEY, texts("ids")], Int, "Deletes entries."),
    cmd("xTrim", &[KEY, text("threshold"), flag("approx", "~"), flag("minid", "MINID"), int("limit").or("-1").after("LIMIT")], Int, "Drops old entries.").with(trim),
    cmd("xRange", &[KEY, text("start"), text("end"), COUNT], Entries, "Reads a range of entries."),
    cmd("xRevRange", &[KEY, text("end"), text("start"), COUNT], Entries, "Reads a range of entries, newest first."),
    cmd("xRead", &[STREAMS, COUNT, BLOCK], Streams, "Reads streams of one shard, waiting `$block` ms.").with(read),
    cmd("xReadGroup", &[GROUP.after("GROUP"), CONSUMER, STREAMS, COUNT, BLOCK], Streams, "Reads streams as a group's consumer, waiting `$block` ms.").with(read),
    cmd("xAck", &[KEY, GROUP, texts("ids")], Int, "Acknowledges entries."),
    cmd("xPending", &[KEY, GROUP, maybe_text("start"), maybe_text("end"), int("count").or("-1"), maybe_text("consumer"), int("idle").or("0").after("IDLE")], Any, "Describes unacknowledged entries.").with_options(pending),
    cmd("xClaim", &[KEY, GROUP, CONSUMER, int("min_idle"), texts("ids"), options(CLAIM_OPTIONS).or("[]")], Entries, "Takes over pending entries.").returns("array<array-key, mixed>|false"),
    cmd("xAutoClaim", &[KEY, GROUP, CONSUMER, int("min_idle"), text("start"), COUNT, flag("justid", "JUSTID")], AutoClaim, "Takes over entries that have been pending too long."),
    cmd("xGroup", &[text("operation"), maybe_key("key"), maybe_text("group"), maybe_text("id_or_consumer"), flag("mkstream", "MKSTREAM"), int("entries_read").or("-2").after("ENTRIESREAD")], Any, "Manages consumer groups.").with(group),
    cmd("xInfo", &[text("operation"), maybe_key("arg1"), maybe_text("arg2"), COUNT], StreamInfo, "Describes a stream, its groups or their consumers."),
];

fn add(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    encoder.params(..1, arguments)?.params(5.., arguments)?;
    if arguments[3].truthy() {
        encoder.word("MAXLEN").params(4..5, arguments)?.text(&arguments[3])?;
    }
    done(encoder.params(1..3, arguments)?)
}

fn trim(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    encoder.params(..1, arguments)?.word(if arguments[3].truthy() { "MINID" } else { "MAXLEN" });
    encoder.params(2..3, arguments)?.text(&arguments[1])?;
    // The server takes a limit only for approximate trimming.
    if arguments[2].truthy() { done(encoder.params(4.., arguments)?) } else { Ok(()) }
}

/// Each operation gets only the arguments that it takes.
fn group(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    let [creates, sets_id] = ["CREATE", "SETID"].map(|word| arguments[0].is_word(word));
    encoder
        .params(..arguments[0].choice(&[("HELP", 1), ("DESTROY", 3)]).unwrap_or(4 + usize::from(creates)), arguments)?;
    if creates || sets_id { done(encoder.params(5.., arguments)?) } else { Ok(()) }
}

fn pending(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    done(encoder.params(..2, arguments)?.params(6.., arguments)?.params(2..6, arguments)?)
}

fn read(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    let at = arguments.len() - 3;
    let (streams, block) = (&arguments[at], &arguments[at + 2]);
    encoder.params(..at, arguments)?.params(at + 1..at + 2, arguments)?;
    if block.int().is_some_and(|millis| millis >= 0) {
        encoder.word("BLOCK").text(block)?;
    }
    encoder.word("STREAMS");
    for (name, _) in streams.entries() {
        encoder.keys(name)?;
    }
    done(encoder.params(at..at + 1, arguments)?)
}
