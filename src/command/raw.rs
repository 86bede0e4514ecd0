//! Commands that have no method of their own: `rawCommand()`, and methods that `__call` forwards.

use super::param::{text, words};
use super::{Access, Command, Encoder, Routing, Shape, cmd};
use crate::error::{Error, Result};
use crate::value::Value;

pub const RAW_COMMAND: Command = cmd(
    "rawCommand",
    &[text("command"), words("args").secret()],
    Shape::Any,
    "Sends any command as it is, without prefix or serializer.",
)
.with(|encoder, arguments| write_raw(encoder, arguments, b""));

/// The command behind `__call`. It takes the same arguments as `RAW_COMMAND`, but its keys get the prefix.
pub static FORWARDED: Command = Command { name: "__call", ..RAW_COMMAND }.with(|encoder, arguments| {
    refuse_client_method(&arguments[0])?;
    write_raw(encoder, arguments, encoder.prefix)
});

/// Writes a raw command. Its keys are found by its spec, as for a method, but it is never split: it goes to one server.
fn write_raw(encoder: &mut Encoder<'_>, arguments: &[Value<'_>], prefix: &[u8]) -> Result<()> {
    let name = arguments[0].bytes().trim_ascii().to_ascii_uppercase();
    check_connection_state(encoder, &name, arguments[1].items().next().unwrap_or(&Value::Null))?;
    let words: Vec<&[u8]> = arguments[1].items().map(Value::bytes).collect();
    let request = &mut encoder.restart(&name).request;
    let mut keys = request.spec.keys.positions(&words[..]).peekable();
    request.routing = match request.spec.routing {
        _ if keys.peek().is_some() => Routing::Keys,
        Routing::Keys if !words.is_empty() => Routing::Keys,
        _ => Routing::OneServer,
    };
    request.may_write_any_key = request.spec.is_script || !request.spec.is_listed;
    // The server may have renamed another command to this name, so no raw command is retried.
    if request.access == Access::Read {
        request.access = Access::Unrepeatable;
    }
    for (position, word) in arguments[1].items().enumerate() {
        match keys.next_if_eq(&position) {
            Some(_) => encoder.prefixed(prefix, word.bytes()),
            None => encoder.text(word)?,
        };
    }
    Ok(())
}

/// Refuses a command that would change the state of a shared connection, or the meaning of its replies. Most CLIENT
/// subcommands that change state are allowed, and mark the request with `changes_connection_state`.
pub(super) fn check_connection_state(encoder: &mut Encoder<'_>, name: &[u8], subcommand: &Value<'_>) -> Result<()> {
    // Redis compares names as C strings, so it would take "SELECT\0x" for SELECT.
    if name.contains(&0) || (matches!(name, b"CLIENT" | b"SCRIPT") && subcommand.bytes().contains(&0)) {
        return Err(Error::value("a command name cannot hold a NUL"));
    }
    let instead = match name {
        b"" => return Err(Error::value("the command name is empty")),
        b"SELECT" => "give the db in the address, as in host:6379:2",
        b"HELLO" if subcommand.is_null() => return Ok(()),
        b"AUTH" | b"HELLO" => "use the auth option, or an address such as redis://user:password@host",
        b"RESET" | b"QUIT" => "use close()",
        b"MULTI" | b"EXEC" | b"DISCARD" | b"WATCH" | b"UNWATCH" => "use the methods watch(), multi() and exec()",
        b"SUBSCRIBE" | b"PSUBSCRIBE" | b"SSUBSCRIBE" | b"UNSUBSCRIBE" | b"PUNSUBSCRIBE" | b"SUNSUBSCRIBE" => {
            "use the methods subscribe(), psubscribe() and ssubscribe()"
        }
        b"READONLY" | b"READWRITE" | b"ASKING" => "use RedisShard::cluster(), which routes by itself",
        b"MONITOR" | b"SYNC" | b"PSYNC" | b"REPLCONF" => "use redis-cli",
        b"SCRIPT" if subcommand.is_word("DEBUG") => "use redis-cli --ldb",
        b"CLIENT" if subcommand.is_word("REPLY") => "use pipeline() to save the round trips",
        b"CLIENT" => {
            let harmless =
                ["ID", "INFO", "LIST", "GETNAME", "GETREDIR", "TRACKINGINFO", "KILL", "PAUSE", "UNPAUSE", "UNBLOCK"];
            encoder.request.changes_connection_state = !harmless.iter().any(|word| subcommand.is_word(word));
            return Ok(());
        }
        _ => return Ok(()),
    };
    Err(Error::refused(format!("{} would change the state of a shared connection: {instead}", name.escape_ascii())))
}

/// Refuses the methods of phpredis, `RedisShard` and `Node` that are not Redis commands. If they were sent, the server
/// would reject them and the caller would only see false.
fn refuse_client_method(name: &Value<'_>) -> Result<()> {
    let instead = match &name.bytes().to_ascii_lowercase()[..] {
        b"connect" | b"open" => "pass the addresses to the constructor; connections open when they are needed",
        b"pconnect" | b"popen" => "pass the addresses and the persistent option to the constructor",
        b"getauth" | b"getpersistentid" | b"gettimeout" | b"getreadtimeout" => "keep what you gave the constructor",
        b"getaddress" | b"gethost" | b"getport" | b"getdbnum" => {
            "it is about one server, so call it on a Node: redis($key) or nodes()"
        }
        b"redis" | b"nodes" | b"shardof" | b"reinit" | b"queue" | b"recovermoves" | b"rebalance" | b"poolstats"
        | b"health" | b"stats" | b"metrics" | b"oncall" | b"oneverycall" | b"cacheadvice" => {
            "call it on the RedisShard, not on a Node"
        }
        b"_hosts" | b"_instance" | b"_masters" => "use nodes()",
        b"_target" | b"_function" | b"_distributor" | b"_continuum" => "use shardOf()",
        b"_rehash" => "use rebalance()",
        b"sortasc" | b"sortascalpha" | b"sortdesc" | b"sortdescalpha" => "use sort()",
        b"getmultiple" => "use mget()",
        b"getkeys" => "use keys()",
        b"settimeout" => "use expire()",
        b"renamekey" => "use rename()",
        b"evaluate" | b"evaluatesha" => "use eval() or evalSha()",
        b"lsize" | b"lget" | b"lgetrange" | b"lremove" | b"listtrim" => {
            "use lLen(), lIndex(), lRange(), lRem() or lTrim()"
        }
        b"ssize" | b"scontains" | b"sgetmembers" | b"sremove" => "use sCard(), sIsMember(), sMembers() or sRem()",
        b"zsize" | b"zdelete" | b"zremove" | b"zreverserange" => "use zCard(), zRem() or zRevRange()",
        b"zdeleterangebyrank" | b"zdeleterangebyscore" | b"zremoverangebyscore" => {
            "use zRemRangeByRank() or zRemRangeByScore()"
        }
        _ => return Ok(()),
    };
    Err(Error::refused(format!("{}() is not available: {instead}", name.bytes().escape_ascii())))
}
