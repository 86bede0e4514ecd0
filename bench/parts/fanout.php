<?php

declare(strict_types=1);

use Bench\Floor;
use Support\Cluster;
use Support\Fpm;
use Support\Proxy;
use Support\StandIn;

$keys = array_map(fn (int $number): string => "key$number", range(1, 100));
$floor = static function (RedisShard $redis, callable $addressOf) use ($keys): Floor {
    $redis->mset(array_fill_keys($keys, str_repeat('v', 32)));
    $commands = [];
    foreach ($keys as $key) {
        $place = $redis->shardOf($key);
        $commands[$addressOf($place)][$place] ??= ['MGET'];
        $commands[$addressOf($place)][$place][] = $key;
    }
    return new Floor($commands);
};

comparisons();
$servers = servers(8);
$proxy = new Proxy(...$servers);
$proxy->set(delay: 0.001);
foreach ([['loopback', 0.5, 200, addresses($servers)], ['1 ms added', 0.17, 20, $proxy->addresses]] as $case) {
    [$link, $goal, $runs, $list] = $case;
    $peer = new RedisArray($list);
    $ours = new RedisShard($list, ['distribution' => 'redis-array']);
    $plain = $floor($ours, fn (int $shard): string => $list[$shard]);
    $calls = [fn (): array => $peer->mget($keys), fn (): array => $ours->mget($keys), $plain];
    race("`mget` of 100 keys on 8 shards, $link", 'RedisArray', $goal, wallClock(...), $runs, $calls);
}

$cluster = new Cluster(replicated: false);
$proxy = new Proxy(...$cluster->primaries);
foreach ($cluster->primaries as $index => $node) {
    $port = (int) explode(':', $proxy->addresses[$index])[1];
    $node->call('CONFIG', 'SET', 'cluster-announce-port', $port);
    foreach ($cluster->primaries as $other) {
        until('all nodes name the proxy', fn (): bool => str_contains($other->call('CLUSTER', 'NODES'), ":$port@"));
    }
}
$proxy->set(delay: 0.001);
$peer = new RedisCluster(null, $proxy->addresses);
$ours = RedisShard::cluster($proxy->addresses);
$plain = $floor($ours, fn (int $slot): string => $proxy->addresses[intdiv($slot, 5462)]);
$calls = [fn (): array => $peer->mget($keys), fn (): array => $ours->mget($keys), $plain];
race('`mget` of 100 keys on a Cluster, 1 ms added', 'RedisCluster', 0.1, wallClock(...), 3, $calls);

// One process cannot have both classes named RedisCluster, so each has a php-fpm of its own.
$reads = [
    [new Fpm(), 'array_map($cluster->get(...), $keys)'],
    [
        new Fpm(environment: StandIn::environment()),
        'array_reduce($keys, fn ($pipe, $key) => $pipe->get($key), $cluster->pipeline())->exec()',
    ],
];
$measurements = [];
foreach ($reads as [$fpm, $read]) {
    $code = '
        $cluster = new RedisCluster(null, $seeds, 0, 0, true);
        $start = hrtime(true);
        if (count(array_filter(' . $read . ')) !== 100) {
            exit("a key is missing");
        }
        echo (hrtime(true) - $start) / 1e9;
    ';
    $measurements[] = reportedBy($fpm, $fpm->page($code, ['seeds' => $proxy->addresses, 'keys' => $keys]), 3);
}
compare('A pipeline of 100 GETs on `RedisCluster`, 1 ms added', 'RedisCluster, one by one', 0.05, $measurements);
