--TEST--
Every row of the table gives what phpredis gives
--FILE--
<?php

use Support\Differential;

require __DIR__ . '/../support/bootstrap.php';

$styles = ['key%d:%d', "\0\xff%d\r\n%d", null];
$compare = function (array $servers) use ($styles) {
    $redis = new RedisShard(addresses($servers), ['errors' => 'silent']);
    (new Differential($redis, fn ($key) => $servers[$redis->shardOf($key)], $styles))->run();
};

scenarios([
    'on one shard' => fn () => $compare(servers(1)),
    'on three shards' => fn () => $compare(servers(3)),
]);
?>
--EXPECT--
passed
