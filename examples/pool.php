<?php

declare(strict_types=1);

// Under php-fpm objects are persistent by default. Here each round stands for one request.
ini_set('redis_shard.max_idle', '2');
$shards = require __DIR__ . '/shards.php';
foreach (range(1, 3) as $request) {
    (new RedisShard($shards, ['persistent' => true]))->ping();
    $pool = RedisShard::poolStats();
    echo "After request $request: {$pool['idle']} idle, {$pool['connects']} connects, {$pool['reuses']} reuses\n";
}
