--TEST--
The timeouts of php.ini apply to every client and save path that sets none
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';

needs('pcntl');
?>
--FILE--
<?php

use RedisShard\ConnectionException;
use Support\Cluster;
use Support\Scratch;
use Support\Server;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

StandIn::enter();
ini_set('redis_shard.circuit_breaker', '0');
ini_set('redis_shard.read_timeout', '0.3');
ini_set('redis_shard.connect_timeout', '0.2');
$server = new Server();

$connected = function (mixed ...$arguments) use ($server): Redis {
    $redis = new Redis();
    $redis->connect('127.0.0.1', $server->port, ...$arguments);
    return $redis;
};
$whileFrozen = function (Server $server, callable $work): void {
    $server->freeze();
    try {
        $work();
    } finally {
        $server->thaw();
    }
};

scenarios([
    'each class gives up after read_timeout' => function () use ($server, $connected, $whileFrozen) {
        $clients = [
            [ConnectionException::class, new RedisShard([$server->address])],
            [RedisException::class, $connected()],
            [RedisException::class, new Redis(['host' => '127.0.0.1', 'port' => $server->port])],
            [RedisException::class, new RedisArray([$server->address])],
        ];
        $whileFrozen($server, function () use ($clients) {
            foreach ($clients as [$exception, $client]) {
                takes(0.3, 0.3, fn () => throws($exception, '127.0.0.1', fn () => $client->get('key')));
            }
        });
    },
    'so does RedisCluster' => function () use ($whileFrozen) {
        $cluster = new Cluster(false);
        $redis = new RedisCluster(null, addresses($cluster->primaries));
        $whileFrozen($cluster->primaries[0], function () use ($redis) {
            takes(0.3, 0.3, fn () => throws(RedisClusterException::class, 'timed out', fn () => $redis->get('b')));
        });
    },
    'so does each session handler' => function () use ($server, $whileFrozen) {
        $whileFrozen($server, function () use ($server) {
            foreach (['redis_shard', 'redis'] as $handler) {
                useSessions("tcp://$server->address", ['redis_shard.session.locking' => 0], $handler);
                contains('read_timeout 0.3 s', warningsOf(fn () => same(null, visit('visitor'))));
            }
        });
    },
    "they can shorten RedLock's timeout" => function () use ($server, $whileFrozen) {
        ini_set('redis_shard.read_timeout', '0.1');
        $locks = new RedLock([$server->address], 0, 1);
        ini_set('redis_shard.read_timeout', '0.3');
        $whileFrozen($server, fn () => takes(0.1, 0.25, fn () => outcomeOf(fn () => $locks->lock('order', 5000))));
    },
    'connect_timeout covers a handshake that gets no answer' => function () {
        $port = Scratch::port();
        $silent = stream_socket_server("tcp://127.0.0.1:$port");
        $shard = new RedisShard(["tls://127.0.0.1:$port"], ['read_timeout' => 5, 'tls' => ['verify_peer' => false]]);
        throws(ConnectionException::class, 'connect_timeout 0.2 s', fn () => $shard->get('key'));
        $context = ['stream' => ['verify_peer' => false]];
        $connect = fn () => (new Redis())->connect('tls://127.0.0.1', $port, 0, null, 0, 5, $context);
        takes(0.2, 0.3, fn () => throws(RedisException::class, '', $connect));
        fclose($silent);
    },
    "a client's own timeout comes first, and 0 goes back to php.ini's" => function () use ($server, $connected) {
        $slow = 'local start = redis.call("TIME") repeat local now = redis.call("TIME")
            until (now[1] - start[1]) * 1e6 + now[2] - start[2] > 6e5 return 1';
        $redis = $connected(0, null, 0, 20);
        same(1, $redis->eval($slow));
        same(1, (new RedisShard([$server->address], ['read_timeout' => 20]))->eval($slow));
        $redis->setOption(Redis::OPT_READ_TIMEOUT, 0);
        same(0.0, $redis->getReadTimeout());
        throws(RedisException::class, 'read error', fn () => $redis->eval($slow));
        $server->call('PING');
    },
    'a blocking wait is added' => function () use ($server, $connected) {
        foreach ([$connected(), new RedisShard([$server->address])] as $client) {
            same([], takes(1, 1.1, fn () => $client->blPop(['empty'], 1)));
        }
    },
    'none, 0 and a bad value' => function () use ($server) {
        $timeout = fn () => (new RedisShard([$server->address]))->getOption(RedisShard::OPT_READ_TIMEOUT);
        foreach (['none' => 5.0, '' => 5.0, '0' => 5.0, ' 2.5 ' => 2.5] as $text => $seconds) {
            ini_set('redis_shard.read_timeout', (string) $text);
            same($seconds, $timeout());
        }
        $logged = loggedBy('', [], ['redis_shard.read_timeout' => 'soon']);
        contains('redis_shard.read_timeout must be a number of seconds', $logged[0]);
    },
]);
?>
--EXPECT--
passed
