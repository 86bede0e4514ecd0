--TEST--
RedisArray does what phpredis's does
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';
needs('redis');
?>
--FILE--
<?php

use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

function first_letter(string $key): string
{
    return $key[0];
}

function by_length(string $key): int
{
    return strlen($key) % 3;
}

/** Each host's keys. */
function contents(array $hosts): array
{
    return array_map(function (string $host): array {
        $keys = (new RedisShard([$host]))->keys('*');
        sort($keys);
        return $keys;
    }, $hosts);
}

$keys = [...array_map(fn ($number) => "key:$number", range(0, 60)), '{a}b', 'a{b', '{}x', 'x{a}{b}', '17', "\0"];

$startServers = function (): array {
    $servers = servers(3);
    return [$servers, [addresses($servers)]];
};

StandIn::compare($startServers, [
    'every command that has one key' => function ($see, $hosts) {
        $inspector = new RedisShard($hosts, ['errors' => 'silent', 'distribution' => 'redis-array']);
        $isByKey = fn ($example) => is_string($example->arguments[0] ?? null) && $example->arguments[0][0] === '@'
            && !$example->isForNode && method_exists('Redis', $example->method)
            // five.phpt has this method, which phpredis 6 sends to one host only.
            && $example->method !== 'delete';
        StandIn::seeExamples($see, new RedisArray($hosts, ['read_timeout' => 2]), $inspector, $isByKey);
    },
    'placement' => function ($see, $hosts) use ($keys) {
        $layouts = [
            [], ['consistent' => true], ['algorithm' => 'md5'], ['algorithm' => 'sha1', 'consistent' => true],
            ['algorithm' => 'fnv132'], ['algorithm' => 'unknown'], ['function' => 'first_letter'],
            ['distributor' => 'by_length'], ['function' => fn ($key) => strrev($key), 'consistent' => true],
        ];
        foreach ($layouts as $options) {
            $array = new RedisArray($hosts, $options);
            $see(fn () => array_map($array->_target(...), $keys), json_encode($options));
            $see(fn () => [$array->_hosts(), $array->_function(), $array->_distributor(), $array->_continuum()]);
        }
    },
    'calls on several hosts' => function ($see, $hosts) use ($keys) {
        $array = new RedisArray($hosts);
        $see(fn () => [$array->mset(array_combine($keys, $keys)), contents($hosts)]);
        $see(fn () => $array->mget([...array_reverse($keys), 'missing', 17]));
        $see(fn () => [$array->del(array_slice($keys, 5, 30)), $array->unlink('key:0', 'key:1'), contents($hosts)]);
        $see(fn () => [$array->ping(), $array->keys('key:2'), array_map('gettype', $array->info())]);
        $see(fn () => [$array->setOption(Redis::OPT_SERIALIZER, 1), $array->getOption(Redis::OPT_SERIALIZER)]);
        $see(fn () => [$array->setOption(Redis::OPT_PREFIX, 'p:'), $array->mset(['a' => [1], 'd' => 2])]);
        $see(fn () => [$array->mget(['a', 'd']), $array->get('a'), contents($hosts)]);
        $see(fn () => [$array->select(2), $array->get('a'), $array->flushdb(), $array->select(0), $array->get('a')]);
        $see(fn () => [$array->flushall(), contents($hosts)]);
    },
    'one host at a time' => function ($see, $hosts) {
        $array = new RedisArray($hosts, ['lazy_connect' => true]);
        $host = $array->_target('{t}');
        $see(fn () => [$array->_instance($host)->getPort(), $array->_instance('other'), $array->exec()]);
        $see(fn () => $array->multi($host)->set('{t}a', 1)->incr('{t}a')->mget(['{t}a'])->exec());
        $see(fn () => $array->multi($host, Redis::PIPELINE)->get('{t}a')->del('{t}b')->exec());
        $see(fn () => [$array->multi($host)->del('{t}a')->discard(), $array->get('{t}a'), $array->multi('other')]);
        $see(fn () => [
            $array->watch('{t}a'), (new RedisArray($hosts))->incr('{t}a'), $array->multi($host)->get('{t}a')->exec(),
        ]);
        $see(fn () => [$array->scan($cursor, $host), $cursor]);
        $see(fn () => [$array->hSet('h', 'f', 1), $array->hscan('h', $cursor), $cursor]);
    },
    'a host is added' => function ($see, $hosts) use ($keys) {
        foreach ([true, false] as $index) {
            $before = array_slice($hosts, 0, 2);
            $old = new RedisArray($before, ['index' => $index]);
            array_map(fn ($key) => $old->set($key, $key), array_slice($keys, 0, 40));
            $old->hSet('hash', 'f', 1);
            $see(fn () => contents($hosts));
            $new = new RedisArray($hosts, ['previous' => $before, 'index' => $index]);
            $see(fn () => [array_map(fn ($key) => $new->get($key), $keys), $new->hGetAll('hash')]);
            $new->_rehash();
            // phpredis starts an index here, also where none was asked for.
            $counts = fn (string $key) => $index || $key !== '__phpredis_array_index__';
            $see(fn () => array_map(fn ($keys) => array_values(array_filter($keys, $counts)), contents($hosts)));
            $new->flushall();
        }
    },
    'arrays in php.ini' => function ($see, $hosts) use ($keys) {
        ini_set('redis.arrays.names', 'users,friends');
        ini_set('redis.arrays.hosts', http_build_query(['users' => $hosts, 'friends' => array_reverse($hosts)]));
        ini_set('redis.arrays.functions', 'users=first_letter');
        ini_set('redis.arrays.consistent', 'friends=1');
        foreach (['users', 'friends'] as $name) {
            $array = new RedisArray($name);
            $see(fn () => [$array->_hosts(), $array->_function(), array_map($array->_target(...), $keys)]);
        }
    },
], [
    'a key that has not moved yet is neither split nor brought back' => function ($hosts) {
        $before = array_slice($hosts, 0, 2);
        $old = new RedisArray($before);
        $new = new RedisArray($hosts, ['previous' => $before]);
        foreach (range(0, 20) as $number) {
            $old->rPush("list$number", 'old');
            $old->set("gone$number", 1);
            same([2, ['old', 'new']], [$new->rPush("list$number", 'new'), $new->lRange("list$number", 0, -1)]);
            same([1, false], [$new->del("gone$number"), $new->get("gone$number")]);
        }
    },
    '_rehash() takes one server to several' => function ($hosts) use ($keys) {
        (new RedisShard([$hosts[0]]))->mset(array_combine($keys, $keys));
        (new RedisArray($hosts, ['consistent' => true, 'previous' => [$hosts[0]]]))->_rehash();
        same($keys, (new RedisArray($hosts, ['consistent' => true]))->mget($keys));
        array_map(fn (array $own) => between(1, count($keys) - 2, count($own)), contents($hosts));
    },
    'an array that its own callback holds is collected' => function ($hosts) {
        $holder = new stdClass();
        $holder->array = new RedisArray($hosts, ['function' => fn ($key) => $holder ? $key : '']);
        $holder->array->ping();
        $weak = WeakReference::create($holder);
        unset($holder);
        gc_collect_cycles();
        same(null, $weak->get());
        poolHas(0);
    },
]);
?>
--EXPECT--
passed
