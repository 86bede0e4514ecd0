<?php

declare(strict_types=1);

namespace RedisShard\Cli;

/** One server of a `Redis`, a `RedisArray` or a `RedisCluster`, asked through that object. */
final class PhpredisServer
{
    /** @param \Closure(string, mixed...): mixed $call Calls a method for this server. */
    private function __construct(private readonly \Closure $call)
    {
    }

    public static function isClient(mixed $value): bool
    {
        return $value instanceof \Redis || $value instanceof \RedisArray || $value instanceof \RedisCluster;
    }

    /** @return array<string, self> By address. */
    public static function allOf(\Redis|\RedisArray|\RedisCluster $client): array
    {
        $servers = [];
        if ($client instanceof \RedisCluster) {
            foreach ($client->_masters() as $master) {
                $call = fn (string $method, mixed ...$arguments): mixed => $client->$method($master, ...$arguments);
                $servers[implode(':', $master)] = new self($call);
            }
        } elseif ($client instanceof \RedisArray) {
            foreach ($client->_hosts() as $host) {
                $call = fn (string $method, mixed ...$words): mixed => $client->_instance($host)->$method(...$words);
                $servers[$host] = new self($call);
            }
        } else {
            $address = $client->getHost() . ($client->getPort() > 0 ? ':' . $client->getPort() : '');
            $servers[$address] = new self(fn (string $method, mixed ...$words): mixed => $client->$method(...$words));
        }
        return $servers;
    }

    /** @return array{up: bool, latency: float|null, error: string|null} As `RedisShard::health()` has it. */
    public function health(): array
    {
        $start = microtime(true);
        try {
            $error = ($this->call)('ping') === false ? 'it gave no answer to PING' : null;
        } catch (\RedisException | \RedisClusterException $exception) {
            $error = $exception->getMessage();
        }
        return ['up' => $error === null, 'latency' => $error ? null : microtime(true) - $start, 'error' => $error];
    }

    public function info(string $section): mixed
    {
        return ($this->call)('info', $section);
    }

    public function dbSize(): mixed
    {
        return ($this->call)('dbSize');
    }
}
