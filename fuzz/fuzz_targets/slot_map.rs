//! No reply to CLUSTER SLOTS panics the parser, and each slot that the map lists has a primary.

#![no_main]

use std::sync::{Arc, LazyLock};

use redis_shard::config::{Defaults, Server, Source, parse_addresses};
use redis_shard::resp::Reply;
use redis_shard::routing::SlotMap;
use redis_shard::value::Value;

static SENDER: LazyLock<Arc<Server>> = LazyLock::new(|| {
    let addresses = parse_addresses(&Value::list(["127.0.0.1:7000".into()]), &Defaults::default(), "seed");
    match addresses.ok().map(|mut addresses| addresses.remove(0).source) {
        Some(Source::Fixed(server)) => server,
        _ => panic!("the sender is no fixed server"),
    }
});

/// The start of a reply with one range, up to the address of its primary.
const FIRST_RANGE: &[u8] = b"*2\r\n*4\r\n:0\r\n:99\r\n*4\r\n";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for reply in [bytes, &[FIRST_RANGE, bytes].concat()] {
        if let Some(map) = SlotMap::parse(Reply(reply), &SENDER) {
            assert!(map.first_slots().into_iter().all(|slot| map.primary(slot).is_some()));
        }
    }
});
