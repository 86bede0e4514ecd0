--TEST--
RedisSentinel does what phpredis's does
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';
needs('redis');
?>
--FILE--
<?php

use Support\Scratch;
use Support\Sentinels;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

StandIn::compare(function () use (&$group) {
    $group = new Sentinels();
    return [[], [$group->sentinels[0]->port, Scratch::port()]];
}, [
    'every method' => function ($see, $port, $closedPort) {
        $sentinel = new RedisSentinel(['host' => '127.0.0.1', 'port' => $port, 'connectTimeout' => 2]);
        // The other fields are clocks.
        $steady = fn (array $record) => [array_keys($record), $record['port'], $record['flags']];
        $see(fn () => [$sentinel->ping(), $sentinel->myid(), $sentinel->flushconfig(), $sentinel->reset('none*')]);
        $see(fn () => [$steady($sentinel->master('main')), array_map($steady, $sentinel->masters())]);
        $see(fn () => [
            array_column($sentinel->slaves('main'), 'port'), array_column($sentinel->sentinels('main'), 'port'),
        ]);
        $see(fn () => [$sentinel->ckquorum('main'), $sentinel->getMasterAddrByName('main')]);
        foreach (['ckquorum', 'failover', 'getMasterAddrByName', 'master', 'sentinels', 'slaves'] as $method) {
            $see(fn () => $sentinel->$method('unknown'), $method);
        }
        $see(fn () => (new RedisSentinel(['port' => $closedPort]))->ping());
    },
]);
?>
--EXPECT--
passed
