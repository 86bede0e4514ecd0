--TEST--
RedisCluster does what phpredis's does
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';
needs('redis');
?>
--FILE--
<?php

use Support\Cluster;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

$startServers = function (): array {
    $servers = (new Cluster(false))->primaries;
    return [$servers, [addresses($servers)]];
};

StandIn::compare($startServers, [
    'every command that goes by its keys' => function ($see, $seeds) {
        // phpredis's own class gets these wrong: the first always, the second after an error in a transaction.
        $always = '/^(hRandField|zInter|zUnion|geoHash|geoPos|geoRadiusByMember.*)$/';
        $afterError = '/mPop$|^x(Range|RevRange|Read|ReadGroup|Claim|AutoClaim|Info)$/';
        $isByKey = fn ($example, $mode, $state) => $example->fixtures() && !$example->isForNode
            && method_exists('RedisCluster', $example->method) && $example->method !== 'rawCommand'
            && !preg_match($always, $example->method)
            && !($mode && $state !== 'full' && preg_match($afterError, $example->method));
        $inspector = RedisShard::cluster($seeds, ['errors' => 'silent']);
        StandIn::seeExamples($see, new RedisCluster(null, $seeds, 2, 2), $inspector, $isByKey);
    },
    'keys of several slots' => function ($see, $seeds) {
        $cluster = new RedisCluster(null, $seeds);
        $keys = ['a', 'b', '{a}2', 'c', 'd'];
        $see(fn () => [$cluster->mset(array_combine($keys, $keys)), $cluster->mget([...$keys, 'none'])]);
        $see(fn () => [
            $cluster->msetnx(['a' => 1, 'x' => 2]), $cluster->del('a', 'x', 'none'), $cluster->unlink(['b']),
        ]);
        $see(fn () => $cluster->multi()->set('a', 1)->incr('b')->mget(['a', '{a}2'])->get('b')->exec());
        $see(fn () => $cluster->keys('c'));
        $see(fn () => @$cluster->rename('b', 'c'));
    },
    'transactions' => function ($see, $seeds) {
        $cluster = new RedisCluster(null, $seeds);
        $other = new RedisCluster(null, $seeds);
        $see(fn () => [$cluster->watch('a'), $other->set('a', 1), $cluster->multi()->set('a', 2)->exec()]);
        $see(fn () => [
            $cluster->watch('a'), $cluster->unwatch(), $other->del('a'), $cluster->multi()->incr('a')->exec(),
        ]);
        $see(fn () => [$cluster->multi()->set('a', 5)->getMode(), $cluster->discard(), $cluster->get('a')]);
        $see(fn () => $cluster->exec());
    },
    'commands for one node' => function ($see, $seeds) {
        $cluster = new RedisCluster(null, $seeds);
        $nodes = $cluster->_masters();
        sort($nodes);
        $see(fn () => [$nodes, $cluster->mset(['a' => 1, 'b' => 2, 'c' => 3, 'd' => 4])]);
        foreach ([...$nodes, 'a', ['127.0.0.1', 1], ['bad']] as $node) {
            $see(fn () => [$cluster->ping($node), $cluster->dbsize($node), $cluster->echo($node, 'x')]);
        }
        foreach ($nodes as $node) {
            $see(fn () => [$cluster->scan($cursor, $node, 'a'), $cursor, $cluster->info($node, 'server')['tcp_port']]);
            $see(fn () => [$cluster->config($node, 'GET', 'port'), $cluster->cluster($node, 'KEYSLOT', 'a')]);
            $see(fn () => [$cluster->script($node, 'load', 'return 1'), $cluster->rawcommand($node, 'ECHO', 1)]);
            $see(fn () => [$cluster->client($node, 'getname'), $cluster->role($node)[0], $cluster->flushdb($node)]);
        }
        $see(fn () => [
            $cluster->eval('return 1'), $cluster->publish('news', 'x'), $cluster->rawcommand('a', 'GET', 'a'),
        ]);
    },
    'options, and making one' => function ($see, $seeds) {
        $cluster = new RedisCluster(null, $seeds, 1.5, 2.5, true);
        foreach ([Redis::OPT_PREFIX, Redis::OPT_SERIALIZER, RedisCluster::OPT_SLAVE_FAILOVER] as $option) {
            $see(fn () => [
                $cluster->getOption($option), $cluster->setOption($option, 1), $cluster->getOption($option),
            ]);
        }
        $see(fn () => [$cluster->set('a', [1]), $cluster->get('a'), $cluster->keys('*'), $cluster->_prefix('a')]);
        $see(fn () => [$cluster->lLen('a'), $cluster->getLastError(), $cluster->close(), $cluster->get('a')]);
        ini_set('redis.clusters.seeds', http_build_query(['main' => $seeds]));
        $see(fn () => count((new RedisCluster('main'))->_masters()));
        $see(fn () => new RedisCluster('other'));
        $see(fn () => new RedisCluster(null, []));
        $see(fn () => new RedisCluster(null, $seeds, 1e10));
    },
], [
    'what phpredis gets wrong' => function ($seeds) {
        $cluster = new RedisCluster(null, $seeds);
        $cluster->zAdd('{z}1', 1, 'a', 2, 'b');
        $cluster->zAdd('{z}2', 1, 'b');
        $cluster->hSet('h', 'f', 'v');
        same([['b'], ['a', 'b']], [$cluster->zinter(['{z}1', '{z}2']), $cluster->zunion(['{z}1', '{z}2'])]);
        same(['f' => 'v'], $cluster->hrandfield('h', ['count' => 1, 'withvalues' => true]));
        same([false, false], $cluster->multi()->lmpop(['h'], 'LEFT')->xrange('h', '-', '+')->exec());
        same([1, ['s00twy01mt0']], [$cluster->geoadd('g', 1, 1, 'm'), $cluster->geohash('g', 'm')]);
        $cluster->multi()->mset(['a' => 1, 'b' => 2])->incr('b')->mget(['a', 'b', 'c'])->del('a', 'b')->get('a');
        same([true, 3, ['1', '3', false], 2, false], $cluster->exec());
    },
    'a watch that could guard nothing is refused' => function ($seeds) {
        $cluster = new RedisCluster(null, $seeds);
        $cluster->watch('a');
        throws(RedisClusterException::class, 'cannot guard', fn () => $cluster->multi()->set('b', 1)->exec());
        same(false, $cluster->get('b'));
    },
]);
?>
--EXPECT--
passed
