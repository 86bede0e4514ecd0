--TEST--
Sessions pass between phpredis's handlers and ours
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';
needs('redis');
?>
--FILE--
<?php

use Support\Cluster;
use Support\Process;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

StandIn::enter();

function onPhpredis(string $code): Process
{
    return new Process([PHP_BINARY, '-ddisplay_errors=1', '-r', $code], StandIn::realEnvironment());
}

/** phpredis writes many sessions, we read and change them, and it reads them again. */
function exchange(string $path, string $theirHandler, string $compression = 'none'): void
{
    $settings = ['redis.session.compression' => $compression, 'redis_shard.session.compression' => $compression];
    foreach (['redis_shard', $theirHandler] as $handler) {
        $ids = array_map(fn () => session_create_id(), range(1, 40));
        $visitAll = fn (string $changes) => onPhpredis(sessionCode($path, $settings, $theirHandler)
            . 'echo json_encode(array_map(fn ($id) => visit($id, ' . $changes . '), ' . var_export($ids, true) . '));');
        $visitAll('["id" => $id]')->finish();
        useSessions($path, $settings, $handler);
        foreach ($ids as $id) {
            same(['id' => $id], visit($id, ['by' => 'us']), "$handler, $compression:");
        }
        same(json_encode(array_map(fn ($id) => ['by' => 'us', 'id' => $id], $ids)), $visitAll('[]')->finish());
        session_id('');
    }
}

[$one, $two, $three] = addresses($servers = servers(3));

scenarios([
    'weights, prefixes, dbs and compression' => function () use ($one, $two, $three) {
        $path = "tcp://$one?weight=2&prefix=a:, tcp://$two/5 tcp://$three?weight=4&database=3";
        array_map(fn ($compression) => exchange($path, 'redis', $compression), ['none', 'lzf', 'zstd', 'lz4']);
    },
    'a Cluster' => function () {
        $cluster = new Cluster(false);
        exchange('seed[]=' . implode('&seed[]=', addresses($cluster->primaries)), 'rediscluster');
    },
    'each waits for the other\'s lock' => function () use ($one) {
        $settings = ['redis.session.locking_enabled' => 1, 'redis.session.lock_retries' => 5];
        $start = sessionCode("tcp://$one", $settings, 'redis') . 'session_id("one");';
        useSessions("tcp://$one", $settings, 'redis');
        [session_id('one'), session_start()];
        contains('Failed to acquire session lock', onPhpredis("$start session_start();")->finish());
        session_write_close();
        ($holder = onPhpredis("$start session_start(); echo 'locked'; fgets(STDIN);"))->awaitOutput('locked');
        contains("kept the session's lock for 0.1 s", warningsOf(fn () => same(null, visit('one'))));
    },
    'the handler redis has phpredis\'s settings and leniency' => function () use ($servers, $one) {
        $servers[0]->call('FLUSHALL');
        useSessions("tcp://$one?unknown=1", ['redis.session.early_refresh' => 1], 'redis');
        visit('one', ['a' => 1]);
        [$servers[0]->call('EXPIRE', 'PHPREDIS_SESSION:one', 10), $servers[0]->call('CONFIG', 'RESETSTAT')];
        same([['a' => 1], ['getex' => 1]], [visit('one'), $servers[0]->commandCounts()]);
        between(1400, 1440, $servers[0]->call('TTL', 'PHPREDIS_SESSION:one'));
    },
]);
?>
--EXPECT--
passed
