//! What is true of each Redis command, however it is called: by a method, raw, or by the extension itself.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::Place;
use super::positions::{Keys, Timeout};

/// What a command does to the server, which decides whether it may be retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The command changes nothing, so it may be retried.
    Read,
    /// The command changes no data, but must not be retried.
    Unrepeatable,
    Write,
}

/// How the replies of several shards become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    /// One list, with an element for each key in the order of the call, as for MGET.
    InKeyOrder,
    Sum,
    /// The smallest integer, as for LASTSAVE.
    Least,
    /// The first reply. Each shard does its share of the work, and all give the same reply.
    First,
    /// Like `First`, but the command does no work, so asking a single shard would also do.
    Echo,
    Concat,
    /// The element-wise AND of lists of 0 and 1, as for SCRIPT EXISTS.
    Everywhere,
    /// A map from each shard's name to its reply.
    ByShard,
    /// A random reply that is not nil, as for RANDOMKEY.
    AnyOne,
    /// Like `Echo`. If `on_failure` allows misses, the shards that are down are left out.
    SignOfLife,
    /// A list of the replies to INFO, which become one text. Shards are left out as for `SignOfLife`.
    Info,
    /// The reply that all shards give. Different replies are an error.
    Identical,
    /// The sum of integers, or lists joined, where a nil counts as nothing. Other replies must be `Identical`.
    Total,
}

/// A command that takes a value from one key to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Rename,
    RenameNx,
    Copy,
}

/// Where a command is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// To the shard that has all its keys. A command without keys goes to the first shard.
    Keys,
    /// The command is split, and each shard gets its own keys.
    Split(Merge),
    EveryShard(Merge),
    /// The command is about one server, which the caller must choose.
    OneServer,
    /// The command's two keys may be on different shards.
    Move(Move),
    /// To a place that the extension has chosen itself.
    At(Place),
    /// The command is not sent, because a required list was empty.
    Nowhere,
}

impl Routing {
    pub fn chosen_place(self) -> Option<Place> {
        if let Self::At(place) = self { Some(place) } else { None }
    }
}

/// Which times to live limit how long a cached reply stays valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    Key,
    /// The key, and the hash fields that the command names.
    NamedFields,
    /// The key, and every field of the hash.
    AllFields,
}

/// The properties of one Redis command.
#[derive(Clone, Copy)]
pub struct Spec {
    pub keys: Keys,
    pub access: Access,
    pub routing: Routing,
    /// Set for a command that can block.
    pub timeout: Option<Timeout>,
    /// Whether the command is in `TABLE`. If not, the other fields are the guesses of `UNLISTED`.
    pub is_listed: bool,
    /// Whether this read must go to the primary. A replica would not know its cursor or its script, or its side effect
    /// would be lost.
    pub needs_primary: bool,
    /// Set for a read whose reply may be cached.
    pub cached: Option<Expiry>,
    /// Whether the command runs a script that may write any key of its server, not only the keys that it names.
    pub is_script: bool,
    /// The most arguments that twemproxy accepts, or `None` if twemproxy does not know the command. twemproxy closes
    /// the connection on a command that it does not accept.
    pub twemproxy_arguments: Option<usize>,
}

const WRITE: Spec = Spec {
    keys: Keys::First,
    access: Access::Write,
    routing: Routing::Keys,
    timeout: None,
    is_listed: true,
    needs_primary: false,
    cached: None,
    is_script: false,
    twemproxy_arguments: None,
};
const READ: Spec = Spec { access: Access::Read, ..WRITE };
const UNREPEATABLE: Spec = Spec { access: Access::Unrepeatable, ..WRITE };

/// The spec of a command that is not in `TABLE`, such as a module's or a newer server's. It is taken to be a write
/// whose first argument is its key.
pub const UNLISTED: &Spec = &Spec { is_listed: false, ..WRITE };

/// Each spec, with the space-separated names of the commands that have it.
#[rustfmt::skip]
const TABLE: &[(Spec, &str)] = &[
    (READ.cached(Expiry::Key).in_twemproxy(),
        "BITCOUNT BITPOS GEODIST GEOHASH GET GETBIT GETRANGE HLEN LINDEX LLEN LPOS LRANGE SCARD SISMEMBER SMEMBERS \
         SMISMEMBER STRLEN TYPE ZCARD ZCOUNT ZLEXCOUNT ZMSCORE ZRANGE ZRANGEBYLEX ZRANGEBYSCORE ZREVRANGE \
         ZREVRANGEBYLEX ZREVRANGEBYSCORE ZSCORE"),
    (READ.cached(Expiry::NamedFields).in_twemproxy(), "HEXISTS HGET HMGET HSTRLEN"),
    (READ.cached(Expiry::AllFields).in_twemproxy(), "HGETALL HKEYS HVALS"),
    (READ.in_twemproxy(), "DUMP GEOPOS GEOSEARCH HRANDFIELD PTTL SRANDMEMBER TTL ZRANDMEMBER"),
    (READ.on_primary().in_twemproxy(), "HSCAN SSCAN ZSCAN"),
    (WRITE.in_twemproxy(),
        "APPEND BITFIELD DECR DECRBY GEOADD GETDEL GETEX GETSET HDEL HINCRBY HINCRBYFLOAT HMSET HSET HSETNX INCR \
         INCRBY INCRBYFLOAT LINSERT LPOP LPUSH LPUSHX LREM LSET LTRIM PERSIST PFADD PSETEX RESTORE RPOP RPUSH \
         RPUSHX SADD SET SETBIT SETEX SETNX SETRANGE SPOP SREM ZADD ZINCRBY ZPOPMAX ZPOPMIN ZREM ZREMRANGEBYLEX \
         ZREMRANGEBYRANK ZREMRANGEBYSCORE"),
    (READ.cached(Expiry::Key).in_twemproxy_with(2), "ZRANK ZREVRANK"),
    (WRITE.in_twemproxy_with(2), "EXPIRE EXPIREAT PEXPIRE PEXPIREAT"),
    (READ,
        "EXPIRETIME GEORADIUS_RO GEORADIUSBYMEMBER_RO HEXPIRETIME HPEXPIRETIME HPTTL HTTL PEXPIRETIME XLEN XPENDING \
         XRANGE XREVRANGE"),
    (READ, "VCARD VDIM VEMB VGETATTR VINFO VISMEMBER VLINKS VRANDMEMBER VRANGE VSIM"),
    (READ, "BITFIELD_RO DIGEST SUBSTR"),
    (WRITE,
        "DELEX DELIFEQ HEXPIRE HEXPIREAT HGETDEL HGETEX HPERSIST HPEXPIRE HPEXPIREAT HSETEX INCREX MOVE RESTORE-ASKING \
         VADD VREM VSETATTR XACK XACKDEL XADD XAUTOCLAIM XCFGSET XCLAIM XDEL XDELEX XIDMPRECORD XNACK XSETID XTRIM"),
    (READ, "ARCOUNT ARGET ARGETRANGE ARGREP ARINFO ARLASTITEMS ARLEN ARMGET ARNEXT AROP ARSCAN"),
    (WRITE, "ARDEL ARDELRANGE ARINSERT ARMSET ARRING ARSEEK ARSET"),

    (READ.keys(Keys::All).split(Merge::InKeyOrder).cached(Expiry::Key).in_twemproxy(), "MGET"),
    (READ.keys(Keys::All).split(Merge::Sum).cached(Expiry::Key).in_twemproxy(), "EXISTS"),
    (READ.keys(Keys::All).split(Merge::Sum).on_primary().in_twemproxy(), "TOUCH"),
    (WRITE.keys(Keys::All).split(Merge::Sum).in_twemproxy(), "DEL UNLINK"),
    (WRITE.keys(Keys::Pairs).split(Merge::First).in_twemproxy(), "MSET"),
    (WRITE.keys(Keys::Pairs), "MSETNX"),
    (WRITE.keys(Keys::CountedPairs), "MSETEX"),
    (READ.keys(Keys::All).in_twemproxy(), "PFCOUNT SDIFF SINTER SUNION"),
    (WRITE.keys(Keys::All).in_twemproxy(), "PFMERGE SDIFFSTORE SINTERSTORE SUNIONSTORE"),
    (READ.keys(Keys::All).on_primary(), "WATCH"),
    (WRITE.keys(Keys::AllButFirst), "BITOP"),

    (READ.keys(Keys::FirstTwo), "LCS"),
    (WRITE.keys(Keys::FirstTwo).in_twemproxy(), "GEOSEARCHSTORE LMOVE RPOPLPUSH SMOVE ZRANGESTORE"),
    (WRITE.keys(Keys::FirstTwo).routed(Routing::Move(Move::Rename)), "RENAME"),
    (WRITE.keys(Keys::FirstTwo).routed(Routing::Move(Move::RenameNx)), "RENAMENX"),
    (WRITE.keys(Keys::FirstTwo).routed(Routing::Move(Move::Copy)).in_twemproxy(), "COPY"),

    (READ.keys(Keys::CountedAt(0)).in_twemproxy(), "ZDIFF ZINTER ZUNION"),
    (READ.keys(Keys::CountedAt(0)), "SINTERCARD ZINTERCARD"),
    (WRITE.keys(Keys::CountedAt(0)), "LMPOP ZMPOP"),
    (WRITE.keys(Keys::FirstAndCounted).in_twemproxy(), "ZDIFFSTORE ZINTERSTORE ZUNIONSTORE"),
    (WRITE.keys(Keys::CountedAt(1)).script().in_twemproxy(), "EVAL EVALSHA"),
    (WRITE.keys(Keys::CountedAt(1)).script(), "FCALL"),
    (READ.keys(Keys::CountedAt(1)), "EVAL_RO FCALL_RO"),
    (READ.keys(Keys::CountedAt(1)).on_primary(), "EVALSHA_RO"),

    (READ.keys(Keys::Second), "OBJECT XINFO"),
    (WRITE.keys(Keys::Second), "PFDEBUG XGROUP"),
    (UNREPEATABLE.on_one_server().keys(Keys::Second), "MEMORY"),
    (WRITE.keys(Keys::Sort).in_twemproxy(), "SORT"),
    (READ.keys(Keys::Sort), "SORT_RO"),
    (WRITE.keys(Keys::FirstAndStore { options_at: 5 }).in_twemproxy(), "GEORADIUS"),
    (WRITE.keys(Keys::FirstAndStore { options_at: 4 }).in_twemproxy(), "GEORADIUSBYMEMBER"),
    (WRITE.keys(Keys::Migrate), "MIGRATE"),
    (UNREPEATABLE.keys(Keys::Channel), "PUBLISH SPUBLISH"),

    (WRITE.keys(Keys::AllButLast).blocking(Timeout::LastSeconds), "BLPOP BRPOP BZPOPMAX BZPOPMIN"),
    (WRITE.keys(Keys::FirstTwo).blocking(Timeout::LastSeconds), "BLMOVE BRPOPLPUSH"),
    (WRITE.keys(Keys::CountedAt(1)).blocking(Timeout::FirstSeconds), "BLMPOP BZMPOP"),
    (READ.keys(Keys::Streams).blocking(Timeout::BlockMillis), "XREAD"),
    (WRITE.keys(Keys::Streams).blocking(Timeout::BlockMillis), "XREADGROUP"),
    (UNREPEATABLE.on_one_server().blocking(Timeout::AckMillis), "WAIT WAITAOF"),

    (READ.on_every_shard(Merge::Echo).in_twemproxy_with(0), "PING"),
    (READ.on_every_shard(Merge::Echo), "ECHO"),
    (READ.on_every_shard(Merge::Sum), "DBSIZE"),
    (READ.on_every_shard(Merge::Concat), "KEYS"),
    (READ.on_every_shard(Merge::AnyOne), "RANDOMKEY"),
    (READ.on_every_shard(Merge::ByShard), "INFO"),
    (WRITE.on_every_shard(Merge::First), "FLUSHALL FLUSHDB FUNCTION"),
    (UNREPEATABLE.on_every_shard(Merge::First), "SCRIPT"),
    (READ.on_one_server(), "COMMAND HELLO LASTSAVE LOLWUT PUBSUB ROLE SCAN TIME UNWATCH"),
    (WRITE.on_one_server(), "SWAPDB TRIMSLOTS"),
    (UNREPEATABLE.on_one_server(),
        "ACL BGREWRITEAOF BGSAVE CLIENT CLUSTER COMMANDLOG CONFIG DEBUG FAILOVER HOTKEYS LATENCY MODULE PFSELFTEST \
         REPLICAOF SAVE SENTINEL SHUTDOWN SLAVEOF SLOWLOG"),
];

impl Spec {
    /// Returns the spec of the command `name`, which must be in upper case.
    pub fn find(name: &[u8]) -> &'static Self {
        static BY_NAME: LazyLock<HashMap<&[u8], &Spec>> = LazyLock::new(|| {
            TABLE.iter().flat_map(|(spec, names)| names.split(' ').map(move |name| (name.as_bytes(), spec))).collect()
        });
        BY_NAME.get(name).copied().unwrap_or(UNLISTED)
    }

    /// Like `find`, but ignores case and runs at compile time, where iterators are not available.
    pub(super) const fn of_method(name: &[u8]) -> &'static Self {
        let mut row = 0;
        while row < TABLE.len() {
            let names = TABLE[row].1.as_bytes();
            let mut start = 0;
            let mut end = 0;
            while end <= names.len() {
                if end == names.len() || names[end] == b' ' {
                    if end - start == name.len() && starts_with_name(names.split_at(start).1, name) {
                        return &TABLE[row].0;
                    }
                    start = end + 1;
                }
                end += 1;
            }
            row += 1;
        }
        UNLISTED
    }

    const fn keys(self, keys: Keys) -> Self {
        Self { keys, ..self }
    }

    const fn routed(self, routing: Routing) -> Self {
        Self { routing, ..self }
    }

    const fn split(self, merge: Merge) -> Self {
        self.routed(Routing::Split(merge))
    }

    const fn on_every_shard(self, merge: Merge) -> Self {
        self.keys(Keys::None).routed(Routing::EveryShard(merge))
    }

    const fn on_one_server(self) -> Self {
        self.keys(Keys::None).routed(Routing::OneServer)
    }

    const fn on_primary(self) -> Self {
        Self { needs_primary: true, ..self }
    }

    const fn cached(self, expiry: Expiry) -> Self {
        Self { cached: Some(expiry), ..self }
    }

    const fn script(self) -> Self {
        Self { is_script: true, ..self }
    }

    const fn blocking(self, timeout: Timeout) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    const fn in_twemproxy(self) -> Self {
        self.in_twemproxy_with(usize::MAX)
    }

    const fn in_twemproxy_with(self, most_arguments: usize) -> Self {
        Self { twemproxy_arguments: Some(most_arguments), ..self }
    }
}

/// Whether `text` starts with the upper-case form of `name`. `text` must be at least as long as `name`.
const fn starts_with_name(text: &[u8], name: &[u8]) -> bool {
    let mut at = 0;
    while at < name.len() && text[at] == name[at].to_ascii_uppercase() {
        at += 1;
    }
    at == name.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_lookups_find_each_name_in_its_own_row() {
        for (spec, names) in TABLE {
            for name in names.split(' ') {
                for found in [Spec::find(name.as_bytes()), Spec::of_method(name.to_lowercase().as_bytes())] {
                    assert_eq!((found.keys, found.access, found.routing), (spec.keys, spec.access, spec.routing));
                }
                assert!(!name.is_empty() && name == name.to_uppercase());
            }
        }
    }
}
