--TEST--
One tracking connection serves all prefixes, and passes from worker to worker
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';

needs('pcntl', 'posix');
?>
--INI--
redis_shard.cache_size=4M
--FILE--
<?php

use Support\Certificates;
use Support\Fpm;
use Support\Proxy;
use Support\Server;

require __DIR__ . '/../support/bootstrap.php';

$trackingIds = function (Server $server): array {
    preg_match_all('/^id=(\d+) .* flags=\w*t/m', $server->call('CLIENT', 'LIST'), $matches);
    return $matches[1];
};
/** A child caches two keys of each client, and ends. This process has had no listener for their servers. */
$leaveParked = function (callable ...$connects): void {
    array_map(fn ($connect) => $connect()->mset(['c:kept' => 'kept', 'c:changed' => 'old']), $connects);
    $fill = fn ($connect) => fromCache(fn () => $connect()->mget(['c:kept', 'c:changed']));
    allSucceed(forked(fn () => array_map($fill, $connects)));
};
$hasKeptEntry = function (RedisShard $redis): void {
    fromCache(fn () => $redis->exists('c:other'));
    same(0, missesOf(fn () => same('kept', $redis->get('c:kept'))));
};

scenarios([
    '100 clients with a prefix each' => function () use ($trackingIds) {
        $server = new Server();
        $tenants = array_map(fn () => bin2hex(random_bytes(4)) . ':', range(1, 100));
        $clientOf = fn (string $tenant) => caching([$server->address], ['prefix' => $tenant, 'heartbeat' => 30]);
        // All are written first, since keys can share a version.
        array_map(fn ($tenant) => $server->call('SET', "{$tenant}c:key", $tenant), $tenants);
        foreach ($tenants as $tenant) {
            fromCache(fn () => $clientOf($tenant)->get('c:key'));
        }
        $readAll = fn () => array_map(fn ($tenant) => $clientOf($tenant)->get('c:key'), $tenants);
        same(0, missesOf(fn () => same($tenants, $readAll())));
        until('one connection is left', fn () => count($trackingIds($server)) === 1);
        array_map(fn ($tenant) => $server->call('SET', "{$tenant}c:key", 'new'), $tenants);
        until('every write is seen', fn () => array_unique($readAll()) === ['new']);
    },
    'a few prefixes are tracked as they are' => function () {
        $server = new Server();
        foreach (['config:', 'page:'] as $prefix) {
            fromCache(fn () => caching([$server->address], ['cache' => ['prefixes' => $prefix]])->get("{$prefix}1"));
        }
        until('one connection is left', fn () => $server->info('tracking_clients') === '1');
        same('2', $server->info('tracking_total_prefixes'));
    },
    'a write or a SWAPDB meanwhile is seen' => function () use ($leaveParked, $hasKeptEntry, $trackingIds) {
        $server = new Server();
        $proxy = new Proxy($server);
        $connect = fn () => caching($proxy->addresses, ['heartbeat' => 30]);
        $leaveParked($connect);
        $ids = $trackingIds($server);
        $server->call('SET', 'c:changed', 'new');
        same('new', $connect()->get('c:changed'));
        $hasKeptEntry($connect());
        same([1, $ids], [count($ids), $trackingIds($server)]);

        $swapped = new Server();
        $leaveParked(fn () => caching([$swapped->address], ['heartbeat' => 30]));
        $swapped->call('SWAPDB', 0, 1);
        same(false, caching([$swapped->address], ['heartbeat' => 30])->get('c:kept'));
    },
    'over TLS, and with several servers' => function () use ($leaveParked, $hasKeptEntry) {
        $certificates = new Certificates();
        $options = ['tls' => ['cafile' => $certificates->authority], 'heartbeat' => 30];
        $all = [$certificates->server(), $certificates->server(), $certificates->server()];
        $leaveParked(...array_map(fn ($one) => fn () => caching([$one[1]], $options), $all));
        foreach (array_reverse($all) as [$server, $address]) {
            $server->call('SET', 'c:changed', 'new');
            $hasKeptEntry(caching([$address], $options));
            same('new', caching([$address], $options)->get('c:changed'));
        }
    },
    'a parked connection that the server has closed is replaced' => function () use ($leaveParked) {
        $server = new Server();
        $leaveParked(fn () => caching([$server->address]));
        same(1, $server->call('CLIENT', 'KILL', 'TYPE', 'pubsub'));
        $server->call('SET', 'c:changed', 'new');
        $read = fn () => caching([$server->address])->get('c:changed');
        same(['new', 'new'], [$read(), fromCache($read)]);
    },
    'a takeover from a frozen server holds up no reader' => function () use ($leaveParked) {
        $server = new Server();
        $proxy = new Proxy($server);
        $leaveParked(fn () => caching($proxy->addresses));
        $proxy->set(dropOpenConnections: true);
        $server->call('SET', 'c:changed', 'new');
        $redis = caching($proxy->addresses, ['persistent' => false]);
        same('new', takes(0.01, 0.3, fn () => $redis->get('c:changed')));
    },
    'it is not parked where the server could not bear the buffer' => function () use ($leaveParked) {
        $server = new Server();
        $server->call('ACL', 'SETUSER', 'ann', 'on', '>hers', '~*', '+@all', '-subscribe');
        $leaveParked(fn () => caching(["redis://ann:hers@$server->address"]));
        until('it is closed', fn () => $server->info('tracking_clients') === '0');
        $small = new Server(['--maxmemory', '64mb']);
        $leaveParked(fn () => caching([$small->address]));
        until('it is closed', fn () => $small->info('tracking_clients') === '0');
        same(0, $small->call('CLIENT', 'KILL', 'TYPE', 'pubsub'));
    },
    'php-fpm workers that end after 10 requests' => function () {
        $server = new Server();
        $fpm = new Fpm(4, ['redis_shard.cache_size' => '4M'], pool: "pm = static\npm.max_requests = 10");
        $page = $fpm->page('
            $redis = new RedisShard([$address], ["cache" => ["prefixes" => "c:"], "heartbeat" => 30]);
            array_map(fn ($number) => $redis->get("c:$number"), range(1, 100));
            echo RedisShard::stats()["cache"]["misses"];
        ', ['address' => $server->address]);
        $fpm->get($page);
        $misses = max([...$fpm->getMany($page, 400, 4)]);
        // Without the takeover there are some 6,000. A busy machine may miss some while it waits for one.
        between(100, 2000, (int) $misses);
    },
]);
?>
--EXPECT--
passed
