--TEST--
A Cluster's seed address comes to lead to another Cluster
--FILE--
<?php

use Support\Cluster;
use Support\Fpm;
use Support\Proxy;
use Support\Server;

require __DIR__ . '/../support/bootstrap.php';

$old = new Cluster(false);
$new = new Cluster(false);
$valueIn = fn (Cluster $cluster) => $cluster->primaries[0]->call('GET', '{b}k');

scenarios([
    'all workers follow within five seconds, though the old nodes live on' => function () use ($old, $new, $valueIn) {
        $seed = new Proxy($old->primaries[0]);
        $fpm = new Fpm(3, ['redis_shard.shared_connections' => 2], pool: "pm = static\npm.max_requests = 20");
        $page = $fpm->page('$now = microtime(true); RedisShard::cluster($seeds)->set("{b}k", $now);', [
            'seeds' => $seed->addresses,
        ]);
        same(['' => 30], array_count_values([...$fpm->getMany($page, 30, 3)]));
        $seed->set(divertTo: $new->primaries[0]->address);
        $movedAt = microtime(true);
        until('a write arrives', fn () => $fpm->get($page) === '' && $valueIn($new));
        $firstArrival = (float) $valueIn($new);
        same(['' => 30], array_count_values([...$fpm->getMany($page, 30, 3)]));
        between(0, min($firstArrival, $movedAt + 5), (float) $valueIn($old), 'the last write to the old Cluster:');
    },
    'a stranger at one of the seeds is not followed' => function () use ($old, $new, $valueIn) {
        $seeds = new Proxy($old->primaries[1]);
        $redis = RedisShard::cluster([...$seeds->addresses, $old->primaries[0]->address]);
        $redis->set('{b}k', 'before');
        $seeds->set(divertTo: $new->primaries[0]->address);
        $stranger = $new->primaries[0];
        $stranger->call('CONFIG', 'RESETSTAT');
        $wasAsked = fn () => preg_grep('/^cluster/', array_keys($stranger->commandCounts()));
        until('the seeds are asked', fn () => $redis->set('{b}k', 'after') && $wasAsked());
        $old->primaries[0]->call('CLIENT', 'KILL', 'LADDR', $old->primaries[0]->address);
        same('after', $redis->get('{b}k'));
        $redis->set('{b}k', 'last');
        same('last', $valueIn($old));
    },
    'silent old nodes cost one call' => function () use ($old, $new, $valueIn) {
        $seed = new Proxy($old->primaries[0]);
        $byName = [strtr($seed->addresses[0], ['127.0.0.1' => 'localhost'])];
        $redis = RedisShard::cluster($byName, ['read_timeout' => slowdown()]);
        $redis->set('{b}k', 'old');
        array_map(fn (Server $node) => $node->freeze(), $old->primaries);
        $seed->set(divertTo: $new->primaries[0]->address);
        outcomeOf(fn () => $redis->get('{b}k'));
        same([true, 'new'], [$redis->set('{b}k', 'new'), $valueIn($new)]);
    },
]);
?>
--EXPECT--
passed
