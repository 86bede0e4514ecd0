//! `health()`, `stats()`, `metrics()` and `cacheAdvice()` of `RedisShard`.

use std::time::Duration;

use super::prelude::*;
use crate::cache::{self, advice};
use crate::client::health;
use crate::net::shared_pool::{self, SharedPoolCounts};
use crate::net::stats::{self, Latency, ServerState};
use crate::observe::metrics;

const HEALTH: &str = "array<string, array{up: bool, latency: float|null, error: string|null}>";
const STATS: &str = "array{servers: array<string, array{calls: int, errors: int, timeouts: int, connects: int, \
                     rejected: int, breaker_open: bool, \
                     latency: array{buckets: array<string, int>, count: int, sum: float}, \
                     shared: array{open: int, idle: int, waits: int}}>, shared: array{open: int, idle: int, waits: int}, \
                     cache: array{hits: int, misses: int, invalidations: int, links: int, bytes: int, size: int, \
                     uncovered: int}}";
const ADVICE: &str = "array{prefixes: list<string>, exclude: list<string>, groups: array<string, \
                      array{reads: int, writes: int, hits: int, bytes: int, advised: bool, why: string}>}";

#[rustfmt::skip]
pub const METHODS: &[Method] = &[
    Method::new("health", &[], HEALTH, "Asks all shards at once whether they answer, and how fast. It never throws.", health),
    Method::new("stats", &[], STATS, "Gives the counts of all workers of this master, by server.", stats).on_class(),
    Method::new("metrics", &[], "string", "Gives stats() in Prometheus's text format.", metrics).on_class(),
    Method::new("cacheAdvice", &[], ADVICE, "Gives the prefixes to cache. It needs redis_shard.cache_advice.", cache_advice).on_class(),
];

fn health(call: &Call<'_>) -> Result<Zval> {
    let shards = health::check_shards(&call.state::<ClientObject>()?.client.executor);
    let of_shard = |time: &Result<Duration>| {
        let latency = time.as_ref().map_or(Value::Null, |time| Value::Float(time.as_secs_f64()));
        let error = time.as_ref().err().map_or(Value::Null, |error| error.to_string().into_bytes().into());
        Value::map([("up", Value::Bool(time.is_ok())), ("latency", latency), ("error", error)])
    };
    to_zval(&Value::map(shards.iter().map(|(address, time)| (address.as_str(), of_shard(time)))))
}

fn stats(_: &Call<'_>) -> Result<Zval> {
    let servers = stats::servers();
    let servers = Value::map(servers.iter().map(|(name, server_state)| (name.as_str(), server_stats(server_state))));
    let cache = Value::map(cache::totals().map(|(name, .., count)| (name, Value::Int(count as i64))));
    to_zval(&Value::map([("servers", servers), ("shared", shared_stats(shared_pool::totals())), ("cache", cache)]))
}

fn shared_stats(counts: SharedPoolCounts) -> Value<'static> {
    Value::map(counts.map(|(name, count)| (name, count.into())))
}

fn server_stats(server_state: &ServerState) -> Value<'static> {
    let int = |count: u64| Value::Int(count as i64);
    let Latency { buckets, count, seconds } = server_state.counters.latency();
    let buckets =
        buckets.into_iter().map(|(bound, calls)| (Latency::format_bound(bound).into_bytes().into(), int(calls)));
    let latency = [("buckets", Value::Array(buckets.collect())), ("count", int(count)), ("sum", Value::Float(seconds))];
    let totals = server_state.counters.totals().map(|(name, _, count)| (name, int(count)));
    Value::map(totals.into_iter().chain([
        ("breaker_open", Value::Bool(server_state.is_breaker_open())),
        ("latency", Value::map(latency)),
        ("shared", shared_stats(shared_pool::counts_of(server_state))),
    ]))
}

fn metrics(_: &Call<'_>) -> Result<Zval> {
    to_zval(&metrics::render().into_bytes().into())
}

fn cache_advice(_: &Call<'_>) -> Result<Zval> {
    let advice::Advice { prefixes, exclude, groups } = advice::advice();
    let list = |prefixes: Vec<Vec<u8>>| Value::list(prefixes.into_iter().map(Value::from));
    let int = |count: u64| Value::Int(count as i64);
    let entry = |advice::AdvisedGroup { prefix, counts, is_advised, why }| {
        let fields = [
            ("reads", int(counts.reads)),
            ("writes", int(counts.writes)),
            ("hits", int(counts.hits)),
            ("bytes", int(counts.bytes)),
            ("advised", Value::Bool(is_advised)),
            ("why", why.into()),
        ];
        (prefix.into(), Value::map(fields))
    };
    let groups = Value::Array(groups.into_iter().map(entry).collect());
    to_zval(&Value::map([("prefixes", list(prefixes)), ("exclude", list(exclude)), ("groups", groups)]))
}
