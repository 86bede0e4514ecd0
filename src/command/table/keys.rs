//! Commands for keys of any type.

use super::prelude::*;
use crate::command::Move;

const ANY_KEYS: &[Param] = &[key_or_keys("key"), OTHER_KEYS];
const TIMEOUT: &[Param] = &[KEY, int("timeout"), maybe_text("mode")];
const TIMESTAMP: &[Param] = &[KEY, int("timestamp"), maybe_text("mode")];
const RESTORE_OPTIONS: &[Opt] = &[Opt::flag("REPLACE"), Opt::flag("ABSTTL"), Opt::int("IDLETIME"), Opt::int("FREQ")];
/// phpredis puts no prefix before any of these.
const SORT_OPTIONS: &[Opt] = &[
    Opt::patterns("BY"),
    Opt::LIMIT,
    Opt::patterns("GET"),
    Opt::bare("SORT"),
    Opt::flag("ALPHA"),
    Opt::key("STORE", false),
];

/// It pins a connection, so it has a method of its own.
pub static WATCH: Command = cmd("watch", ANY_KEYS, Bool, "Makes the next exec() fail if one of these keys changes.");

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    cmd("del", ANY_KEYS, Int, "Deletes keys on any shards.").split(Merge::Sum),
    cmd("delete", ANY_KEYS, Int, "Another name for del().").split(Merge::Sum).with(|e, a| done(e.restart(b"DEL").params(.., a)?)),
    cmd("unlink", ANY_KEYS, Int, "Deletes keys on any shards, freeing them in the background.").split(Merge::Sum),
    cmd("exists", ANY_KEYS, Int, "Counts the keys that exist, on any shards.").read().split(Merge::Sum),
    cmd("touch", &[key_or_keys("key_or_array"), key("more_keys").variadic()], Int, "Marks keys on any shards as used.").read().split(Merge::Sum),
    cmd("type", &[KEY], Type, "Gives a key's type as a REDIS_* constant.").read(),
    cmd("expire", TIMEOUT, Bool, "Sets a key's time to live in seconds."),
    cmd("pexpire", TIMEOUT, Bool, "Sets a key's time to live in milliseconds."),
    cmd("expireAt", TIMESTAMP, Bool, "Sets a key's expiry as a Unix time."),
    cmd("pexpireAt", TIMESTAMP, Bool, "Sets a key's expiry as a Unix time in milliseconds."),
    cmd("persist", &[KEY], Bool, "Removes a key's expiry."),
    cmd("ttl", &[KEY], Int, "Gives a key's time to live in seconds.").read(),
    cmd("pttl", &[KEY], Int, "Gives a key's time to live in milliseconds.").read(),
    cmd("expiretime", &[KEY], Int, "Gives a key's expiry as a Unix time.").read(),
    cmd("pexpiretime", &[KEY], Int, "Gives a key's expiry as a Unix time in milliseconds.").read(),
    cmd("dump", &[KEY], Text, "Reads a key in Redis's own format.").read(),
    cmd("restore", &[KEY, int("ttl"), text("value"), options(RESTORE_OPTIONS)], Bool, "Creates a key from what dump() gave."),
    cmd("object", &[text("subcommand"), KEY], Any, "Gives a key's encoding, idle time and the like.").read().returns("int|string|false"),
    cmd("move", &[KEY, int("index")], Bool, "Moves a key to another db of its server."),
    cmd("sort", &[KEY, options(SORT_OPTIONS)], Any, "Sorts a list, set or sorted set."),
    cmd("sort_ro", &[KEY, options(SORT_OPTIONS)], Any, "Sorts without storing.").read(),
    cmd("rename", &[key("old_name"), key("new_name")], Bool, "Renames a key, on one shard or across two.").routed(Routing::Move(Move::Rename)),
    cmd("renameNx", &[key("key_src"), key("key_dst")], Bool, "Renames a key unless the new name exists.").routed(Routing::Move(Move::RenameNx)),
    cmd("copy", &[key("src"), key("dst"), options(&[Opt::int("DB"), Opt::flag("REPLACE")])], Bool, "Copies a key, on one shard or across two.").routed(Routing::Move(Move::Copy)),
    cmd("keys", &[text("pattern")], Texts, "Lists the matching keys of every shard.").read().every(Merge::Concat).with(|e, a| done(e.bytes(&[e.prefix, a[0].bytes()].concat()))),
    cmd("randomKey", &[], Text, "Gives a random key of a random shard.").read().every(Merge::AnyOne),
];
