--TEST--
Reading from replicas
--FILE--
<?php

use RedisShard\ConnectionException;
use Support\Certificates;
use Support\Cluster;
use Support\Proxy;
use Support\Sentinels;
use Support\Server;

require __DIR__ . '/../support/bootstrap.php';

/** How many commands of this name the primary and the replica each ran during some work. */
function served(string $command, array $servers, callable $work): array
{
    array_map(fn (Server $server) => $server->call('CONFIG', 'RESETSTAT'), $servers);
    $work();
    return array_map(fn (Server $server) => $server->commandCounts()[$command] ?? 0, $servers);
}

/** A server that has become a replica of this one. */
function replicaOf(Server $primary, Server $replica = new Server()): Server
{
    $primary->call('CONFIG', 'SET', 'repl-diskless-sync-delay', 0);
    $replica->call('REPLICAOF', '127.0.0.1', $primary->port);
    until('the replica is in step', fn () => $replica->info('master_link_status') === 'up');
    return $replica;
}

/** A client of one shard with reader endpoints. */
function reading(string $from, string $primary, array|string|false $replicas, array $options = []): RedisShard
{
    return new RedisShard([['host' => $primary, 'replicas' => $replicas]], ['read_from' => $from] + $options);
}

$check = function (Closure $open, Server $primary, Server $replica) {
    $both = [$primary, $replica];
    [$plain, $redis, $any] = array_map(fn ($from) => $open(['read_from' => $from]), [null, 'replica', 'any']);
    same([true, 1, 1], [$redis->set('{b}k', 'v'), $redis->sAdd('{b}set', 1), $redis->redis('b')->wait(1, 20000)]);
    $read = fn ($redis, $times = 1) => fn () => array_map(fn () => same('v', $redis->get('{b}k')), range(1, $times));
    // A Cluster names a replica only once it has heard of its progress.
    until('the replica is known', fn () => $plain->dbSize() && served('get', $both, $read($redis)) === [0, 1]);
    same([1, 0], served('get', $both, $read($plain)));
    between(10, 90, served('get', $both, $read($any, 100))[1]);
    same([0, 1], served('mget', $both, fn () => same(['v', false], $redis->mget(['{b}k', '{b}none']))));
    same([0, 2], served('get', $both, fn () => $redis->pipeline()->get('{b}k')->get('{b}k')->exec()));

    same([1, 0], served('get', $both, fn () => $redis->pipeline()->set('{b}k', 'v')->get('{b}k')->exec()));
    same([1, 0], served('get', $both, fn () => $redis->multi()->get('{b}k')->exec()));
    same([1, 0], served('get', $both, function () use ($redis) {
        $redis->watch('{b}k');
        $redis->get('{b}k');
        $redis->unwatch();
    }));
    same([1, 0], served('sscan', $both, fn () => $redis->sScan('{b}set', $cursor)));

    $replica->stop();
    same([3], served('get', [$primary], $read($redis, 3)));
};

scenarios([
    'under Sentinel' => function () use ($check) {
        $group = new Sentinels();
        $open = fn ($options) => new RedisShard([$group->address + ['db' => 2]], $options);
        $check($open, $group->primary, $group->replica);
    },
    'in a Cluster' => function () use ($check) {
        $cluster = new Cluster();
        $open = fn ($options) => RedisShard::cluster(addresses($cluster->primaries), $options);
        $check($open, $cluster->primaries[0], $cluster->replicas[0]);
    },
    'with reader endpoints' => function () use ($check) {
        $primary = new Server();
        $replica = replicaOf($primary);
        $shard = ['host' => $primary->address, 'db' => 2, 'replicas' => [$replica->address]];
        $check(fn ($options) => new RedisShard([$shard], $options), $primary, $replica);
    },
    "a reader endpoint has its primary's login and TLS" => function () {
        $certificates = new Certificates();
        [$primary, $primaryAddress] = $certificates->server('no');
        [$replica, $replicaAddress] = $certificates->server('no');
        $primary->call('SET', 'k', 'v');
        replicaOf($primary, $replica);
        foreach ([$primary, $replica] as $server) {
            $server->call('ACL', 'SETUSER', 'app', 'on', '>secret', '~*', '+@all');
            $server->call('ACL', 'SETUSER', 'default', '-get');
        }
        $redis = new RedisShard([[
            'host' => $primaryAddress,
            'auth' => ['app', fn () => 'secret'],
            'tls' => ['cafile' => $certificates->authority],
            'replicas' => ' ' . substr($replicaAddress, strlen('rediss://')),
        ]], ['read_from' => 'replica', 'connect_timeout' => 5 * slowdown(), 'read_timeout' => 10 * slowdown()]);
        same([0, 1], served('get', [$primary, $replica], fn () => same('v', $redis->get('k'))));
    },
    'a reader endpoint that is dead, frozen or no replica is passed over' => function () {
        $primary = new Server();
        $primary->call('SET', 'k', 'v');
        [$dead, $frozen, $stranger] = [new Server(), replicaOf($primary), new Server()];
        $dead->stop();
        $frozen->freeze();
        foreach (['replica', 'nearest'] as $from) {
            $replicas = addresses([$dead, $frozen, $stranger]);
            $redis = reading($from, $primary->address, $replicas, ['connect_timeout' => 0.5]);
            same(['v', 'v'], [$redis->get('k'), $redis->get('k')]);
        }
    },
    'without its primary a reader endpoint answers, and without either the read fails at once' => function () {
        $primary = new Server();
        $primary->call('SET', 'k', 'v');
        $replica = replicaOf($primary);
        $primary->stop();
        until('the replica has noticed', fn () => $replica->info('master_link_status') === 'down');
        $redis = reading('nearest', $primary->address, [$replica->address], ['read_timeout' => 30]);
        same('v', $redis->get('k'));
        throws(ConnectionException::class, 'refused', fn () => $redis->set('k', 'new'));
        $replica->stop();
        takes(0, 1, fn () => throws(ConnectionException::class, 'refused', fn () => $redis->get('k')));
    },
    'the nearest server gets the reads, and one worker measures for all' => function () {
        $servers = [$primary = new Server()];
        $primary->call('SET', 'k', 'v');
        array_push($servers, replicaOf($primary), replicaOf($primary));
        foreach ([0, 1, 2] as $near) {
            $proxies = array_map(fn ($server) => new Proxy($server), $servers);
            foreach ($proxies as $position => $proxy) {
                $proxy->set(delay: $position === $near ? 0 : 0.3 * slowdown());
            }
            $addresses = array_map(fn ($proxy) => $proxy->addresses[0], $proxies);
            $read = function () use ($addresses): void {
                $redis = reading('nearest', $addresses[0], array_slice($addresses, 1), ['connect_timeout' => 20]);
                array_map(fn () => same('v', $redis->get('k')), range(1, 5));
            };
            same(array_replace([0, 0, 0], [$near => 5]), served('get', $servers, $read));
            same([0], served('ping', [$primary], $read));
        }
    },
    'the nearest server under Sentinel and in a Cluster' => function () {
        $group = new Sentinels();
        $cluster = new Cluster();
        $options = ['read_from' => 'nearest', 'read_timeout' => 30];
        $seeds = addresses($cluster->primaries);
        $cases = [
            [new RedisShard([$group->address], $options), $group->primary, $group->replica],
            [RedisShard::cluster($seeds, $options), $cluster->primaries[0], $cluster->replicas[0]],
        ];
        foreach ($cases as [$redis, $primary, $replica]) {
            same([true, 1], [$redis->set('{b}k', 'v'), $redis->redis('b')->wait(1, 20000)]);
            // A paused primary is slow to answer, and still feeds its replica.
            $read = function () use ($redis, $primary): void {
                $primary->call('CLIENT', 'PAUSE', 300);
                same('v', $redis->get('{b}k'));
            };
            $replicaServes = fn () => $redis->dbSize() && served('get', [$primary, $replica], $read) === [0, 1];
            until('the replica is known', $replicaServes);
        }
    },
    'wrong reader endpoints' => function () {
        foreach ([false, '', []] as $none) {
            same(0, reading('replica', 'a', $none)->shardOf('k'));
        }
        throws(ValueError::class, 'replica 1 ("c:0")', fn () => reading('any', 'a', ['b', 'c:0']));
        throws(ValueError::class, 'the db of its primary', fn () => reading('any', 'a', ['b:6379:3']));
        $nested = [['host' => 'b', 'replicas' => 'c']];
        throws(ValueError::class, 'a plain address', fn () => reading('any', 'a', $nested));
        throws(ValueError::class, 'a proxy has no replicas', fn () => reading('any', 'a', 'b', ['proxy' => true]));
        throws(ValueError::class, 'itself', fn () => RedisShard::cluster([['host' => 'a', 'replicas' => 'b']]));
    },
    'a replica that is not in step, or is frozen, is passed over' => function () {
        foreach (['cut off', 'frozen'] as $fault) {
            $group = new Sentinels();
            $group->primary->call('SET', 'k', 'v');
            if ($fault === 'frozen') {
                $group->replica->freeze();
            } else {
                $group->primary->call('ACL', 'SETUSER', 'default', '-psync', '-sync');
                $group->replica->call('CLIENT', 'KILL', 'TYPE', 'master');
            }
            $redis = new RedisShard([$group->address], ['read_from' => 'replica', 'connect_timeout' => 0.5]);
            same([1], served('get', [$group->primary], fn () => same('v', $redis->get('k'), $fault)));
            if ($fault === 'cut off') {
                $redis->set('k', 'new');
                $group->primary->call('CLIENT', 'KILL', 'ID', $redis->client('ID'));
                same(['new', 'new'], [$redis->get('k'), $redis->get('k')]);
            }
        }
    },
    'with the primary gone, a replica answers, unless it never had the data' => function () {
        $group = new Sentinels(1);
        $group->primary->call('SET', 'k', 'v');
        $group->replicate();
        $group->primary->stop();
        until('the replica has noticed', fn () => $group->replica->info('master_link_status') === 'down');
        $redis = new RedisShard([$group->address], ['read_from' => 'replica', 'read_timeout' => slowdown()]);
        same('v', $redis->get('k'));
        array_map('unlink', glob(dirname($group->replica->socketPath) . '/*.rdb'));
        $group->replica->restart();
        throws(ConnectionException::class, 'cannot connect', fn () => $redis->get('k'));
    },
    'a plain address has no replica' => function () {
        $server = new Server();
        $redis = new RedisShard([$server->address], ['read_from' => 'replica']);
        same([true, 'v'], [$redis->set('k', 'v'), $redis->get('k')]);
        throws(ValueError::class, 'primary, replica, any', fn () => new RedisShard(['a'], ['read_from' => 'slave']));
    },
]);
?>
--EXPECT--
passed
