//! Commands that are not in the table: `rawCommand()`, and methods that `__call` forwards.

use super::param::{text, words};
use super::{Command, Encoder, Routing, Shape, cmd};
use crate::error::{Error, Result};
use crate::value::Value;

pub const RAW_COMMAND: Command = cmd(
    "rawCommand",
    &[text("command"), words("args").secret()],
    Shape::Any,
    "Sends any command as it is, without prefix or serializer.",
)
.with(|encoder, arguments| write(encoder, arguments, false));

/// Takes the same arguments as `RAW_COMMAND`.
pub static FORWARDED: Command = Command { name: "__call", ..RAW_COMMAND }.with(|encoder, arguments| {
    refuse_client_method(&arguments[0])?;
    write(encoder, arguments, true)
});

fn write(encoder: &mut Encoder<'_>, arguments: &[Value<'_>], prefixes_keys: bool) -> Result<()> {
    let verb = arguments[0].bytes().trim_ascii().to_ascii_uppercase();
    let rest: Vec<&Value<'_>> = arguments[1].items().collect();
    check(encoder, &verb, rest.first().copied().unwrap_or(&Value::Null))?;
    let counted = |at: usize| rest.get(at).and_then(|count| usize::try_from(count.int()?).ok()).unwrap_or(0);
    let is_key = |index: usize| match &verb[..] {
        b"EVAL" | b"EVALSHA" | b"EVAL_RO" | b"EVALSHA_RO" | b"FCALL" | b"FCALL_RO" => {
            index >= 2 && index - 2 < counted(1)
        }
        b"ZUNION" | b"ZINTER" | b"ZDIFF" | b"ZINTERCARD" | b"SINTERCARD" | b"LMPOP" | b"ZMPOP" => {
            (1..=counted(0)).contains(&index)
        }
        b"ZUNIONSTORE" | b"ZINTERSTORE" | b"ZDIFFSTORE" => index == 0 || (index >= 2 && index - 2 < counted(1)),
        b"MGET" | b"DEL" | b"UNLINK" | b"EXISTS" | b"TOUCH" | b"PFCOUNT" | b"PFMERGE" => true,
        b"SINTER" | b"SUNION" | b"SDIFF" | b"SINTERSTORE" | b"SUNIONSTORE" | b"SDIFFSTORE" => true,
        b"MSET" | b"MSETNX" => index.is_multiple_of(2),
        b"RENAME" | b"RENAMENX" | b"COPY" | b"SMOVE" | b"LMOVE" | b"RPOPLPUSH" | b"ZRANGESTORE" | b"GEOSEARCHSTORE" => {
            index < 2
        }
        b"BITOP" => index > 0,
        b"OBJECT" | b"MEMORY" | b"XINFO" | b"XGROUP" => index == 1,
        b"ACL" | b"CLIENT" | b"CLUSTER" | b"COMMAND" | b"CONFIG" | b"DEBUG" | b"ECHO" | b"FLUSHALL" | b"FLUSHDB"
        | b"FUNCTION" | b"INFO" | b"KEYS" | b"LATENCY" | b"MODULE" | b"PING" | b"PUBSUB" | b"SCAN" | b"SCRIPT"
        | b"SLOWLOG" | b"XREAD" | b"XREADGROUP" => false,
        _ => index == 0,
    };
    encoder.restart(&verb);
    encoder.request.routing = Routing::OneServer;
    for (index, word) in rest.iter().enumerate() {
        if is_key(index) {
            encoder.request.routing = Routing::Keys;
            if prefixes_keys {
                encoder.keys(word)?
            } else {
                encoder.unprefixed_key(word.bytes())
            };
        } else {
            encoder.text(word)?;
        }
    }
    Ok(())
}

/// Refuses what would change a shared connection's state, or what its replies mean.
pub(super) fn check(encoder: &mut Encoder<'_>, verb: &[u8], subcommand: &Value<'_>) -> Result<()> {
    // Redis compares names as C strings, so it would take "SELECT\0x" for SELECT.
    if verb.contains(&0) || (matches!(verb, b"CLIENT" | b"SCRIPT") && subcommand.bytes().contains(&0)) {
        return Err(Error::value("a command name cannot hold a NUL"));
    }
    let instead = match verb {
        b"" => return Err(Error::value("the command name is empty")),
        b"SELECT" => "give the db in the address, as in host:6379:2",
        b"AUTH" | b"HELLO" => "use the auth option, or an address such as redis://user:password@host",
        b"RESET" | b"QUIT" => "use close()",
        b"MULTI" | b"EXEC" | b"DISCARD" | b"WATCH" | b"UNWATCH" => "use the methods watch(), multi() and exec()",
        b"SUBSCRIBE" | b"PSUBSCRIBE" | b"SSUBSCRIBE" | b"UNSUBSCRIBE" | b"PUNSUBSCRIBE" | b"SUNSUBSCRIBE" => {
            "use the methods subscribe() and psubscribe()"
        }
        b"READONLY" | b"READWRITE" | b"ASKING" => "use RedisShard::cluster(), which routes by itself",
        b"MONITOR" | b"SYNC" | b"PSYNC" | b"REPLCONF" => "use redis-cli",
        b"SCRIPT" if subcommand.is_word("DEBUG") => "use redis-cli --ldb",
        b"CLIENT" if subcommand.is_word("REPLY") => "use pipeline() to save the round trips",
        b"CLIENT" => {
            let harmless =
                ["ID", "INFO", "LIST", "GETNAME", "GETREDIR", "TRACKINGINFO", "KILL", "PAUSE", "UNPAUSE", "UNBLOCK"];
            encoder.request.personalizes = !harmless.iter().any(|word| subcommand.is_word(word));
            return Ok(());
        }
        _ => return Ok(()),
    };
    Err(Error::refused(format!("{} would change the state of a shared connection: {instead}", verb.escape_ascii())))
}

/// phpredis methods that are no Redis commands. Sent as one, they would fail as a quiet false.
fn refuse_client_method(name: &Value<'_>) -> Result<()> {
    let instead = match &name.bytes().to_ascii_lowercase()[..] {
        b"connect" | b"open" => "pass the addresses to the constructor; connections open when they are needed",
        b"pconnect" | b"popen" => "pass the addresses and the persistent option to the constructor",
        b"getauth" | b"getpersistentid" | b"gettimeout" | b"getreadtimeout" => "keep what you gave the constructor",
        b"gettransferredbytes" | b"cleartransferredbytes" => "RedisShard::poolStats() has the connection counters",
        b"servername" | b"serverversion" => "use info('server')",
        b"_compress" | b"_uncompress" => "there is no compression; use gzdeflate() or the like",
        b"_hosts" | b"_instance" | b"_masters" => "use nodes()",
        b"_target" | b"_function" | b"_distributor" | b"_continuum" => "use shardOf()",
        b"_rehash" => "use rebalance()",
        b"getwithmeta" => "use get()",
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
