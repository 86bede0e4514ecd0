--TEST--
Prefixes and serializers store what phpredis stores
--FILE--
<?php

use Support\Server;

require __DIR__ . '/../support/bootstrap.php';

class Point
{
    public $x = 1;
}

$server = new Server();
$values = [null, true, false, 0, -7, 1.5, '', 'a<b>/é', '12', [], [1, 'k' => [2.25, null]], new Point()];

scenarios([
    'each reads what the other wrote, and the bytes are equal' => function () use ($server, $values) {
        foreach (['php' => 1, 'igbinary' => 2, 'msgpack' => 3, 'json' => 4] as $name => $code) {
            $ours = new RedisShard([$server->address], ['prefix' => 'p:', 'serializer' => $name]);
            $theirs = new Redis();
            $theirs->connect('127.0.0.1', $server->port);
            $theirs->setOption(Redis::OPT_PREFIX, 'p:');
            $theirs->setOption(Redis::OPT_SERIALIZER, $code);
            foreach ($values as $value) {
                $ours->set('ours', $value);
                $theirs->set('theirs', $value);
                same($server->call('GET', 'p:theirs'), $server->call('GET', 'p:ours'), $name);
                same(serialize($theirs->get('ours')), serialize($ours->get('theirs')), $name);
            }
            foreach (['plain', 'a:b;', '12', ''] as $foreign) {
                $server->call('SET', 'p:raw', $foreign);
                $expected = $name === 'json' && $foreign === '12' ? 12 : $foreign;
                same([], noticesOf(fn () => same($expected, $ours->get('raw'), $name)));
            }
        }
    },
    'setOption() takes the constants of phpredis' => function () use ($server) {
        foreach ((new ReflectionClass(RedisShard::class))->getConstants() as $name => $value) {
            same(['OPT_CACHE' => 1000, 'REDIS_VECTORSET' => 7][$name] ?? constant("Redis::$name"), $value, $name);
        }
        $redis = new RedisShard([$server->address]);
        $node = $redis->redis('k');
        same([true, true], [$redis->setOption(Redis::OPT_SERIALIZER, 1), $redis->setOption(Redis::OPT_PREFIX, 'q:')]);
        same([true, 'a:0:{}', 'q:'], [$node->set('k', []), $server->call('GET', 'q:k'), $node->getOption(2)]);
        same(['q:k', 'i:1;', 1], [$redis->_prefix('k'), $redis->_serialize(1), $redis->_unserialize('i:1;')]);
        $redis->setOption(Redis::OPT_REPLY_LITERAL, true);
        $redis->setOption(Redis::OPT_NULL_MULTIBULK_AS_NULL, true);
        same(['PONG', null], [$redis->rawCommand('PING'), $redis->blPop('none', 0.01)]);
        throws(ValueError::class, 'one of none, lzf, zstd, lz4', fn () => $redis->setOption(Redis::OPT_COMPRESSION, 4));
    },
    'the classes that are built can be restricted' => function () use ($server) {
        $server->call('SET', 'objects', serialize([new Point(), new stdClass()]));
        $classes = fn ($allowed) => array_map('get_class', (new RedisShard(
            [$server->address],
            ['serializer' => 'php', 'allowed_classes' => $allowed]
        ))->get('objects'));
        same(['Point', 'stdClass'], $classes(true));
        same(['Point', '__PHP_Incomplete_Class'], $classes(['\point']));
        same(['__PHP_Incomplete_Class', '__PHP_Incomplete_Class'], $classes(false));
    },
    'a value that cannot be serialized writes nothing' => function () use ($server) {
        $redis = new RedisShard([$server->address], ['serializer' => 'json']);
        throws(JsonException::class, 'UTF-8', fn () => $redis->mset(['first' => 1, 'second' => "\xff"]));
        same(0, $redis->exists('first', 'second'));
    },
    'what __wakeup() does to errors and Fibers is its own affair' => function () {
        $server = new Support\Server();
        $redis = new RedisShard([$server->address], ['serializer' => 'php']);
        array_map(fn ($deed) => $redis->set($deed, new Support\Waker($deed)), ['warns', 'suspends', 'sets']);
        same([[E_USER_NOTICE, 'x'], [E_WARNING, 'Undefined variable $none']], noticesOf(fn () => $redis->get('warns')));
        $fiber = new Fiber(fn () => $redis->get('suspends'));
        $fiber->start();
        same([[E_WARNING, 'Undefined variable $none']], noticesOf(fn () => $none));
        $fiber->resume();
        same(Support\Waker::class, $fiber->getReturn()::class);
        $redis->get('sets');
        // Reading an undefined variable raises a warning, for the handler that __wakeup() has set.
        $ignored = $undefined;
        $handledLevel = $GLOBALS['handledLevel'] ?? null;
        restore_error_handler();
        same(E_WARNING, $handledLevel);
        $server->call('SET', 'broken', 'a:1:{');
        same([], noticesOf(fn () => same('a:1:{', $redis->get('broken'))));
    },
    "json leaves the program's json_last_error()" => function () {
        $server = new Support\Server();
        $redis = new RedisShard([$server->address], ['serializer' => 'json']);
        $server->call('SET', 'text', 'not json');
        json_decode('[[1]]', true, 1);
        same([true, [1], 'not json'], [$redis->set('list', [1]), $redis->get('list'), $redis->get('text')]);
        same(JSON_ERROR_DEPTH, json_last_error());
    },
]);
?>
--SKIPIF--
<?php
require __DIR__ . '/../support/bootstrap.php';
needs('redis', 'igbinary', 'msgpack');
?>
--EXPECT--
passed
