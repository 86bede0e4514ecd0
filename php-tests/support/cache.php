<?php

declare(strict_types=1);

function cacheCount(string $name): int
{
    return RedisShard::stats()['cache'][$name];
}

/** Repeats a read until the cache answers all of it, and gives that answer. */
function fromCache(callable $read): mixed
{
    return until('the cache answers', function () use ($read): ?array {
        ['hits' => $hits, 'misses' => $misses] = RedisShard::stats()['cache'];
        $result = $read();
        return cacheCount('hits') > $hits && cacheCount('misses') === $misses ? [$result] : null;
    })[0];
}

/** Gives the result of a read, and checks that the cache never answers it. */
function neverCached(callable $read): mixed
{
    $hits = cacheCount('hits');
    $read();
    $read();
    $result = $read();
    same($hits, cacheCount('hits'), 'hits:');
    return $result;
}

/** Gives the number of misses that some work causes. */
function missesOf(callable $work): int
{
    $before = cacheCount('misses');
    $work();
    return cacheCount('misses') - $before;
}

/** A client that caches the keys which start with "c:". Outside valgrind it has the default heartbeat. */
function caching(array $addresses, array $options = [], bool $isCluster = false): RedisShard
{
    $options += ['cache' => ['prefixes' => ['c:']], 'heartbeat' => slowdown()];
    return $isCluster ? RedisShard::cluster($addresses, $options) : new RedisShard($addresses, $options);
}
