--TEST--
A write costs the cache only the entries that it may have changed
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';

needs('pcntl');
?>
--INI--
redis_shard.cache_size=4M
--FILE--
<?php

use Support\Server;
use Support\Twemproxy;

require __DIR__ . '/../support/bootstrap.php';

const ANY_KEY = 'redis.call("SET", ARGV[1], ARGV[2]) return 1';

[$cached, $other] = servers(2);
// With a long heartbeat, a slow machine causes no miss.
$reader = caching([$cached->address], ['heartbeat' => 30]);
$missesBeside = function (callable $write) use ($reader): int {
    // The server's invalidation of this write must not come later, and count as a miss.
    fromCache(fn () => $reader->get('c:key'));
    $invalidations = cacheCount('invalidations');
    $reader->set('c:key', 'kept');
    until('the write is announced', fn () => cacheCount('invalidations') > $invalidations);
    fromCache(fn () => $reader->get('c:key'));
    return missesOf(function () use ($reader, $write) {
        for ($round = 0; $round < 20; $round++) {
            $write();
            same('kept', $reader->get('c:key'));
        }
    });
};

scenarios([
    'a flush, a script or an unknown command on another server' => function () use ($other, $missesBeside) {
        $writer = new RedisShard([$other->address]);
        same(0, $missesBeside($writer->flushAll(...)));
        same(0, $missesBeside(fn () => (new RedisShard([$other->address]))->eval(ANY_KEY, ['c:key', 'other'])));
        same(0, $missesBeside(fn () => $writer->multi()->eval(ANY_KEY, ['c:key', 'other'])->exec()));
        same(0, $missesBeside(fn () => $writer->rawCommand('JSON.SET', 'c:json', '$', 1)));
    },
    'that server may be cached too, and may be a shard of the same client' => function () {
        $servers = servers(2);
        $redis = caching(addresses($servers), ['heartbeat' => 30]);
        [$first, $second] = [keyOn($redis, 0, 'c:'), keyOn($redis, 1, 'c:')];
        $redis->mset([$first => 'old', $second => 'old']);
        fromCache(fn () => $redis->mget([$first, $second]));
        $redis->nodes()[1]->eval(ANY_KEY, [$second, 'new']);
        same([0, 'new'], [missesOf(fn () => $redis->get($first)), $redis->get($second)]);
        $redis->nodes()[1]->flushDB();
        same([0, false], [missesOf(fn () => $redis->get($first)), $redis->get($second)]);
    },
    'a raw command that names its keys' => function () use ($reader, $missesBeside) {
        same(0, $missesBeside(fn () => $reader->rawCommand('XADD', 'log', '*', 'field', 'value')));
        same(0, $missesBeside(fn () => $reader->rawCommand('XTRIM', 'log', 'MAXLEN', 1)));
    },
    'a script that writes only its KEYS' => function () use ($reader, $missesBeside) {
        same(0, $missesBeside(fn () => $reader->eval('return redis.call("INCR", KEYS[1])', ['c:count'], 1)));
        between(1, 20, $missesBeside(fn () => $reader->eval(ANY_KEY, ['c:count', 1])));
    },
    'a writer that cannot learn which server it has stops the hits of all' => function () use ($cached) {
        $cached->call('ACL', 'SETUSER', 'blind', 'on', '>secret', '~*', '+@all', '-info');
        $twemproxy = new Twemproxy($cached);
        $proxy = new Support\Proxy($cached);
        $blind = ['auth' => ['blind', 'secret']];
        $writers = [[$twemproxy->address, []], [$twemproxy->address, ['proxy' => true]], [$cached->socketPath, $blind]];
        // The reader's invalidations come late.
        $reader = caching($proxy->addresses);
        foreach ($writers as [$address, $options]) {
            $proxy->set();
            $reader->set('c:key', 'old');
            until('it is cached', fn () => fromCache(fn () => $reader->get('c:key')) === 'old');
            $proxy->set(delay: 0.05);
            same(1, (new RedisShard([$address], $options))->eval(ANY_KEY, ['any', 'c:key', 'new'], 1));
            same('new', $reader->get('c:key'));
        }
    },
    'asking which server it is makes no call fail' => function () use ($reader) {
        fromCache(fn () => $reader->get('c:key'));
        [$slow, $healthy, $frozen] = $servers = servers(3);
        $proxy = new Support\Proxy($slow);
        $proxy->set(delay: 0.6);
        same(1, (new RedisShard($proxy->addresses, ['read_timeout' => 1.15]))->eval(ANY_KEY, ['a', 1]));
        $healthy->call('SET', 'a', 1);
        $frozen->freeze();
        $redis = new RedisShard(addresses([$healthy, $frozen]), ['read_timeout' => 0.3]);
        holds(is_object(outcomeOf($redis->flushAll(...))), 'the frozen shard was flushed');
        until('the healthy shard is flushed', fn () => $healthy->call('DBSIZE') === 0);
    },
    'a flush or a script is seen after the address has moved to another server' => function () {
        $writes = [fn ($redis) => $redis->flushAll(), fn ($redis) => $redis->eval(ANY_KEY, ['c:key', 'new'])];
        foreach ($writes as $write) {
            [$old, $new] = servers(2);
            $proxy = new Support\Proxy($old);
            $old->call('SET', 'c:key', 'old');
            fromCache(fn () => caching($proxy->addresses)->get('c:key'));
            $proxy->set(divertTo: $new->address);
            $write($redis = caching($proxy->addresses));
            same($new->call('GET', 'c:key') ?? false, $redis->get('c:key'));
        }
    },
    'a flush is seen before its pipeline has ended' => function () {
        $server = new Server();
        $proxy = new Support\Proxy($server);
        $redis = caching($proxy->addresses, ['heartbeat' => 30]);
        $redis->set('c:key', 'old');
        fromCache(fn () => $redis->get('c:key'));
        $proxy->set(delay: 0.2);
        $writer = forked(fn () => $redis->pipeline()->flushAll()->blPop(['go'], 30)->exec());
        until('the flush has run', fn () => $server->call('DBSIZE') === 0);
        same(false, $redis->get('c:key'));
        $server->call('RPUSH', 'go', 1);
        allSucceed($writer);
    },
    'a tracking connection that cannot learn its server obeys every barrier' => function () {
        $server = new Server();
        $server->call('ACL', 'SETUSER', 'blind', 'on', '>secret', '~*', '&*', '+@all', '-info');
        $proxy = new Support\Proxy($server);
        $reader = caching($proxy->addresses, ['auth' => ['blind', 'secret']]);
        same(false, fromCache(fn () => $reader->get('c:key')));
        $proxy->set(delay: 0.05);
        (new RedisShard([$server->address]))->eval(ANY_KEY, ['c:key', 'new']);
        same('new', $reader->get('c:key'));
    },
]);
?>
--EXPECT--
passed
