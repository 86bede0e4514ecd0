<?php

declare(strict_types=1);

// The same pages run under a php-fpm with phpredis, and under one with our classes and an alias.

use Support\Aliases;
use Support\Fpm;
use Support\Proxy;

$servers = servers(4);
$proxy = new Proxy(...$servers);
$shards = array_slice($proxy->addresses, 1);
$values = array_fill_keys(array_map(fn (int $number): string => "key$number", range(1, 100)), str_repeat('v', 32));
(new RedisShard([$proxy->addresses[0]]))->mset($values);
(new RedisShard($shards, ['distribution' => 'ketama']))->mset($values);
$proxy->set(delay: 0.001);
$port = (int) explode(':', $proxy->addresses[0])[1];
$sides = [
    '127.0.0.1' => new Fpm(),
    'cache' => new Fpm(environment: Aliases::environment('redis_shard.alias.cache = "' . implode(',', $shards) . '"')),
];

$works = [
    ['10 GETs', 'array_map($redis->get(...), array_slice($keys, 0, 10))'],
    ['`mget` of 100 keys', '$redis->mget($keys)'],
    ['A pipeline of 100 GETs', 'array_reduce($keys, fn ($pipe, $key) => $pipe->get($key), $redis->pipeline())->exec()'],
];
comparisons();
foreach ($works as [$name, $call]) {
    $code = '
        $start = hrtime(true);
        $redis = new Redis();
        $redis->pconnect($host, $port);
        if (in_array(false, ' . $call . ', true)) {
            exit("a key is missing");
        }
        echo (hrtime(true) - $start) / 1e9;
    ';
    $measurements = [];
    foreach ($sides as $host => $fpm) {
        $page = $fpm->page($code, ['host' => $host, 'port' => $port, 'keys' => array_keys($values)]);
        $measurements[] = reportedBy($fpm, $page, 20);
    }
    compare("$name on an alias of 3 shards, 1 ms added", 'phpredis, one server', 1.0, $measurements);
}
