--TEST--
On an alias, Redis behaves as on one server, or throws and says why
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';

needs('pcntl');
?>
--FILE--
<?php

use Support\Aliases;
use Support\Cluster;
use Support\Example;
use Support\Sentinels;
use Support\Server;

require __DIR__ . '/../support/bootstrap.php';

Aliases::enter('
    redis_shard.alias.cache = "%1, %2, %3"
    redis_shard.alias.big = "seed[]=%4&seed[]=%5"
    redis_shard.alias.main = "sentinel[]=%9&service=main"
    redis_shard.alias.loose = "%1, %2, %3"
    redis_shard.alias.loose.cross_shard_multi = pipeline
');
$shards = servers(3);
$cluster = new Cluster(false);
$group = new Sentinels(1);
$single = new Server();
$serversOf = ['cache' => $shards, 'big' => $cluster->primaries, 'main' => [$group->primary]];
$keys = array_map(fn (int $number) => "key$number", range(1, 60));
$sizes = fn (array $servers) => array_map(fn (Server $server) => $server->call('DBSIZE'), $servers);

$filled = function (string $host, int $port = 6379) use ($keys): Redis {
    $redis = Aliases::connect($host, $port);
    $redis->flushAll();
    $redis->mset(array_combine($keys, $keys));
    return $redis;
};
/** A scenario whose work gives the same on each alias as on one real server. */
$asOnOneServer = fn (callable $work) => function () use ($work, $filled, $single, $serversOf): void {
    $expected = $work($filled('127.0.0.1', $single->port));
    foreach (array_keys($serversOf) as $alias) {
        same($expected, $work($filled($alias)), "$alias:");
    }
};
$sorted = function (array $items): array {
    sort($items);
    return $items;
};
const SWEEP = "local cursor, count = 0, 0
    repeat
        local page = redis.call('SCAN', cursor, 'MATCH', 'key1*')
        cursor = tonumber(page[1])
        for _, key in pairs(page[2]) do count = count + redis.call('del', key) end
    until cursor == 0
    return count";

scenarios([
    'the keys are spread, and are where RedisShard has them' => function () use ($filled, $serversOf, $sizes, $keys) {
        foreach ($serversOf as $alias => $servers) {
            $filled($alias);
            same([60, false], [array_sum($sizes($servers)), in_array(0, $sizes($servers), true)]);
            same($keys, RedisShard::alias($alias)->mget($keys));
        }
        same($keys, (new RedisShard(addresses($serversOf['cache']), ['distribution' => 'ketama']))->mget($keys));
    },
    'each way to name it' => function () use ($filled) {
        $filled('cache');
        $persistent = new Redis();
        $persistent->pconnect('tcp://cache', 1);
        $constructed = new Redis(['host' => 'Cache', 'port' => 7000]);
        foreach ([$persistent, $constructed, Aliases::connect('CACHE', 0)] as $redis) {
            same(['key7', true, 0], [$redis->get('key7'), $redis->isConnected(), $redis->getDBNum()]);
        }
        same(['Cache', 7000, null], [$constructed->getHost(), $constructed->getPort(), $constructed->getAuth()]);
        same([true, false, 'key7'], [$persistent->close(), $persistent->isConnected(), $persistent->get('key7')]);
    },
    'every command with keys of one tag' => $asOnOneServer(function (Redis $redis) use ($single) {
        $results = [];
        foreach (require __DIR__ . '/../support/examples.php' as $example) {
            $isComparable = !$example->expected && !$example->isForNode && !$example->isDirectOnly;
            if (!$example->fixtures() || !$isComparable || !$single->isAtLeast($example->since)) {
                continue;
            }
            $names = array_combine($example->fixtures(), preg_replace('/^/', '{t}', $example->fixtures()));
            $redis->del(array_values($names));
            foreach ($names as $name => $key) {
                Example::seed($redis, $name, $key);
            }
            if (method_exists($redis, $example->method) && $example->method !== 'move') {
                $call = fn () => @$redis->{$example->method}(...Example::resolve($example->arguments, $names));
                $results[] = "$example->method " . serialize($call());
            }
        }
        return preg_grep('/^(sort|copy)/', $results, PREG_GREP_INVERT);
    }),
    'several keys' => $asOnOneServer(fn (Redis $redis) => [
        $redis->mget([...$keys, 'none']), $redis->exists($keys), $redis->rename('key1', 'key2'), $redis->get('key2'),
        $redis->rawCommand('MGET', 'key3', 'none', 'key4', 'key5'), $redis->rawCommand('DEL', 'key3', 'key4', 'key5'),
        $redis->unlink($keys),
    ]),
    'keys, scan, dbSize and the flushes' => $asOnOneServer(function (Redis $redis) use ($sorted) {
        $scanned = [];
        for ($cursor = null; ($page = $redis->scan($cursor, 'key2*', 5)) !== false;) {
            $scanned = [...$scanned, ...$page];
        }
        return [
            $sorted($scanned), $sorted($redis->keys('key1*')), $redis->dbSize(), $redis->rawCommand('dbsize'),
            str_starts_with($redis->randomKey(), 'key'), $redis->flushDB(), $redis->dbSize(), $redis->set('a', 1),
            $redis->rawCommand('FLUSHALL'), $redis->keys('*'),
        ];
    }),
    'info' => $asOnOneServer(function (Redis $redis) {
        $info = $redis->info();
        holds($info['used_memory'] > 500_000 && preg_match('/^[\d.]+[KM]$/', $info['used_memory_human']), shown($info));
        contains("# Keyspace\r\ndb0:keys=60,", $redis->rawCommand('INFO', 'keyspace'));
        return [$info['redis_version'], $info['redis_mode'] ?? null, $info['cluster_enabled'], $info['db0']];
    }),
    'commands about the server' => $asOnOneServer(fn (Redis $redis) => [
        $redis->ping(), $redis->ping('hi'), $redis->echo('hi'), count($redis->time()), $redis->role()[0],
        $redis->config('SET', 'maxmemory-samples', '7'), $redis->config('GET', 'maxmemory-samples'),
        $redis->client('setname', 'shop'), $redis->client('getname'), $redis->acl('whoami'), $redis->serverVersion(),
    ]),
    'a setting reaches every shard' => function () use ($shards) {
        Aliases::connect('cache')->config('SET', 'maxmemory-samples', '9');
        same(['9', '9', '9'], array_map(fn ($shard) => $shard->call('CONFIG', 'GET', 'maxmemory-samples')[1], $shards));
    },
    'pipelines and transactions' => $asOnOneServer(function (Redis $redis) use ($keys) {
        $redis->pipeline()->ping()->mget($keys)->dbSize()->multi()->incr('{t}a')->incr('{t}b')->exec();
        $results = $redis->eval(SWEEP)->info('keyspace')->flushDB()->get('key2')->exec();
        return [$results, $redis->watch('{t}a'), $redis->multi()->incr('{t}a')->ping()->exec()];
    }),
    'scripts with no keys' => $asOnOneServer(function (Redis $redis) use ($sorted) {
        $hash = $redis->script('load', 'return redis.call("DEL", unpack(ARGV))');
        return [
            $redis->eval('return {1, ARGV[1]}', ['a']), $redis->eval('return redis.call("dbsize")'),
            $sorted($redis->eval('return redis.call("keys", ARGV[1])', ['key2*'])), $redis->eval(SWEEP),
            $redis->eval(str_replace('return count', 'return 1', SWEEP)), $redis->script('exists', $hash, sha1('no')),
            $redis->evalSha(sha1('no')), strtok($redis->getLastError(), '.'),
            $redis->rawCommand('EVAL', SWEEP, 0), $redis->dbSize(),
        ];
    }),
    'a script that deletes keys which only some shards have' => $asOnOneServer(fn (Redis $redis) => [
        $redis->eval('return redis.call("del", unpack(redis.call("keys", ARGV[1])))', ['key7']),
        $redis->eval('return redis.call("del", unpack(redis.call("keys", ARGV[1])))', ['key7']), $redis->dbSize(),
    ]),
    'a script that takes its pattern as a key' => function () use ($filled) {
        $script = 'local found = redis.call("keys", KEYS[1]) return #found';
        same(60, $filled('cache')->eval($script, ['key*'], 1));
        throws(RedisException::class, 'pattern in ARGV', fn () => $filled('big')->eval($script, ['key*'], 1));
        same(0, $filled('big')->eval($script, ['{tag}*'], 1));
    },
    'the state of saves is that of the last shard' => function () use ($shards) {
        $redis = Aliases::connect('cache');
        $oldest = min(array_map(fn (Server $shard) => $shard->call('LASTSAVE'), array_slice($shards, 1)));
        until('a shard has a later save', fn () => $shards[0]->call('SAVE') && $shards[0]->call('LASTSAVE') > $oldest);
        same([$oldest, $oldest], [$redis->lastSave(), $redis->info()['rdb_last_save_time']]);
    },
    'a loaded script deletes on every shard' => function () use ($filled) {
        $redis = $filled('cache');
        $hash = $redis->script('load', 'local found = redis.call("keys", ARGV[1])
            if #found > 0 then return redis.call("del", unpack(found)) end');
        same([1, 59, false], array_map(fn ($pattern) => $redis->evalSha($hash, [$pattern]), ['key7', '*', '*']));
    },
    'what cannot be as on one server throws, and changes nothing' => function () use ($filled, $keys) {
        foreach (['cache', 'big'] as $alias) {
            $refusals = [
                'do not share a shard' => fn (Redis $redis) => $redis->multi()->del($keys)->exec(),
                'SUNIONSTORE: the keys' => fn (Redis $redis) => $redis->sUnionStore(...$keys),
                'FLUSHDB has no key' => fn (Redis $redis) => $redis->multi()->flushDB()->exec(),
                'EVAL has no key' => fn (Redis $redis) => $redis->multi()->eval(SWEEP)->exec(),
                'MSET: the keys' => fn (Redis $redis) => $redis->rawCommand('MSET', ...array_slice($keys, 1)),
                'if it calls SET' => fn (Redis $redis) => $redis->eval('redis.call("set", ARGV[1], 1)', ['key1']),
                'not plain in its source' => fn (Redis $redis) => $redis->eval('redis.call(ARGV[1])', ['flushdb']),
                "a function's source" => fn (Redis $redis) => $redis->fcall('anything'),
                'SLOWLOG is about one server' => fn (Redis $redis) => $redis->slowlog('get'),
                'SCAN is about one server' => fn (Redis $redis) => $redis->rawCommand('SCAN', 0),
                'NOSCRIPT' => fn (Redis $redis) => $redis->pipeline()->evalSha(sha1('unknown')),
                'on an alias with several shards' => fn (Redis $redis) => $redis->pipeline()->select(0),
                'their replies differ' => fn (Redis $redis) => $redis->eval('return redis.call("keys", "*")[1]'),
            ];
            foreach ($refusals as $message => $call) {
                throws(RedisException::class, $message, fn () => $call($filled($alias)));
                same($keys, Aliases::connect($alias)->mget($keys));
            }
        }
    },
    'cross_shard_multi = pipeline' => function () use ($filled, $keys, $shards) {
        $redis = $filled('loose');
        $transactions = fn () => array_sum(array_map(fn ($shard) => $shard->commandCounts()['exec'] ?? 0, $shards));
        $before = $transactions();
        same([$keys, 60, true], $redis->multi()->mget($keys)->del($keys)->set('a', 1)->exec());
        same($before, $transactions());
        $redis->pipeline()->incr('a')->multi()->incr('{t}1')->incr('{t}2')->exec();
        $redis->multi()->incr('b')->incr('c')->exec();
        same([2, [1, 1], [1, 1], '2'], $redis->get('a')->exec());
        holds($transactions() > $before, 'keys of one tag are still a transaction');
        $redis->watch('a');
        throws(RedisException::class, 'do not share a shard', fn () => $redis->multi()->del($keys)->exec());
    },
    'select' => function () use ($filled, $shards, $keys, $group) {
        foreach (['cache' => $shards, 'main' => [$group->primary]] as $alias => $servers) {
            $redis = $filled($alias);
            same([true, 3, 0], [$redis->select(3), $redis->getDBNum(), $redis->dbSize()]);
            $redis->mset(array_fill_keys($keys, 'three'));
            same(60, array_sum(array_map(fn ($server) => $server->callIn(3, 'DBSIZE'), $servers)));
            same([false, 'three'], [$redis->select(99), $redis->get('key9')]);
            same('three', (new Redis(['host' => $alias, 'database' => 3]))->get('key9'));
            same([true, 'key9'], [$redis->reset(), $redis->get('key9')]);
        }
        same(true, Aliases::connect('big')->select(0));
        throws(RedisException::class, 'only db 0', fn () => Aliases::connect('big')->select(1));
    },
    'publish and subscribe' => function () {
        $listener = Support\Process::php('$redis = new Redis(["host" => "cache"]);
            $redis->subscribe(["a", "b", "c"], function ($redis, $channel) {
                echo $channel;
                $redis->unsubscribe([$channel]);
            });');
        foreach (['a', 'b', 'c'] as $channel) {
            until('it listens', fn () => Aliases::connect('cache')->publish($channel, 'hi'));
            $listener->awaitOutput($channel);
        }
        same('abc', $listener->finish());
    },
    'auth, before which the servers answer nothing' => function () use ($filled, $serversOf, $group) {
        $group->sentinels[0]->call('SENTINEL', 'SET', 'main', 'auth-pass', 'secret');
        foreach ($serversOf as $alias => $servers) {
            $filled($alias);
            foreach ($servers as $server) {
                $server->call('ACL', 'SETUSER', 'reader', 'on', '>word', '~*', '+@all', '-@write');
                $server->call('CONFIG', 'SET', 'requirepass', 'secret');
            }
            $code = '$redis = new Redis();
                $redis->connect($alias);
                foreach ([null, "wrong", "secret", ["reader", "word"]] as $login) {
                    try {
                        echo json_encode([$redis->auth($login), $redis->dbSize(), $redis->getAuth()]);
                        echo $redis->set("key1", "key1");
                    } catch (RedisException $error) {
                        preg_match("/NOAUTH|WRONGPASS|NOPERM/", $error->getMessage(), $code);
                        echo $code[0] ?? $error->getMessage();
                    }
                    echo " ";
                }';
            $expected = 'NOAUTH WRONGPASS [true,60,"secret"]1 [true,60,["reader","word"]]NOPERM ';
            same($expected, Support\Process::php($code, compact('alias'))->finish(), "$alias:");
            array_map(fn ($server) => $server->call('CONFIG', 'SET', 'requirepass', ''), $servers);
        }
        $group->sentinels[0]->call('SENTINEL', 'SET', 'main', 'auth-pass', '');
    },
    'a Sentinel failover is followed' => function () use ($filled, $group) {
        $redis = $filled('main');
        $group->replicate();
        $group->failOver();
        same([true, 'new'], [$redis->set('key1', 'new'), $group->replica->call('GET', 'key1')]);
    },
]);
?>
--EXPECT--
passed
