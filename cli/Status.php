<?php

declare(strict_types=1);

namespace RedisShard\Cli;

use RedisShard;
use RedisShard\Node;

/**
 * @phpstan-type Shard array{up: bool, latency: float|null, error: string|null, memory: int|null,
 *     max_memory: int|null, nearly_full: bool, keys: int|null, balance: float|null}
 */
final class Status extends ClientCommand
{
    public const SYNOPSIS = '[--json] TARGET | ADDRESS... | --fpm ADDRESS';
    public const HELP = <<<'TEXT'
        Shows each shard's health, latency, memory, keys and balance.
        The balance is a shard's keys against the mean of those that answered.
        CONFIG.php may also return a Redis, a RedisArray or a RedisCluster.
        With --fpm it shows the breakers and sockets of a running php-fpm instead: see status --fpm --help.

        Exit status, as monitoring plugins have it: 0 when all is well, 1 when a shard that evicts nothing
        has used 90% of its maxmemory, 2 when a shard is down, 3 when TARGET cannot be used.

        TEXT;
    public const OPTIONS = ['--json'];
    public const STATUS_ON_ERROR = 3;
    public const TAKES_ADDRESSES = true;

    private const VERDICTS = ['ok', 'warning', 'critical'];
    private const NEARLY_FULL = 0.9;

    /** @var array<string, PhpredisServer>|null The servers of a target that is one of phpredis's classes. */
    private ?array $phpredisServers = null;

    public function __construct(Arguments $arguments, Target $target, mixed $configured)
    {
        $host = $configured instanceof \Redis ? (string) $configured->getHost() : null;
        if ($host !== null && Target::isAlias($host)) {
            $configured = RedisShard::alias($host, ['db' => $configured->getDBNum(), 'auth' => $configured->getAuth()]);
        }
        if (PhpredisServer::isClient($configured)) {
            $this->phpredisServers = PhpredisServer::allOf($configured);
            Command::__construct($arguments);
            return;
        }
        parent::__construct($arguments, $target, $target->addresses ? new RedisShard($target->addresses) : $configured);
    }

    public function run(): int
    {
        $this->arguments->refuseWordsAfter(0);
        $shards = $this->shards();
        $status = match (true) {
            in_array(false, array_column($shards, 'up'), true) => 2,
            in_array(true, array_column($shards, 'nearly_full'), true) => 1,
            default => 0,
        };
        if ($this->arguments->has('--json')) {
            Output::json(['status' => self::VERDICTS[$status], 'shards' => $shards]);
        } else {
            $headings = ['SHARD', 'STATE', 'LATENCY', 'MEMORY', 'KEYS', 'BALANCE', 'ERROR'];
            Output::table([$headings, ...array_map(self::row(...), array_keys($shards), $shards)]);
        }
        return $status;
    }

    /** @return array<string, Shard> */
    private function shards(): array
    {
        $servers = $this->phpredisServers;
        if ($servers === null) {
            $health = $this->redis->health();
            $nodes = self::orNull($this->redis->nodes(...)) ?? [];
            $servers = array_combine(array_map(fn (Node $node): string => $node->getAddress(), $nodes), $nodes);
        } else {
            $health = array_map(fn (PhpredisServer $server): array => $server->health(), $servers);
        }
        $unknown = ['memory' => null, 'max_memory' => null, 'nearly_full' => false, 'keys' => null, 'balance' => null];
        $shards = array_map(fn (array $shard): array => $shard + $unknown, $health);
        foreach ($servers as $address => $server) {
            if ($shards[$address]['up'] ?? false) {
                $shards[$address] = array_replace($shards[$address], self::contents($server));
            }
        }
        $counts = array_filter(array_column($shards, 'keys'), is_int(...));
        $mean = array_sum($counts) / max(1, count($counts));
        foreach ($shards as $address => ['keys' => $keys]) {
            $shards[$address]['balance'] = $mean > 0 && $keys !== null ? round($keys / $mean, 3) : null;
        }
        return $shards;
    }

    /** @return array{memory: int|null, max_memory: int|null, nearly_full: bool, keys: int|null} */
    private static function contents(Node|PhpredisServer $node): array
    {
        $info = self::orNull(fn (): mixed => $node->info('memory'));
        $used = $info['used_memory'] ?? null;
        $most = ($info['maxmemory'] ?? 0) ?: null;
        $isNearlyFull = $most && $used >= self::NEARLY_FULL * $most && $info['maxmemory_policy'] === 'noeviction';
        $keys = self::orNull($node->dbSize(...));
        return ['memory' => $used, 'max_memory' => $most, 'nearly_full' => $isNearlyFull, 'keys' => $keys];
    }

    /** A proxy or an ACL may withhold a figure from a shard that is well. */
    private static function orNull(callable $ask): mixed
    {
        try {
            $answer = $ask();
            return $answer === false ? null : $answer;
        } catch (RedisShard\Exception | \RedisException | \RedisClusterException) {
            return null;
        }
    }

    /**
     * @param Shard $shard
     * @return list<string|int>
     */
    private static function row(string|int $address, array $shard): array
    {
        $megabytes = fn (int $bytes): string => sprintf('%.1f MiB', $bytes / 2 ** 20);
        return [
            $address,
            $shard['up'] ? ($shard['nearly_full'] ? 'nearly full' : 'up') : 'DOWN',
            $shard['latency'] === null ? '-' : sprintf('%.2f ms', $shard['latency'] * 1000),
            implode(' of ', array_map($megabytes, array_filter([$shard['memory'], $shard['max_memory']]))) ?: '-',
            $shard['keys'] ?? '-',
            $shard['balance'] === null ? '-' : sprintf('%+.0f%%', ($shard['balance'] - 1) * 100),
            $shard['error'] ?? '',
        ];
    }
}
