--TEST--
Laravel's and Symfony's caches, and PHP's sessions, on an alias
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';
needsFrameworks();
?>
--FILE--
<?php

use Illuminate\Foundation\Application;
use Support\Aliases;
use Support\Cluster;
use Support\Manual;
use Support\Process;
use Support\Server;
use Symfony\Component\Cache\Adapter\RedisAdapter;
use Symfony\Component\Cache\Adapter\TagAwareAdapter;

require __DIR__ . '/../support/bootstrap.php';

Aliases::enter(Manual::blocks('docs/frameworks.md', 'ini', ['%1', '%2', '%3'])[1] . '
    redis_shard.alias.cache = "%1, %2, %3"
    redis_shard.alias.big = "seed[]=%4"
');
error_reporting(E_ALL & ~E_DEPRECATED);
ob_start();
require Manual::library('Illuminate');
require_once Manual::library('Symfony/Component/Cache');
// Debian's autoloader misses the class in this file, whose name is not UTF-8.
$wrapper = dirname(Manual::library('Symfony/Component/Cache')) . '/Traits/ValueWrapper.php';
if (is_file($wrapper)) {
    require_once $wrapper;
}

$shards = servers(3);
$cluster = new Cluster(false);
$names = array_map(fn (int $number) => "name$number", range(1, 40));
$usedCount = fn (array $servers, int $db = 0) => count(array_filter(
    $servers,
    fn (Server $server) => $server->callIn($db, 'DBSIZE') > 0
));
$laravel = function (): Application {
    if (isUnderValgrind()) {
        throw new Support\Skipped("Laravel's statics keep its cycles until the end, and valgrind calls them leaks");
    }
    $app = new Application();
    $connection = ['host' => 'redis', 'port' => '6379', 'password' => null, 'database' => '1', 'name' => 'shop'];
    $app->instance('config', new Illuminate\Config\Repository([
        'database' => [
            'redis' => ['client' => 'phpredis', 'options' => ['prefix' => 'shop_'], 'default' => $connection],
        ],
        'cache' => ['default' => 'redis', 'prefix' => 'cache', 'stores' => ['redis' => ['driver' => 'redis']]],
        'queue' => ['default' => 'redis', 'connections' => ['redis' => ['driver' => 'redis', 'queue' => 'default']]],
    ]));
    foreach (['Redis\Redis', 'Cache\Cache', 'Queue\Queue'] as $part) {
        $app->register("Illuminate\\{$part}ServiceProvider");
    }
    return $app;
};

scenarios([
    "Laravel's cache" => function () use ($laravel, $names, $usedCount, $shards) {
        $cache = $laravel()['cache']->store();
        $values = array_combine($names, range(1, 40));
        same(true, $cache->putMany($values, 100));
        same([$values, 3], [array_map('intval', $cache->many($names)), $usedCount($shards, 1)]);
        foreach ($names as $name) {
            $cache->tags(['news', $name])->put($name, [$name], 100);
            same([false, true], [$cache->add($name, 0, 9), $cache->add("$name:n", 1, 9)]);
            same(2, $cache->increment("$name:n"));
            $lock = $cache->lock($name . ':lock', 10);
            same([true, false, true], [$lock->get(), $cache->lock($name . ':lock', 10)->get(), $lock->release()]);
        }
        $tagged = fn () => array_filter(array_map(fn ($name) => $cache->tags(['news', $name])->get($name), $names));
        same(40, count($tagged()));
        $cache->tags('news')->flush();
        same([[], true, 0], [$tagged(), $cache->flush(), $usedCount($shards, 1)]);
    },
    "Laravel's queues" => function () use ($laravel, $names) {
        $queue = $laravel()['queue']->connection();
        foreach ($names as $name) {
            $queue->pushRaw(json_encode(['id' => $name, 'attempts' => 0]), $name);
            $job = $queue->pop($name);
            $job->release();
            same([$name, 1, 2], [$job->getJobId(), $queue->size($name), $queue->pop($name)->attempts()]);
        }
    },
    "Symfony's cache" => function () use ($names, $usedCount, $shards, $cluster) {
        foreach (['redis://cache' => $shards, 'redis://big:6379?lazy=1' => $cluster->primaries] as $dsn => $servers) {
            $pool = new RedisAdapter(RedisAdapter::createConnection($dsn), 'app');
            $cache = new TagAwareAdapter($pool, null, 0);
            foreach ($names as $number => $name) {
                $cache->saveDeferred($cache->getItem($name)->set([$name])->tag($number % 2 ? 'odd' : 'even'));
            }
            $hits = fn () => count(array_filter([...$cache->getItems($names)], fn ($item) => $item->isHit()));
            same([true, 40], [$cache->commit(), $hits()]);
            same([true, 20], [$cache->invalidateTags(['odd']), $hits()]);
            same([true, 19], [$cache->deleteItems(['name1', 'name2']), $hits()]);
            $sizes = fn () => array_map(fn (Server $server) => $server->call('DBSIZE') > 0, $servers);
            same([[true, true, true], true, [false, false, false]], [$sizes(), $pool->clear(), $sizes()]);
        }
    },
    'sessions' => function () use ($names, $shards) {
        $locking = ['redis.session.locking_enabled' => 1];
        foreach (['tcp://cache:6379', 'cache', 'tcp://cache?database=2&prefix={s}', 'tcp://big'] as $path) {
            foreach (['redis_shard' => [], 'redis' => ['by' => 'redis_shard']] as $handler => $expected) {
                useSessions($path, $locking, $handler);
                same(array_fill(0, 40, $expected), array_map(fn ($id) => visit($id, ['by' => $handler]), $names));
            }
            if ($path === 'cache' || $path === 'tcp://cache:6379') {
                same(40, Aliases::connect('cache')->del(preg_replace('/^/', 'PHPREDIS_SESSION:', $names)));
            }
        }
    },
    "a session's lock is beside the session, and keeps requests apart" => function () use ($names) {
        useSessions('tcp://cache');
        foreach ($names as $id) {
            session_id($id);
            session_start();
            same(1, Aliases::connect('cache')->exists("{PHPREDIS_SESSION:$id}_LOCK"));
            session_write_close();
        }
        $code = sessionCode('tcp://cache') . 'for ($n = 100; $n--; session_write_close()) {
            session_id("counter");
            session_start();
            $_SESSION["n"] = ($_SESSION["n"] ?? 0) + 1;
        }';
        array_map(fn (Process $process) => same('', $process->finish()), [Process::php($code), Process::php($code)]);
        same(['n' => 200], visit('counter'));
    },
]);
?>
--EXPECT--
passed
