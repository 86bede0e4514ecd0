//! Merges the shards' replies to INFO into the text that one server would give.
//!
//! Counts and sizes are added up. The state of saves is that of the shard that lags most. Every other field, such as
//! the version, is that of the first shard.

const ADDED_UP: [&str; 19] = [
    "blocked_clients",
    "connected_clients",
    "evicted_keys",
    "expired_keys",
    "instantaneous_ops_per_sec",
    "keyspace_hits",
    "keyspace_misses",
    "maxmemory",
    "rejected_connections",
    "total_commands_processed",
    "total_connections_received",
    "total_error_replies",
    "total_net_input_bytes",
    "total_net_output_bytes",
    "used_memory",
    "used_memory_dataset",
    "used_memory_overhead",
    "used_memory_peak",
    "used_memory_rss",
];
/// A program that sees a Cluster here would send commands for one.
const AS_ONE_SERVER: [(&str, &str); 3] =
    [("redis_mode", "standalone"), ("server_mode", "standalone"), ("cluster_enabled", "0")];

/// A line of INFO: a field and its value, or a heading with no value.
type InfoLine = (String, Option<String>);

pub fn merge<'a>(texts: impl Iterator<Item = &'a [u8]>) -> String {
    let mut merged: Vec<InfoLine> = Vec::new();
    for text in texts {
        add_shard(&mut merged, &String::from_utf8_lossy(text));
    }
    let value_of = |field: &str| merged.iter().find(|(name, _)| name == field).and_then(|(_, value)| value.as_ref());
    let mut text = String::new();
    for (name, value) in &merged {
        let bytes = name.strip_suffix("_human").filter(|field| ADDED_UP.contains(field)).and_then(value_of);
        let fixed = AS_ONE_SERVER.iter().find(|(field, _)| field == name).map(|(_, value)| value.to_string());
        text += &match bytes.map(|bytes| with_unit(bytes)).or(fixed).or(value.clone()) {
            Some(value) => format!("{name}:{value}\r\n"),
            None if text.is_empty() => format!("{name}\r\n"),
            None => format!("\r\n{name}\r\n"),
        };
    }
    text
}

/// Adds one shard's lines. A line that the earlier shards lack, such as a db's, goes after the line before it.
fn add_shard(merged: &mut Vec<InfoLine>, text: &str) {
    let mut next = 0;
    for line in text.lines().filter(|line| !line.is_empty()) {
        let (name, value) = line.split_once(':').map_or((line, None), |(name, value)| (name, Some(value)));
        // Shards list their fields in the same order, so the search nearly always ends at its first line.
        let known = (next..merged.len()).chain(0..next).find(|&position| merged[position].0 == name);
        match (known.map(|position| &mut merged[position].1), value) {
            (None, _) => merged.insert(next, (name.to_owned(), value.map(str::to_owned))),
            (Some(Some(total)), Some(value)) => add_value(name, total, value),
            _ => {}
        }
        next = known.unwrap_or(next) + 1;
    }
}

fn add_value(name: &str, total: &mut String, value: &str) {
    let has_counts = ["db", "cmdstat_", "errorstat_"].iter().any(|start| name.starts_with(start));
    if name == "maxmemory" && (total == "0" || value == "0") {
        // One shard with no limit leaves the whole with none.
        *total = "0".to_owned();
    } else if ADDED_UP.contains(&name) {
        *total = sum(total, value);
    } else if name.ends_with("_in_progress") || name == "loading" {
        *total = value.max(total).to_owned();
    } else if name == "rdb_last_save_time" || name.ends_with("_status") {
        // The oldest save counts, and `err` sorts before `ok`.
        *total = value.min(total).to_owned();
    } else if has_counts {
        *total = total.split(',').zip(value.split(',')).map(add_count).collect::<Vec<_>>().join(",");
    }
}

/// Adds up two parts such as `keys=7`. A mean stays that of the first shard.
fn add_count((total, other): (&str, &str)) -> String {
    match (total.split_once('='), other.split_once('=')) {
        (Some((name, total)), Some((_, other))) if name != "avg_ttl" => format!("{name}={}", sum(total, other)),
        _ => total.to_owned(),
    }
}

/// Returns `total` as it is unless both texts are integers.
fn sum(total: &str, other: &str) -> String {
    match (total.parse::<u64>(), other.parse::<u64>()) {
        (Ok(total), Ok(other)) => total.saturating_add(other).to_string(),
        _ => total.to_owned(),
    }
}

/// Writes a number of bytes as Redis does in the fields that end with `_human`.
fn with_unit(bytes: &str) -> String {
    let size: f64 = bytes.parse().unwrap_or(0.0);
    let mut units = [("T", 40), ("G", 30), ("M", 20), ("K", 10)].into_iter();
    match units.find(|&(_, power)| size >= 2f64.powi(power)) {
        Some((unit, power)) => format!("{:.2}{unit}", size / 2f64.powi(power)),
        None => format!("{bytes}B"),
    }
}
