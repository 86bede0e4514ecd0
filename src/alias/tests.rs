use super::info;
use super::script::{Reach, analyze};
use crate::command::Merge;

fn on_every_shard(merge: Merge, writes: bool) -> Result<Reach, String> {
    Ok(Reach::EveryShard { merge, writes })
}

#[test]
fn a_script_runs_where_its_commands_allow() {
    let cases = [
        ("return 'redis.call(\"set\")' -- redis.call('set')", Ok(Reach::AnyShard)),
        ("--[==[ ]] redis.call('set') ]==] return redis.call('TIME')", Ok(Reach::AnyShard)),
        ("redis.log(redis.LOG_NOTICE, \"a \\\" redis\") return redis.status_reply('OK')", Ok(Reach::AnyShard)),
        ("return redis . pcall ( \"dbsize\" )", on_every_shard(Merge::Total, false)),
        ("return server.call('unlink', unpack(ARGV))", on_every_shard(Merge::Total, true)),
        ("redis.call('del', ARGV[1]) return 1", on_every_shard(Merge::Identical, true)),
        ("if redis.call('del', ARGV[1]) == 0 then return end return 'gone'", on_every_shard(Merge::Identical, true)),
        (
            "local all = redis.call('keys', '*') if #all == 0 then return 0 end return #all",
            on_every_shard(Merge::Total, false),
        ),
        ("return #redis.call('keys', '*') == 0", on_every_shard(Merge::Identical, false)),
        ("local n = redis.call('dbsize') return n > 0 and 1 or 0", on_every_shard(Merge::Identical, false)),
        ("return {redis.call('dbsize'), 'ok'}", on_every_shard(Merge::Identical, false)),
        ("while true do redis.call('scan', 0) redis.call('ttl', 'k') end", on_every_shard(Merge::Identical, false)),
    ];
    for (source, reach) in cases {
        assert_eq!(analyze(source), reach, "{source}");
    }
}

#[test]
fn a_script_that_could_do_part_of_its_job_is_refused() {
    let cases = [
        ("redis.call('set', 'count', #redis.call('keys', '*'))", "it calls SET"),
        ("return redis.call('ttl', ARGV[1])", "it calls TTL"),
        ("return redis.call('flushdb')", "it calls FLUSHDB"),
        ("return redis.call('scan', ARGV[1])", "the cursor"),
        ("if #redis.call('keys', 'a') == 0 then redis.call('del', redis.call('keys', 'b')[1]) end", "lists keys twice"),
        ("local call = redis.call return call('get', 'k')", "not plain"),
        ("return redis['call']('get', 'k')", "not plain"),
        ("return _G['redis'].call('get', 'k')", "not plain"),
        ("return redis.call('del' .. 'ex', 'k')", "not plain"),
        ("return redis.call(unpack(ARGV))", "not plain"),
        ("return redis.call('é", "not plain"),
    ];
    for (source, cause) in cases {
        assert!(analyze(source).is_err_and(|why| why.contains(cause)), "{source}: {:?}", analyze(source));
    }
}

#[test]
fn no_prefix_of_a_script_makes_the_analysis_panic() {
    let source = "--[[é]] local s = [=[ü]=] .. 'é\\'' --é\nreturn redis.call(\"é\", redis.LOG_é)";
    let refused = source.char_indices().filter(|&(end, _)| analyze(&source[..end]).is_err()).count();
    assert!((1..source.len()).contains(&refused));
}

#[test]
fn info_adds_up_counts_and_keeps_the_first_of_the_rest() {
    let first = "# Server\r\nredis_version:7.0.1\r\nredis_mode:cluster\r\n\r\n# Memory\r\nused_memory:1000\r\n\
                 used_memory_human:1000B\r\nmaxmemory:0\r\n\r\n# Keyspace\r\ndb1:keys=2,expires=1,avg_ttl=5\r\n";
    let second = "# Server\r\nredis_version:8.0.0\r\nredis_mode:cluster\r\n\r\n# Memory\r\nused_memory:536\r\n\
                  used_memory_human:536B\r\nmaxmemory:9\r\n\r\n# Keyspace\r\ndb0:keys=4,expires=0,avg_ttl=0\r\n\
                  db1:keys=3,expires=2,avg_ttl=7\r\n";
    let merged = "# Server\r\nredis_version:7.0.1\r\nredis_mode:standalone\r\n\r\n# Memory\r\nused_memory:1536\r\n\
                  used_memory_human:1.50K\r\nmaxmemory:0\r\n\r\n# Keyspace\r\ndb0:keys=4,expires=0,avg_ttl=0\r\n\
                  db1:keys=5,expires=3,avg_ttl=5\r\n";
    assert_eq!(info::merge([first.as_bytes(), second.as_bytes()].into_iter()), merged);
}
