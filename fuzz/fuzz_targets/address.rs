//! No address panics the parser, and no password in a URL reaches a message or a shard's name.

#![no_main]

use redis_shard::config::{Defaults, parse_addresses};
use redis_shard::value::Value;

const PASSWORD: &str = "Zq8Xw3Kj";

fn shown(entry: Value<'_>) -> String {
    match parse_addresses(&Value::list([entry]), &Defaults::default(), "shard") {
        Ok(addresses) => addresses[0].label.clone(),
        Err(error) => error.to_string(),
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    shown(bytes.into());
    shown(Value::list(bytes.split(|&byte| byte == b'|').map(Value::from)));
    if !String::from_utf8_lossy(bytes).contains(PASSWORD) {
        let url = [b"redis://user:", PASSWORD.as_bytes(), b"@", bytes].concat();
        assert!(!shown(url.into()).contains(PASSWORD));
    }
});
