//! No replies to INFO panic the merge, and the merge adds up a count whatever lines follow it.

#![no_main]

use redis_shard::alias::info::merge;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let replies = bytes.split(|&byte| byte == b'|');
    let merged = merge(replies.clone());
    if merged.contains("keyspace_hits") {
        return;
    }
    let with_count: Vec<_> = replies.map(|reply| [b"keyspace_hits:2\r\n", reply].concat()).collect();
    let merged = merge(with_count.iter().map(Vec::as_slice));
    assert!(merged.starts_with(&format!("keyspace_hits:{}\r\n", 2 * with_count.len())));
});
