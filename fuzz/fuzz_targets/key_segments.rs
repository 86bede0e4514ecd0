//! No key panics the cache's advice, and each prefix that it would advise matches the key and fits in php.ini.

#![no_main]

use redis_shard::cache::advice::segments::{LONGEST_PREFIX, ends_in_token, hazard_named_by, prefixes_of};
use redis_shard::config::parse_prefixes;

libfuzzer_sys::fuzz_target!(|key: &[u8]| {
    ends_in_token(key);
    for prefix in prefixes_of(key) {
        hazard_named_by(prefix);
        assert!(key.starts_with(prefix));
        assert!(prefix.len() <= LONGEST_PREFIX);
        assert_eq!(parse_prefixes(&prefix.into()).ok(), Some(vec![prefix.to_vec()]));
    }
});
