<?php

declare(strict_types=1);

namespace RedisShard\Laravel;

use Illuminate\Redis\RedisManager;

/** Registers the Redis client `redis_shard`. */
final class ServiceProvider extends \Illuminate\Support\ServiceProvider
{
    public function register(): void
    {
        $this->callAfterResolving('redis', function (object $redis): void {
            if ($redis instanceof RedisManager) {
                $redis->extend('redis_shard', fn (): Connector => new Connector());
            }
        });
    }
}
