//! No source of a script panics the analyses of an alias and of the cache, and nothing that follows a write hides it.

#![no_main]

use redis_shard::alias::script::reach_of;
use redis_shard::cache::scripts::writes_only_named_keys;

libfuzzer_sys::fuzz_target!(|source: &[u8]| {
    let _ = reach_of(b"EVAL", source);
    writes_only_named_keys(source);

    let with_write = [b"redis.call('set', ARGV[1], 1) ", source].concat();
    assert!(reach_of(b"EVAL", &with_write).is_err());
    assert!(!writes_only_named_keys(&with_write));
});
