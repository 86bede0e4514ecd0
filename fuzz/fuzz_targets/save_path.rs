//! No `session.save_path` panics the parser, and no part of a password in it reaches a message.

#![no_main]

use redis_shard::config::parse_save_path;

const PASSWORD: &str = "Zq8Xw3Kj";

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = parse_save_path(text, Some(|_| Ok(None)));
    if text.contains(PASSWORD) {
        return;
    }
    for separator in ["", "&", ",", " "] {
        let path = format!("tcp://host?auth=a{separator}{PASSWORD}&{text}");
        let message = parse_save_path(&path, None).err().map(|error| error.to_string());
        assert!(!message.unwrap_or_default().contains(PASSWORD));
    }
});
