--TEST--
Name lookups obey the timeouts, and the last good answer outlasts the resolver
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';

needs('pcntl');
?>
--INI--
redis_shard.shared_connections=1
--FILE--
<?php

use RedisShard\ConnectionException;
use Support\Cluster;
use Support\Process;
use Support\Resolver;
use Support\Sentinels;
use Support\Server;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

Resolver::enter();

/** The server's address under a name that has not been looked up yet. */
function named(Server $server): string
{
    return uniqid('host') . ".test:$server->port";
}

/** Lets the lookups that hang end. */
function endLookups(): void
{
    Resolver::answer('failing');
    $isLookup = fn (string $file) => str_starts_with((string) @file_get_contents($file), 'name_lookup');
    until('no lookup is under way', fn () => !array_filter(glob('/proc/self/task/*/comm'), $isLookup));
}

/** Makes this process look the name up again, as a connect that fails does. */
function expire(Server $server, string $address): void
{
    $server->stop();
    throws(ConnectionException::class, 'refused', fn () => (new RedisShard([$address]))->ping());
    $server->start();
}

$server = new Server();
$other = new Server();

scenarios([
    'a silent resolver costs the shorter timeout, and one lookup' => function () use ($server) {
        Resolver::answer('silent');
        $address = named($server);
        $lookups = Resolver::lookups();
        foreach (['connect_timeout', 'read_timeout'] as $option) {
            $redis = new RedisShard([$address], [$option => 0.3]);
            $get = fn () => throws(ConnectionException::class, 'the resolver timed out', fn () => $redis->get('key'));
            contains("$option 0.3 s", takes(0.3, 0.35, $get)->getMessage());
        }
        same($lookups + 1, Resolver::lookups());
        Resolver::answer('127.0.0.1');
        same(true, (new RedisShard([$address], ['connect_timeout' => 20, 'read_timeout' => 20]))->ping());
        same($lookups + 1, Resolver::lookups());
    },
    'the other servers of a call do not wait for it' => function () use ($server, $other) {
        Resolver::answer('silent');
        $locks = new RedLock([named(new Server()), $server->address, $other->address], options: ['timeout' => 20]);
        same('resource', takes(0, 1, fn () => $locks->lock('resource', 60_000))['resource']);

        $redis = new RedisShard([named($server), $other->address], ['connect_timeout' => 0.3]);
        $keys = [keyOn($redis, 0), keyOn($redis, 1)];
        throws(ConnectionException::class, 'resolver', fn () => $redis->mset(array_fill_keys($keys, 'value')));
        same([null, 'value'], [$server->call('GET', $keys[0]), $other->call('GET', $keys[1])]);
        endLookups();
    },
    'a call that waits holds no shared socket' => function () use ($server, $other) {
        Resolver::answer('silent');
        $address = named($server);
        $options = ['connect_timeout' => 30, 'read_timeout' => 30];
        $lookups = Resolver::lookups();
        $waiting = forked(fn () => same(true, (new RedisShard([$address, $other->address], $options))->ping()));
        until('it waits', fn () => Resolver::lookups() > $lookups);
        same(true, takes(0, 1, fn () => (new RedisShard([$other->address], $options))->ping()));
        same(0, sharedAt($address)['open']);
        Resolver::answer('127.0.0.1');
        allSucceed($waiting);
    },
    'the last good answer stands in, also in a new process' => function () use ($server) {
        foreach (['silent', 'failing'] as $fault) {
            $address = named($server);
            $ping = fn () => (new RedisShard([$address], ['persistent' => false, 'connect_timeout' => 0.6]))->ping();
            Resolver::answer('127.0.0.1');
            allSucceed(forked($ping));
            Resolver::answer($fault);
            same(true, takes(0, 0.35, $ping), $fault);
            $lookups = Resolver::lookups();
            same(true, takes(0, 0.05, $ping), $fault);
            same($lookups, Resolver::lookups());
            endLookups();
        }
    },
    'a new answer replaces it, and a name that no longer exists ends it' => function () {
        $server = new Server(['--bind', '127.0.0.1', '127.0.0.2']);
        $address = named($server);
        $info = fn () => (new RedisShard([$address], ['persistent' => false, 'connect_timeout' => 20]))->client('INFO');
        $localAddress = fn () => preg_match('/127\.0\.0\.2:/', json_encode($info())) ? '127.0.0.2' : '127.0.0.1';
        foreach (['127.0.0.1', '127.0.0.2'] as $ip) {
            Resolver::answer($ip);
            same($ip, $localAddress());
            expire($server, $address);
        }
        Resolver::answer('unknown');
        throws(ConnectionException::class, runsOnMusl() ? 'does not resolve' : 'service not known', $info);
        Resolver::answer('failing');
        throws(ConnectionException::class, runsOnMusl() ? 'Try again' : 'Temporary failure', $info);
    },
    'a child does not wait for the lookup of its parent' => function () use ($server) {
        Resolver::answer('silent');
        $address = named($server);
        $hurried = new RedisShard([$address], ['connect_timeout' => 0.05]);
        throws(ConnectionException::class, 'resolver', fn () => $hurried->ping());
        $lookups = Resolver::lookups();
        $child = forked(fn () => (new RedisShard([$address], ['connect_timeout' => 20, 'read_timeout' => 20]))->ping());
        until('the child has its own lookup', fn () => Resolver::lookups() > $lookups);
        Resolver::answer('127.0.0.1');
        allSucceed($child);
    },
    "a process ends while its lookup hangs, and phpredis's classes obey their timeout" => function () use ($server) {
        Resolver::answer('silent');
        $code = '
            try {
                (new Redis())->connect("redis.test", ' . $server->port . ', 0.2);
            } catch (RedisException $error) {
                echo $error->getMessage();
            }
        ';
        $process = new Process([PHP_BINARY, '-r', $code], StandIn::environment());
        contains('the resolver timed out', $process->finish());
    },
    'Sentinels and seeds go on by their last addresses' => function () {
        $group = new Sentinels();
        $cluster = new Cluster(false);
        $shard = ['sentinels' => array_map('named', $group->sentinels), 'service' => 'main'];
        $seeds = array_map('named', $cluster->primaries);
        $options = ['persistent' => false, 'connect_timeout' => 2];
        $useBoth = function () use ($shard, $seeds, $options): void {
            same(true, (new RedisShard([$shard], $options))->set('key', 1));
            same(true, RedisShard::cluster($seeds, $options)->set('key', 1));
        };
        Resolver::answer('127.0.0.1');
        allSucceed(forked($useBoth));
        Resolver::answer('silent');
        $useBoth();
        endLookups();
    },
]);
?>
--EXPECT--
passed
