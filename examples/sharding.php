<?php

declare(strict_types=1);

$redis = new RedisShard(require __DIR__ . '/shards.php', ['prefix' => 'redis_shard_example:']);
printf("Connections after construction: %d\n", RedisShard::poolStats()['open']);

$users = array_map(fn (int $id): string => "user:$id", range(1, 12));
$redis->mset(array_fill_keys($users, 'online'));
foreach ($redis->nodes() as $position => $node) {
    $own = array_filter($users, fn (string $key): bool => $redis->shardOf($key) === $position && $node->exists($key));
    printf("Shard %d (%s:%d): %s\n", $position, $node->getHost(), $node->getPort(), implode(' ', $own));
}
printf("Read back %d keys, and deleted %d\n", count(array_filter($redis->mget($users))), $redis->del($users));

printf("Connections before unset: %d\n", RedisShard::poolStats()['open']);
unset($redis, $node);
['open' => $open, 'idle' => $idle] = RedisShard::poolStats();
echo "Connections after unset: $open, of which $idle in the pool\n";
