<?php

declare(strict_types=1);

namespace Support\Parity;

use Support\Fpm;
use Support\Sentinels;
use Support\Server;
use Support\StandIn;

/**
 * Plays a schedule on phpredis and on us. Each has a php-fpm and keys of its own. They share the servers and get each
 * call at the same moment, so they meet the very same faults.
 */
final class Run
{
    private const WORKERS = 24;
    private const SESSIONS = [
        'session.save_handler' => 'redis', 'session.use_cookies' => 0, 'redis.session.locking_enabled' => 1,
        'redis.session.lock_retries' => 1000,
    ];
    private const FEATURES = [
        'redis_shard.shared_connections' => 4, 'redis_shard.cache_size' => '4M',
        'redis_shard.cache_prefixes' => 'ours-increment',
    ];

    /** @var array<string, list<Call>> By client. */
    public array $calls = ['phpredis' => [], 'ours' => []];
    public int $cacheHits = 0;
    private Server $plain;
    /** @var array<string, Sentinels> */
    private array $groups = [];
    /** @var array<string, Fpm> */
    private array $pools;
    /** @var list<array{Call, Fpm, resource}> */
    private array $underWay = [];

    public function __construct(public readonly Schedule $schedule)
    {
        // A killed server has given its log to the kernel, so a restart loses nothing.
        $this->plain = new Server(['--appendonly', 'yes', '--appendfsync', 'no']);
        foreach (Schedule::FAILOVERS as $target) {
            $this->groups[$target] = new Sentinels(1);
        }
        $recycling = "pm = static\npm.max_requests = 10";
        $sessions = self::SESSIONS + ['redis.session.lock_expire' => (int) (3 * slowdown())];
        $this->pools = [
            'phpredis' => new Fpm(self::WORKERS, $sessions, StandIn::realEnvironment(), pool: $recycling),
            'ours' => new Fpm(self::WORKERS, $sessions + self::FEATURES, StandIn::environment(), pool: $recycling),
        ];
        $this->play();
        $ours = $this->pools['ours'];
        $this->cacheHits = (int) $ours->get($ours->page('echo RedisShard::stats()["cache"]["hits"];'));
    }

    /** The server that has a target's data in the end. */
    public function finalServer(string $target): Server
    {
        return $target === 'plain' ? $this->plain : $this->groups[$target]->replica;
    }

    private function play(): void
    {
        $start = microtime(true);
        $calls = $this->schedule->calls;
        $kills = $this->schedule->kills;
        $isOpen = fn (Fault $fault) => $fault->endedAt === INF;
        while ($calls || $this->underWay || array_filter($this->schedule->faults, $isOpen)) {
            $elapsed = microtime(true) - $start;
            if ($elapsed > 120 * slowdown()) {
                throw new \RuntimeException('a request or a failover hangs');
            }
            foreach (array_filter($this->schedule->faults, $isOpen) as $fault) {
                $this->advance($fault, $elapsed);
            }
            if ($calls && $calls[0]->dueAfter <= $elapsed) {
                $this->send(array_shift($calls));
            }
            if ($kills && $kills[0] <= $elapsed) {
                array_shift($kills);
                $this->killWorkers();
            }
            $this->collect();
            usleep(2000);
        }
        foreach ($this->groups as $group) {
            $group->awaitFailover();
        }
    }

    private function advance(Fault $fault, float $elapsed): void
    {
        if ($fault->startedAt === INF && $elapsed >= $fault->dueAfter) {
            $fault->startedAt = microtime(true);
            $this->begin($fault);
        } elseif (microtime(true) >= $fault->startedAt + $fault->seconds && $this->tryToEnd($fault)) {
            $fault->endedAt = microtime(true);
        }
    }

    private function begin(Fault $fault): void
    {
        $group = $this->groups[$fault->target] ?? null;
        match ($fault->kind) {
            Fault::STALL => $this->plain->freeze(),
            Fault::RESTART => $this->plain->stop(),
            Fault::PLANNED_FAILOVER => $group->startFailover(),
            Fault::CRASH_FAILOVER => $group->primary->stop(),
            Fault::STALL_FAILOVER => $group->primary->freeze(),
        };
        if (in_array($fault->kind, [Fault::CRASH_FAILOVER, Fault::STALL_FAILOVER], true)) {
            // Set any earlier, a busy machine could start the failover.
            $group->sentinels[0]->call('SENTINEL', 'SET', 'main', 'down-after-milliseconds', 500);
        }
    }

    /** A failover ends once the Sentinel names the new primary. */
    private function tryToEnd(Fault $fault): bool
    {
        $group = $this->groups[$fault->target] ?? null;
        $named = $group?->sentinels[0]->call('SENTINEL', 'get-master-addr-by-name', 'main')[1];
        if ($group && (int) $named !== $group->replica->port) {
            return false;
        }
        // On a busy machine the Sentinel could otherwise fail over again, to an old primary that lacks the new writes.
        $group?->sentinels[0]->call('SENTINEL', 'SET', 'main', 'down-after-milliseconds', 30_000);
        match ($fault->kind) {
            Fault::STALL => $this->plain->thaw(),
            Fault::RESTART => $this->plain->start(),
            Fault::STALL_FAILOVER => $group->primary->thaw(),
            default => null,
        };
        return true;
    }

    private function send(Call $planned): void
    {
        $group = $this->groups[$planned->target] ?? null;
        $address = $group ? $group->sentinels[0]->address : $this->plain->address;
        foreach ($this->pools as $client => $pool) {
            $call = clone $planned;
            $this->calls[$client][] = $call;
            $query = http_build_query(['client' => $client, 'address' => $address] + get_object_vars($call));
            $this->underWay[] = [$call, $pool, $pool->send(__DIR__ . '/page.php', $query)];
        }
    }

    private function killWorkers(): void
    {
        foreach ($this->pools as $pool) {
            $workers = $pool->workers();
            $pool->killUnderLoad($workers[array_rand($workers)]);
        }
    }

    private function collect(): void
    {
        $ready = array_column($this->underWay, 2);
        $none = null;
        if ($ready && stream_select($ready, $none, $none, 0)) {
            foreach (array_intersect_key($this->underWay, $ready) as [$call, $pool, $socket]) {
                $call->receive($pool->receive($socket));
            }
            $this->underWay = array_values(array_diff_key($this->underWay, $ready));
        }
    }
}
