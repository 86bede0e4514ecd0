//! The reply that Redis gives to each read when its keys do not exist.

use super::{Access, Batch, Request, Words};

const NIL: &str = "$-1\r\n";
const NIL_ARRAY: &str = "*-1\r\n";
const EMPTY_STRING: &str = "$0\r\n\r\n";
const EMPTY_ARRAY: &str = "*0\r\n";
const ZERO: &str = ":0\r\n";
const NO_KEY: &str = ":-2\r\n";

impl Batch {
    /// Returns the RESP reply that `request` would get if its keys did not exist. Returns `None` for a request that
    /// writes, blocks, has no key or runs a script, or for which a missing key is an error.
    pub fn reply_for_missing_keys(&self, request: &Request) -> Option<Vec<u8>> {
        if request.access != Access::Read || self.timeout_position(request).is_some() {
            return None;
        }
        let arguments = self.arguments(request);
        let has_option = |word: &str| (2..arguments.count()).any(|position| arguments.is(position, word));
        // An array with one `element` for each argument after the first `skipped`.
        let for_each_after = |skipped: usize, element: &str| {
            let count = arguments.count().saturating_sub(skipped);
            Some(format!("*{count}\r\n{}", element.repeat(count)).into_bytes())
        };
        let reply = match str::from_utf8(self.name(request)).ok()? {
            "MGET" => return for_each_after(0, NIL),
            "HMGET" | "ZMSCORE" | "GEOHASH" => return for_each_after(1, NIL),
            "GEOPOS" => return for_each_after(1, NIL_ARRAY),
            "SMISMEMBER" => return for_each_after(1, ZERO),
            "HTTL" | "HPTTL" | "HEXPIRETIME" | "HPEXPIRETIME" => return for_each_after(3, NO_KEY),

            "HRANDFIELD" | "SRANDMEMBER" | "VRANDMEMBER" | "ZRANDMEMBER" if arguments.count() > 1 => EMPTY_ARRAY,
            "LPOS" if has_option("COUNT") => EMPTY_ARRAY,
            "ZRANK" | "ZREVRANK" if has_option("WITHSCORE") => NIL_ARRAY,
            "BITPOS" if arguments.is(1, "1") => ":-1\r\n",
            "LCS" if has_option("IDX") => "*4\r\n$7\r\nmatches\r\n*0\r\n$3\r\nlen\r\n:0\r\n",
            "LCS" if has_option("LEN") => ZERO,

            "DUMP" | "GEODIST" | "GET" | "HGET" | "HRANDFIELD" | "LINDEX" | "LPOS" | "OBJECT" | "SRANDMEMBER"
            | "ZRANDMEMBER" | "ZRANK" | "ZREVRANK" | "ZSCORE" => NIL,
            "BITCOUNT" | "BITPOS" | "EXISTS" | "GETBIT" | "HEXISTS" | "HLEN" | "HSTRLEN" | "LLEN" | "PFCOUNT"
            | "SCARD" | "SINTERCARD" | "SISMEMBER" | "STRLEN" | "TOUCH" | "XLEN" | "ZCARD" | "ZCOUNT"
            | "ZINTERCARD" | "ZLEXCOUNT" => ZERO,
            "GEORADIUS_RO"
            | "GEORADIUSBYMEMBER_RO"
            | "GEOSEARCH"
            | "HGETALL"
            | "HKEYS"
            | "HVALS"
            | "LRANGE"
            | "SDIFF"
            | "SINTER"
            | "SMEMBERS"
            | "SORT_RO"
            | "SUNION"
            | "XRANGE"
            | "XREVRANGE"
            | "ZDIFF"
            | "ZINTER"
            | "ZRANGE"
            | "ZRANGEBYLEX"
            | "ZRANGEBYSCORE"
            | "ZREVRANGE"
            | "ZREVRANGEBYLEX"
            | "ZREVRANGEBYSCORE"
            | "ZUNION" => EMPTY_ARRAY,
            "VEMB" | "VGETATTR" | "VLINKS" | "VRANDMEMBER" => NIL,
            "VCARD" | "VISMEMBER" => ZERO,
            "VRANGE" | "VSIM" => EMPTY_ARRAY,
            "EXPIRETIME" | "PEXPIRETIME" | "PTTL" | "TTL" => NO_KEY,
            "GETRANGE" | "LCS" => EMPTY_STRING,
            "HSCAN" | "SSCAN" | "ZSCAN" => "*2\r\n$1\r\n0\r\n*0\r\n",
            "TYPE" => "+none\r\n",
            "VINFO" | "XREAD" => NIL_ARRAY,
            _ => return None,
        };
        Some(reply.into())
    }
}
