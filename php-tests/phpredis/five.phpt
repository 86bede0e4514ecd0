--TEST--
Code for phpredis 5 gives what it gives on the real 5.3.7
--SKIPIF--
<?php

if (getenv('TEST_OTHER_PHP') || !getenv('TEST_PHPREDIS_5')) {
    exit("skip phpredis 5 comes with Debian 12's PHP only");
}
?>
--FILE--
<?php

use Support\Cluster;
use Support\Example;
use Support\Sentinels;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

$startServers = function (): array {
    $servers = servers(3);
    $GLOBALS['group'] = $group = new Sentinels(1);
    $GLOBALS['cluster'] = $cluster = new Cluster(false);
    $arguments = [array_column($servers, 'port'), $group->sentinels[0]->port, addresses($cluster->primaries)];
    return [[...$servers, ...$cluster->primaries], $arguments];
};
$seeded = function (int $port): Redis {
    $redis = new Redis();
    $redis->connect('127.0.0.1', $port);
    $redis->flushDB();
    foreach (['str', 'list', 'set', 'zset', 'zset2', 'hash'] as $name) {
        $redis->rawCommand(Example::FIXTURES[$name][0], $name, ...array_slice(Example::FIXTURES[$name], 1));
    }
    return $redis;
};
$oldNames = [
    'evaluate' => ['return KEYS[1]', ['str'], 1], 'evaluateSha' => [sha1('return KEYS[1]'), ['str'], 1],
    'getKeys' => ['st*'], 'getMultiple' => [['str', 'none']], 'lGet' => ['list', 1], 'lGetRange' => ['list', 0, -1],
    'lRemove' => ['list', 'a', 1], 'lSize' => ['list'], 'listTrim' => ['list', 0, 0], 'renameKey' => ['str', 'new'],
    'sContains' => ['set', 2], 'sGetMembers' => ['set'], 'sRemove' => ['set', 1, 2], 'sSize' => ['set'],
    'sendEcho' => ['hi'], 'setTimeout' => ['str', 100], 'substr' => ['str', 1, 2], 'zDelete' => ['zset', 'a'],
    'zDeleteRangeByRank' => ['zset', 0, 1], 'zDeleteRangeByScore' => ['zset', 1, 2], 'zRemove' => ['zset', 'a', 'b'],
    'zRemoveRangeByScore' => ['zset', '(1', 3], 'zReverseRange' => ['zset', 0, -1, true], 'zSize' => ['zset'],
];

StandIn::compare($startServers, [
    'the old names, directly and in a pipeline' => function ($see, $ports) use ($seeded, $oldNames) {
        foreach ($oldNames as $name => $arguments) {
            $redis = $seeded($ports[0]);
            $see(fn () => $redis->$name(...$arguments), $name);
            $see(fn () => [$redis->dbSize(), $redis->lRange('list', 0, -1), $redis->zRange('zset', 0, -1)]);
            $see(fn () => $seeded($ports[0])->pipeline()->$name(...$arguments)->exec(), "$name in a pipeline");
        }
    },
    'each way to call them' => function ($see, $ports) use ($seeded) {
        $redis = $seeded($ports[0]);
        $child = new class extends Redis {
            public function lSize($key, $extra = 100)
            {
                return parent::lSize($key) + $extra;
            }
        };
        $child->connect('127.0.0.1', $ports[0]);
        $see(fn () => [$redis->LSIZE('list'), call_user_func([$redis, 'sSize'], 'set'), $redis->zSize(...)('zset')]);
        $see(fn () => [method_exists($redis, 'lSize'), is_callable([$redis, 'lSize']), is_callable([$redis, 'no'])]);
        $see(fn () => [$child->lSize('list'), $child->sSize('set')]);
        $see(fn () => $redis->noSuchMethod());
        $see(fn () => $redis->lSize());
    },
    'arguments that 6 refuses' => function ($see, $ports) use ($seeded) {
        $redis = $seeded($ports[0]);
        // Only the real one says that these two are deprecated.
        $sets = ['zset', 'zset2'];
        $counts = [@$redis->zInter('both', $sets, [2, 1], 'MAX'), @$redis->zUnion('any', $sets)];
        $see(fn () => [$counts, $redis->zRange('both', 0, -1, true), $redis->zRange('any', 0, -1, true)]);
        foreach (['geoAdd', 'geoHash', 'geoPos', 'hDel', 'lPush', 'rPush', 'sAdd', 'sRem', 'zAdd', 'zRem'] as $name) {
            $see(fn () => $redis->$name('key', ...[]), $name);
        }
        $see(fn () => [$redis->pfCount(7), $redis->zUnionStore('all', ['zset', 'zset2'], null, '')]);
    },
    'constants' => function ($see) {
        $names = fn (string $class) => array_keys((new ReflectionClass($class))->getConstants());
        $own = ['REDIS_VECTORSET', 'OPT_PACK_IGNORE_NUMBERS', 'SERIALIZER_MSGPACK', 'LEFT', 'RIGHT'];
        foreach (['Redis' => $own, 'RedisCluster' => [...$own, 'PIPELINE']] as $class => $later) {
            // The value of COMPRESSION_ZSTD_MIN follows the zstd library.
            $shared = array_diff($names($class), [...$later, 'COMPRESSION_ZSTD_MIN']);
            sort($shared);
            $see(fn () => array_map(fn ($name) => "$name=" . constant("$class::$name"), $shared), $class);
        }
    },
    'RedisArray' => function ($see, $ports) {
        $array = new RedisArray(array_map(fn ($port) => "127.0.0.1:$port", $ports));
        $keys = ['a', 'b', 'c', 'd', 'e'];
        $see(fn () => [$array->mset(array_combine($keys, $keys)), $array->getMultiple($keys)]);
        $see(fn () => [$array->delete($keys), $array->getMultiple($keys), $array->rPush('list', 'a')]);
        $see(fn () => $array->lSize('list'));
    },
    'RedisCluster' => function ($see, $ports, $sentinel, $seeds) {
        $cluster = new RedisCluster(null, $seeds);
        $see(fn () => $cluster->setOption(RedisCluster::OPT_SERIALIZER, RedisCluster::SERIALIZER_PHP));
        $see(fn () => [$cluster->set('a', [1]), $cluster->get('a'), $cluster->sAdd('set', ...[])]);
    },
    'the string "0" starts a scan' => function ($see, $ports, $sentinel, $seeds) use ($seeded) {
        $redis = $seeded($ports[0]);
        $cluster = new RedisCluster(null, $seeds);
        $cluster->sAdd('set', 1, 2);
        $array = new RedisArray(["127.0.0.1:$ports[0]"]);
        foreach ([$redis, $cluster, $array] as $client) {
            $cursor = '0';
            $see(fn () => [$client->sScan('set', $cursor), $cursor, $client->sScan('set', $cursor)]);
        }
        $cursor = '0';
        $see(fn () => [$redis->scan($cursor, 'str'), $cursor]);
        $see(fn () => [$redis->zScan('zset', $cursor), $cursor]);
        $see(fn () => [$cluster->scan($cursor, 'set', 'set'), $cursor]);
    },
    "RedisSentinel's constructor" => function ($see, $ports, $port) {
        $see(fn () => (new RedisSentinel('127.0.0.1', $port))->ping());
        $see(fn () => count((new RedisSentinel('127.0.0.1', "$port", 1.5, null, 100, 2))->masters()));
        $see(fn () => (new RedisSentinel('127.0.0.1', $port, 1, false, 0, 0))->getMasterAddrByName('main'));
        foreach ([[70000], [$port, -1], [$port, 1, null, -1], [$port, 1, null, 0, -1]] as $arguments) {
            $see(fn () => new RedisSentinel('127.0.0.1', ...$arguments));
        }
    },
], [
    'zRange() casts its positions' => function ($ports) use ($seeded) {
        $redis = $seeded($ports[0]);
        same([['a', 'b'], ['a']], [$redis->zRange('zset', 0, 1.5), @$redis->zRange('zset', null, 0)]);
    },
    "a Sentinel's password is sent, and is not in a trace" => function () {
        $locked = servers(1, '--requirepass', 'secret')[0];
        same(true, (new RedisSentinel('127.0.0.1', $locked->port, 1, null, 0, 1, 'secret'))->ping());
        ini_set('zend.exception_ignore_args', '0');
        $bad = fn () => new RedisSentinel('127.0.0.1', -1, 1, null, 0, 1, 'secret');
        $frame = throws(RedisException::class, 'Invalid port', $bad)->getTrace()[0];
        same('***', $frame['args'][6]);
    },
], ['-n', '-dextension=igbinary', '-dextension=' . getenv('TEST_PHPREDIS_5')]);
?>
--EXPECT--
passed
