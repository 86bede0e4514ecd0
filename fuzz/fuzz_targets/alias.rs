//! No `redis_shard.alias.*` settings panic the parser, and no password of an address reaches a message.

#![no_main]

use redis_shard::alias;
use redis_shard::value::Value;

const PASSWORD: &str = "Zq8Xw3Kj";

fn setting(name: &str, value: &str) -> (String, Value<'static>) {
    (name.to_owned(), Value::from(value.as_bytes().to_vec()))
}

/// Returns what a user sees of each alias: its servers, or the error message.
fn shown(settings: &[(String, Value<'static>)]) -> String {
    alias::define(settings);
    let texts = alias::all().into_iter().map(|alias| match alias.parse(&Value::default()) {
        Ok(parsed) => parsed.servers.locations().join(" "),
        Err(error) => error.to_string(),
    });
    texts.collect()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    // The first line is the addresses, and each further line is an option.
    let (addresses, options) = text.split_once('\n').unwrap_or((text, ""));
    let mut settings = vec![setting("cache", addresses)];
    for (name, value) in options.lines().filter_map(|line| line.split_once('=')) {
        settings.push(setting(&format!("cache.{name}"), value));
    }
    shown(&settings);
    if !addresses.contains(PASSWORD) {
        let with_password = format!("host:6379?auth={PASSWORD}&{addresses}");
        assert!(!shown(&[setting("cache", &with_password)]).contains(PASSWORD));
    }
});
