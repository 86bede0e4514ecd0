//! Recognizes the scripts that write only the keys that they name. Such a script is an ordinary write to the cache.
//!
//! The scripts of locks, limiters and queues are mostly of this kind: `redis.call('del', KEYS[1])`.

use xxhash_rust::xxh3::xxh3_128;

use crate::command::lua::{self, LuaCall};
use crate::command::{Access, Keys, Spec};
use crate::system::BoundedCache;

/// The answers of `writes_only_named_keys`, by a hash of the source.
static ANSWERS: BoundedCache<u128, bool> = BoundedCache::empty();

/// Returns true only if the source proves it: each write has elements of `KEYS` as its keys, and `KEYS` is used nowhere
/// but among the first arguments of a command, so that nothing can change that table.
pub fn writes_only_named_keys(source: &[u8]) -> bool {
    ANSWERS.get_or_build(xxh3_128(source), |_| {
        let source = String::from_utf8_lossy(source);
        let uses_of_keys = lua::words(&source).filter(|(word, _)| *word == "KEYS").count();
        let uses_as_argument: Option<usize> = lua::calls(&source).map(|call| count_named_keys(&call?)).sum();
        uses_as_argument == Some(uses_of_keys)
    })
}

/// Counts the call's first arguments that are elements of `KEYS`. Returns `None` if the call may write another key.
fn count_named_keys(call: &LuaCall<'_>) -> Option<usize> {
    let mut rest = call.rest;
    let mut count = 0;
    while let Some(after) = after_named_key(rest) {
        rest = after;
        count += 1;
    }
    let spec = Spec::find(call.command.as_bytes());
    let is_safe = match spec.keys {
        _ if !spec.is_listed => false,
        _ if spec.access != Access::Write => true,
        Keys::First => count >= 1,
        Keys::FirstTwo => count >= 2,
        Keys::All => rest.starts_with(')'),
        _ => false,
    };
    is_safe.then_some(count)
}

/// Skips `, KEYS[1]` or `, KEYS[i]`, if that is a whole argument.
fn after_named_key(source: &str) -> Option<&str> {
    let (index, rest) = source.strip_prefix(',')?.trim_start().strip_prefix("KEYS[")?.split_once(']')?;
    let is_plain_index = index.bytes().all(|byte| byte.is_ascii_alphanumeric());
    Some(rest.trim_start()).filter(|rest| is_plain_index && rest.starts_with([',', ')']))
}

#[cfg(test)]
mod tests {
    use super::writes_only_named_keys;

    #[test]
    fn a_script_that_writes_only_its_keys_is_recognized() {
        for source in [
            "return redis.call('exists',KEYS[1])<1 and redis.call('setex',KEYS[1],ARGV[2],ARGV[1])",
            "if redis.call('get', ARGV[1]) then return redis.pcall(\"DEL\", KEYS[1], KEYS[2] ) end",
            "for i = 1, 2 do redis.call('lmove', KEYS[i], KEYS[3], 'LEFT', 'LEFT') end -- KEYS[1] = 1",
            "return 1",
        ] {
            assert!(writes_only_named_keys(source.as_bytes()), "{source}");
        }
    }

    #[test]
    fn a_script_that_may_write_another_key_is_not() {
        for source in [
            "redis.call('set', ARGV[1], 1)",
            "redis.call('set', KEYS[1] .. ':more', 1)",
            "redis.call('del', KEYS[1], ARGV[1])",
            "redis.call('rename', KEYS[1], 'other')",
            "redis.call('mset', KEYS[1], 1, 'other', 2)",
            "redis.call('sort', KEYS[1], 'store', 'other')",
            "KEYS[1] = ARGV[1] redis.call('set', KEYS[1], 1)",
            "local KEYS = ARGV redis.call('set', KEYS[1], 1)",
            "redis.call('flushdb')",
            "redis.call('json.set', KEYS[1], '$', 1)",
            "redis.call(ARGV[1], KEYS[1])",
            "loadstring(ARGV[1])()",
            "-- a comment ends here\rredis.call('set', ARGV[1], 1)",
        ] {
            assert!(!writes_only_named_keys(source.as_bytes()), "{source}");
        }
    }
}
