--TEST--
No read is older than the promise allows, whatever dies, freezes or moves
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';

needs('pcntl', 'posix');
?>
--INI--
redis_shard.cache_size=1M
redis_shard.shared_connections=3
error_log=/dev/null
memory_limit=1G
--FILE--
<?php

use Support\Cluster;
use Support\History;
use Support\Process;
use Support\Proxy;
use Support\Scratch;

require __DIR__ . '/../support/bootstrap.php';

const HEARTBEAT = 0.2;
const KEYS = ['c:0', 'c:1', 'c:2', 'c:3', 'c:4', 'c:5'];
const NAMED_SET = 'redis.call("SET", KEYS[1], ARGV[1])';

// It has no shared memory, so the readers learn of its writes from the servers alone.
const OUTSIDER = '
    require $bootstrap;
    $history = new Support\History($path);
    $redis = caching($addresses, ["errors" => "throw"], $isCluster);
    mt_srand(19);
    while (true) {
        $key = $keys[array_rand($keys)];
        $dice = mt_rand(0, 99);
        match (true) {
            $dice < 3 && !$isCluster => $history->write($keys, $lag, 0, fn () => $redis->flushDB()),
            $dice < 10 => $history->write([$key], $lag, 0, fn () => $redis->del($key)),
            $dice < 25 && !$isCluster => $history->write([$key], $lag, 0.03, fn ($at) => $redis->psetex($key, 30, $at)),
            default => $history->write([$key], $lag, null, fn ($now) => $redis->set($key, $now)),
        };
        usleep(mt_rand(0, 20_000));
    }
';

/** Works until it is killed, or is asked to end as a worker does at pm.max_requests. */
function work(History $history, RedisShard $redis, array $addresses): void
{
    mt_srand(getmypid());
    // Suspending the worker can interrupt this wait, and PHP warns of that.
    while (($signal = @pcntl_sigtimedwait([SIGUSR1, SIGUSR2], $info, 0, 1)) !== SIGUSR1) {
        if ($signal === SIGUSR2) {
            $tenant = caching($addresses, ['prefix' => 'tenant' . mt_rand() . ':', 'heartbeat' => HEARTBEAT]);
            outcomeOf(fn () => $tenant->mget(KEYS));
        }
        // The outsider alone writes the first two keys, so that nothing hides a lost invalidation.
        $key = KEYS[mt_rand(0, 5)];
        $own = KEYS[mt_rand(2, 5)];
        $dice = mt_rand(0, 99);
        $script = fn ($now) => $redis->redis($own)->eval('redis.call("SET", ARGV[1], ARGV[2])', [$own, $own, $now], 1);
        outcomeOf(fn () => match (true) {
            $dice < 4 => $history->write([$own], 0, null, fn ($now) => $redis->set($own, $now)),
            $dice < 5 => $history->write([$own], 0, null, $script),
            $dice < 6 => $history->write([$own], 0, null, fn ($now) => $redis->eval(NAMED_SET, [$own, $now], 1)),
            $dice < 20 => $history->read(KEYS, fn () => $redis->mget(KEYS)),
            $dice < 30 => $history->read([$key, $own], fn () => $redis->pipeline()->get($key)->get($own)->exec()),
            default => $history->read([$key], fn () => [$redis->get($key)]),
        });
        usleep(mt_rand(0, 2000));
    }
}

/** Four workers read and write while `$trouble` runs again and again. It may kill, suspend or end one of them. */
function survives(array $addresses, array $direct, bool $isCluster, callable $trouble): void
{
    $path = tempnam(Scratch::directory(), 'history');
    $history = new History($path);
    $variables = ['addresses' => $direct, 'keys' => KEYS, 'lag' => HEARTBEAT] + compact('path', 'isCluster');
    $outsider = Process::php(OUTSIDER, $variables + ['bootstrap' => __DIR__ . '/../support/bootstrap.php']);
    $options = ['heartbeat' => HEARTBEAT, 'read_timeout' => 0.2, 'connect_timeout' => 0.2, 'errors' => 'throw'];
    $connect = fn () => caching($addresses, $options, $isCluster);
    $start = fn () => forked(fn () => work(new History($path), $connect(), $addresses));
    pcntl_sigprocmask(SIG_BLOCK, [SIGUSR1, SIGUSR2]);
    $end = function (int $worker): void {
        posix_kill($worker, SIGKILL);
        pcntl_waitpid($worker, $status);
        same(SIGKILL, $status, "a worker's status:");
    };
    $workers = array_map($start, range(0, 3));
    // Every other time it hits a listener, which is a worker with a second thread.
    $victim = function () use (&$workers): int {
        $listeners = array_filter($workers, fn ($worker) => count(glob("/proc/$worker/task/*")) > 1);
        return array_rand(mt_rand(0, 1) && $listeners ? $listeners : $workers);
    };
    $kill = function () use (&$workers, $victim, $start, $end): void {
        $position = $victim();
        $end($workers[$position]);
        $workers[$position] = $start();
    };
    $suspend = function () use (&$workers, $victim): void {
        $worker = $workers[$victim()];
        posix_kill($worker, SIGSTOP);
        usleep(300_000);
        posix_kill($worker, SIGCONT);
    };
    $recycle = function () use (&$workers, $victim, $start): void {
        $position = $victim();
        posix_kill($workers[$position], SIGUSR1);
        allSucceed($workers[$position]);
        $workers[$position] = $start();
    };
    $addPrefix = function () use (&$workers, $victim): void {
        posix_kill($workers[$victim()], SIGUSR2);
    };
    try {
        for ($round = 0; $round < 12; $round++) {
            $hits = cacheCount('hits');
            until('the cache serves again', fn () => cacheCount('hits') > $hits + 300);
            $trouble($round, $kill, $suspend, $recycle, $addPrefix);
        }
        holds($outsider->isRunning(), $outsider->output());
    } finally {
        array_map($end, $workers);
        $outsider->stop();
    }
    [$reads, $writes, $stale] = $history->check();
    same([true, true, []], [$reads > 3000, $writes > 50, $stale]);
}

mt_srand(19);
scenarios([
    'the check finds a stale read' => function () {
        $history = new History(tempnam(Scratch::directory(), 'history'));
        $history->write(['own', 'other', 'gone'], 0, null, function (int $now) use (&$old) {
            $old = $now;
        });
        $history->write(['own'], 0, null, 'abs');
        $history->write(['other'], 60, null, 'abs');
        $history->write(['gone'], 0, 0, 'abs');
        $history->read(['own', 'other', 'gone'], fn () => [$old, $old, $old]);
        $history->read(['own', 'gone'], fn () => [false, false]);
        same(['own', 'own', 'gone'], array_map(fn ($line) => strtok($line, ' '), $history->check()[2]));
    },
    'workers and listeners are killed and suspended' => function () {
        $servers = servers(2);
        $addresses = addresses($servers);
        survives($addresses, $addresses, false, function ($round, $kill, $suspend) {
            if ($round % 3 === 0) {
                $suspend();
            } else {
                $kill();
            }
        });
    },
    'tracking connections are passed on and widened' => function () {
        $servers = servers(2);
        $proxy = new Proxy(...$servers);
        $trouble = function ($round, $kill, $suspend, $recycle, $addPrefix) use ($proxy) {
            $proxy->set(delay: $round % 2 * 0.005);
            foreach (range(1, 6) as $turn) {
                $addPrefix();
                usleep(mt_rand(0, 20_000));
                $recycle();
            }
            if ($round % 4 === 3) {
                $addPrefix();
                ($round === 7 ? $suspend : $kill)();
            }
        };
        survives($proxy->addresses, addresses($servers), false, $trouble);
    },
    'links are cut, delayed and frozen' => function () {
        $servers = servers(2);
        $proxy = new Proxy(...$servers);
        survives($proxy->addresses, addresses($servers), false, function ($round, $kill) use ($proxy, $servers) {
            $faults = [['cutAll' => true], ['dropOpenConnections' => true], ['delay' => 0.15], ['swallow' => true]];
            if ($round % 2) {
                $servers[0]->call('CLIENT', 'KILL', 'TYPE', 'pubsub');
                $kill();
            } else {
                $proxy->set(...$faults[$round / 2 % 4]);
                usleep(400_000);
                $proxy->set();
            }
        });
    },
    'slots move and primaries fail over' => function () {
        $cluster = new Cluster();
        $seeds = addresses($cluster->primaries);
        survives($seeds, $seeds, true, function ($round, $kill) use ($cluster) {
            if ($round < 9) {
                $key = KEYS[$round % 6];
                $from = key(array_filter($cluster->primaries, fn ($node) => is_int($node->call('EXISTS', $key))));
                $source = $cluster->primaries[$from];
                $target = $cluster->primaries[($from + 1) % 3];
                $cluster->migrate($source->call('CLUSTER', 'KEYSLOT', $key), $source, $target, fn () => usleep(60_000));
            } else {
                $replica = $cluster->replicas[$round - 9];
                $replica->call('CLUSTER', 'FAILOVER');
                until('the replica has taken over', fn () => $replica->info('role') === 'master');
                usleep(300_000);
            }
            if ($round % 4 === 0) {
                $kill();
            }
        });
    },
]);
?>
--EXPECT--
passed
