//! Scripts, functions and publishing.

use super::prelude::*;
use crate::command::raw;

const fn script(name: &'static str) -> [Param; 3] {
    [text(name), texts("args").or("[]"), int("num_keys").or("0")]
}

const FUNCTION: &[Param] = &[text("fn"), keys("keys").or("[]"), texts("args").or("[]")];

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    cmd("eval", &script("script"), Any, "Runs a script on the shard of its keys, the first `$num_keys` of `$args`.").with(eval),
    cmd("eval_ro", &script("script_sha"), Any, "Runs a read-only script.").with(eval),
    cmd("evalSha", &script("sha1"), Any, "Runs a loaded script.").with(eval),
    cmd("evalSha_ro", &script("sha1"), Any, "Runs a loaded read-only script.").with(eval),
    cmd("fcall", FUNCTION, Any, "Calls a function on the shard of its keys.").with(call),
    cmd("fcall_ro", FUNCTION, Any, "Calls a read-only function.").with(call),
    cmd("script", &[text("command"), words("args")], Any, "Loads, checks or flushes scripts on every shard.").with(manage_scripts),
    cmd("function", &[text("operation"), words("args")], Any, "Loads, lists or deletes functions on every shard.").with(manage_functions),
    cmd("publish", &[key("channel"), text("message")], Int, "Publishes on the channel's shard and counts the receivers."),
    cmd("sPublish", &[key("channel"), text("message")], Int, "Publishes to the listeners of ssubscribe()."),
];

fn eval(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    let key_count = arguments[2].int().unwrap_or(0);
    encoder.text(&arguments[0])?.int(key_count);
    (0..)
        .zip(arguments[1].items())
        .try_for_each(|(index, item)| done(if index < key_count { encoder.keys(item)? } else { encoder.text(item)? }))
}

fn call(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    done(encoder.text(&arguments[0])?.int(arguments[1].entries().len() as i64).params(1.., arguments)?)
}

fn manage_scripts(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    raw::check(encoder, b"SCRIPT", &arguments[0])?;
    if arguments[0].is_word("EXISTS") {
        encoder.request.routing = Routing::EveryShard(Merge::Everywhere);
    }
    done(encoder.params(.., arguments)?)
}

fn manage_functions(encoder: &mut Encoder<'_>, arguments: &[Value<'_>]) -> Result<()> {
    done(
        encoder
            .shape(arguments[0].choice(&[("LIST", Records), ("STATS", Records)]).unwrap_or(Any))
            .params(.., arguments)?,
    )
}
