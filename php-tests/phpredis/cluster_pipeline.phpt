--TEST--
RedisCluster has pipelines, which go to all nodes at once
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';

needs('pcntl');
?>
--FILE--
<?php

use Support\Cluster;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

StandIn::enter();
$cluster = new Cluster(false);
$redis = new RedisCluster(null, addresses($cluster->primaries), 1, 2);
// b, c and a are on the first, the second and the third primary.
$keys = ['a', 'b', 'c'];

scenarios([
    'the results are those of the direct calls, in their order' => function () use ($redis, $keys) {
        $calls = [
            ['del', [...$keys, 'x', 'y', 'h']], ['mset', ['a' => 1, 'b' => 2, 'c' => 3]],
            ['incr', 'a'], ['get', 'none'],
            ['mget', [...$keys, 'none']], ['msetnx', ['x' => 1, 'a' => 1, 'y' => 1]], ['hSet', 'h', 'f', 'v'],
            ['lPush', 'a', 'wrong type'], ['hGetAll', 'h'], ['keys', 'h*'], ['ping', 'b'], ['exists', 'x'],
            ['rawCommand', 'c', 'GET', 'c'], ['config', 'a', 'GET', 'maxmemory'], ['eval', 'return KEYS[1]', ['c'], 1],
        ];
        $run = fn (array $call) => $redis->{$call[0]}(...array_slice($call, 1));
        $redis->mset(array_fill_keys([...$keys, 'x', 'y', 'h'], 1));
        $expected = array_map($run, $calls);
        foreach ([fn () => $redis->pipeline(), fn () => $redis->multi(Redis::PIPELINE)] as $begin) {
            same([$redis, RedisCluster::PIPELINE], [$begin(), $redis->getMode()]);
            same(array_fill(0, count($calls), $redis), array_map($run, $calls));
            same([$expected, Redis::ATOMIC], [$redis->exec(), $redis->getMode()]);
        }
    },
    'a node gets its commands while another is frozen' => function () use ($redis, $cluster) {
        $redis->mset(['a' => 0, 'b' => 0]);
        $redis->setOption(Redis::OPT_READ_TIMEOUT, 0.3);
        $cluster->primaries[0]->freeze();
        throws(RedisClusterException::class, 'timed out', fn () => $redis->pipeline()->get('b')->incr('a')->exec());
        $cluster->primaries[0]->thaw();
        $redis->setOption(Redis::OPT_READ_TIMEOUT, 10);
        same(['1', '0'], $redis->pipeline()->get('a')->get('b')->exec());
    },
    'it sends no MULTI, unless it has a transaction' => function () use ($redis, $cluster) {
        $cluster->primaries[2]->call('CONFIG', 'RESETSTAT');
        $redis->pipeline()->set('a', 1)->del('x', 'y')->exec();
        same(null, $cluster->primaries[2]->commandCounts()['multi'] ?? null);
        $redis->pipeline()->multi()->incr('a')->mget(['a', '{a}2'])->exec()->msetnx(['x' => 1, 'y' => 1])->get('a');
        same([[2, ['2', false]], [1, 1], '2'], $redis->exec());
        between(1, 2, $cluster->primaries[2]->commandCounts()['multi'], 'with the check of a new socket:');
        $overTwoSlots = fn () => $redis->pipeline()->multi()->incr('a')->incr('b')->exec()->exec();
        throws(RedisClusterException::class, 'do not share a shard', $overTwoSlots);
        $forOtherNode = fn () => $redis->pipeline()->multi()->get('a')->flushdb('b')->exec()->exec();
        throws(RedisClusterException::class, 'a command for one node', $forOtherNode);
        same('2', $redis->get('a'));
    },
    'multi(PIPELINE) after watch() is a transaction' => function () use ($redis, $cluster) {
        $redis->watch('a');
        $cluster->primaries[2]->call('SET', 'a', 'theirs');
        $redis->multi(Redis::PIPELINE)->set('a', 'mine')->exec();
        same('theirs', $redis->get('a'));
    },
    'discard() sends nothing, and a watch outlasts a pipeline' => function () use ($redis, $cluster) {
        $redis->set('a', 1);
        $redis->watch('a');
        same([true, []], [$redis->pipeline()->incr('a')->discard(), $redis->pipeline()->exec()]);
        throws(RedisClusterException::class, 'while keys are watched', fn () => $redis->pipeline()->multi());
        same(['1'], $redis->get('a')->exec());
        $cluster->primaries[2]->call('SET', 'a', 5);
        same([[false], '5'], [$redis->multi()->incr('a')->exec(), $redis->get('a')]);
    },
    'it follows a slot that has moved' => function () use ($redis, $cluster) {
        $redis->del('b');
        $slot = $cluster->primaries[0]->call('CLUSTER', 'KEYSLOT', 'b');
        $target = $cluster->primaries[2]->call('CLUSTER', 'MYID');
        foreach (array_reverse($cluster->primaries) as $primary) {
            same('OK', $primary->call('CLUSTER', 'SETSLOT', $slot, 'NODE', $target));
        }
        same([1, true, 2], $redis->pipeline()->incr('b')->set('c', 1)->incr('b')->exec());
        same('2', $cluster->primaries[2]->call('GET', 'b'));
    },
]);
?>
--EXPECT--
passed
