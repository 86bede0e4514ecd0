--TEST--
phpredis's classes keep, close and open sockets as phpredis does
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';
needs('pcntl');
?>
--FILE--
<?php

use Support\Fpm;
use Support\Process;
use Support\Proxy;
use Support\Server;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

StandIn::enter();

function connected(int $port, float $timeout = 0): Redis
{
    $redis = new Redis();
    $redis->connect('127.0.0.1', $port, $timeout, read_timeout: $timeout);
    return $redis;
}

scenarios([
    'a live object keeps its socket past idle_timeout, since its token may have expired' => function () {
        $server = new Server(['--user', 'app', 'on', '>token', '~*', '+@all']);
        ini_set('redis_shard.idle_timeout', '0.1');
        $redis = connected($server->port);
        same([true, true], [$redis->auth(['app', 'token']), $redis->set('k', 'v')]);
        $server->call('ACL', 'SETUSER', 'app', 'resetpass', '>next');
        usleep(1_200_000);
        same(['v', 'v'], [connected($server->port)->get('k'), $redis->get('k')]);
        ini_restore('redis_shard.idle_timeout');
    },
    'the retry options carry a write over a restart' => function () {
        $server = new Server();
        $writer = Process::php('$redis = new Redis();
            $redis->connect("127.0.0.1", $port);
            $redis->setOption(Redis::OPT_MAX_RETRIES, 100);
            $redis->setOption(Redis::OPT_BACKOFF_ALGORITHM, Redis::BACKOFF_ALGORITHM_EXPONENTIAL);
            $redis->setOption(Redis::OPT_BACKOFF_BASE, 10);
            $redis->setOption(Redis::OPT_BACKOFF_CAP, 200);
            echo $redis->ping(), "ready";
            fgets(STDIN);
            echo $redis->incr("count");', ['port' => $server->port]);
        $writer->awaitOutput('ready');
        $server->stop();
        $writer->write("\n");
        usleep(1_200_000);
        $server->start();
        same(['1ready1', '1'], [$writer->finish(), $server->call('GET', 'count')]);
    },
    'close() closes, so more workers than maxclients can take turns' => function () {
        $server = new Server(['--maxclients', '10']);
        $fpm = new Fpm(14);
        $page = $fpm->page('
            $redis = new Redis();
            $redis->connect("127.0.0.1", $port);
            echo $redis->ping();
            $redis->close();
        ', ['port' => $server->port]);
        same([1 => 42], array_count_values([...$fpm->getMany($page, 42, 1)]));
    },
    'a full server is named, and workers then keep no idle socket to it' => function () {
        $server = new Server(['--maxclients', '4']);
        $fpm = new Fpm(6);
        $page = $fpm->page('
            try {
                $redis = new Redis();
                $redis->connect("127.0.0.1", $port);
                echo $redis->ping();
            } catch (RedisException $error) {
                echo $error->getMessage();
            }
        ', ['port' => $server->port]);
        $refusal = until('the server is full', fn () => trim($fpm->get($page), '1'));
        contains('max number of clients', $refusal);
        until('the idle sockets are gone', fn () => $fpm->get($page) && $server->clients() === 0);
        same([1 => 18], array_count_values([...$fpm->getMany($page, 18, 1)]));
    },
    'connect() follows an address that has moved' => function () {
        [$old, $new] = servers(2);
        $proxy = new Proxy($old);
        $fpm = new Fpm();
        $page = $fpm->page('$redis = new Redis(); $redis->connect("127.0.0.1", $port); $redis->set("k", "v");', [
            'port' => parse_url("//{$proxy->addresses[0]}", PHP_URL_PORT),
        ]);
        same(['', 'v'], [$fpm->get($page), $old->call('GET', 'k')]);
        $proxy->set(divertTo: $new->address);
        takes(0, 4.5, fn () => until('it follows', fn () => $fpm->get($page) === '' && $new->call('GET', 'k')));
    },
    "the breaker's refusals have the address and the cause" => function () {
        $server = new Server();
        $redis = connected($server->port, 0.2);
        $server->freeze();
        $calls = [
            fn () => connected($server->port, 0.2)->get('k'),
            fn () => (new RedisArray([$server->address], ['connect_timeout' => 0.2, 'read_timeout' => 0.2]))->get('k'),
        ];
        throws(RedisException::class, 'read error', fn () => $redis->get('k'));
        foreach ($calls as $call) {
            $isRefusal = fn (string $message) => str_contains($message, 'circuit breaker') ? $message : null;
            $refusal = until('it refuses', fn () => $isRefusal(throws(RedisException::class, '', $call)->getMessage()));
            contains($server->address, $refusal);
        }
    },
    "a Cluster's replica answers at once when its primary is killed" => function () {
        $cluster = new Support\Cluster();
        [$primary, $other] = $cluster->primaries;
        until('the replica has the key', fn () => $primary->call('SET', '{b}k', 'v') && $primary->call('WAIT', 1, 100));
        until('the replica is named', fn () => count(min($other->call('CLUSTER', 'SLOTS'))) === 4);
        // The Cluster stays up, and no failover comes to the rescue.
        foreach ([...$cluster->primaries, ...$cluster->replicas] as $node) {
            $node->call('CONFIG', 'SET', 'cluster-node-timeout', 60_000);
        }
        $primary->stop();
        until('the replica has noticed', fn () => $cluster->replicas[0]->info('master_link_status') === 'down');
        foreach ([RedisCluster::FAILOVER_ERROR, RedisCluster::FAILOVER_DISTRIBUTE] as $mode) {
            $redis = new RedisCluster(null, [$other->address]);
            $redis->setOption(RedisCluster::OPT_SLAVE_FAILOVER, $mode);
            same('v', takes(0, 0.5, fn () => $redis->get('{b}k')));
        }
    },
    'a blocking command in a Swoole coroutine is warned of once' => function () {
        // This library stands in for Swoole's one function that we call.
        $source = Support\Scratch::directory() . '/coroutine.c';
        file_put_contents($source, 'unsigned char swoole_coroutine_is_in(void) { return 1; }');
        $preload = Support\Preload::environment($source);
        $server = new Server();
        $code = '$redis = new Redis(); $redis->connect("127.0.0.1", $port); $redis->rPush("list", 1, 2);';
        $blocking = $code . '$redis->blPop("list", 1); $redis->blPop("list", 1);';
        same([], loggedBy($blocking, ['port' => $server->port]));
        putenv(key($preload) . '=' . current($preload));
        $logs = [loggedBy($code, ['port' => $server->port]), loggedBy($blocking, ['port' => $server->port])];
        putenv(key($preload));
        same([0, 1], array_map('count', $logs));
        contains('Swoole coroutine', $logs[1][0]);
    },
]);
?>
--EXPECT--
passed
