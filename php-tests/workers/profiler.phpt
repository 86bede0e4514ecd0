--TEST--
A sampling profiler does not end a wait
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';
needs('excimer');
if (isUnderValgrind()) {
    exit('skip Excimer leaks the frames that it samples');
}
?>
--FILE--
<?php

use Support\Server;

require __DIR__ . '/../support/bootstrap.php';

$server = new Server();
$redis = new RedisShard([$server->address], ['heartbeat' => 0.1]);
$profiler = new ExcimerProfiler();
$profiler->setPeriod(0.01);
$profiler->start();

scenarios([
    'a blocking command' => fn () => same([], takes(0.6, 0.8, fn () => $redis->blPop('none', 0.6))),
    'a queue' => fn () => same(null, takes(0.6, 0.8, fn () => $redis->queue('none')->reserve(0.6))),
    'the profiler was running' => fn () => between(1, INF, $profiler->getLog()->getEventCount()),
]);
$profiler->stop();
?>
--EXPECT--
passed
