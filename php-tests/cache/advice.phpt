--TEST--
The cache tells what it does not cover, and advises what to cache
--INI--
redis_shard.cache_size=1M
redis_shard.cache_exclude=c:never:
--FILE--
<?php

use Support\Fpm;
use Support\Process;
use Support\Server;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

const PAGE = '
    $redis = new Redis(["host" => "127.0.0.1", "port" => $port]);
    $visitor = (int) $_SERVER["QUERY_STRING"] % 20;
    $redis->setOption(Redis::OPT_PREFIX, "tenant" . $visitor % 2 . "/");
    array_map(fn ($number) => $redis->get("shop:menu:$number"), range(1, 10));
    $redis->mget(preg_replace("/^/", "shop:price:", range(1, 10)));
    $redis->get("shop:user:ann$visitor@example.com:cart");
    $redis->incr("shop:views:$visitor");
    $redis->set("shop:lock:order", 1, ["NX", "EX" => 5]);
    $session = "visit:" . str_repeat("Zy", 15) . $visitor;
    $redis->set($session, (string) $redis->get($session));
    $redis->multi()->set("job:$visitor", 1, ["NX"])->del("job:$visitor")->exec();
';

$server = new Server();
$site = function (array $settings, int $requests) use ($server): array {
    $fpm = new Fpm(3, $settings + ['redis_shard.cache_exclude' => ''], StandIn::environment());
    same([''], array_unique([...$fpm->getMany($fpm->page(PAGE, ['port' => $server->port]), $requests, 3)]));
    $report = $fpm->page('echo json_encode(RedisShard::cacheAdvice() + RedisShard::stats()["cache"]);');
    return json_decode($fpm->get($report), true);
};

scenarios([
    'an excluded prefix is never cached' => function () use ($server) {
        $redis = caching([$server->address], ['prefix' => 'app:']);
        fromCache(fn () => $redis->get('c:key'));
        neverCached(fn () => $redis->get('c:never:key'));
        neverCached(fn () => $redis->mget(['c:never:key']));
        $redis->setOption(RedisShard::OPT_CACHE, ['prefixes' => '*', 'exclude' => 'app:lock:, tmp*']);
        same(['app:lock:', 'tmp'], $redis->getOption(RedisShard::OPT_CACHE)['exclude']);
        fromCache(fn () => $redis->get('c:never:key'));
        neverCached(fn () => [$redis->get('lock:1'), $redis->pipeline()->get('tmp1')->exec()]);
    },
    'reads that no prefix covers are counted' => function () use ($server) {
        $redis = caching([$server->address]);
        $before = cacheCount('uncovered');
        $redis->get('other');
        $redis->mget(['c:key', 'a', 'b', 'c:never:key']);
        $redis->pipeline()->set('a', 1)->ttl('a')->get('c:key')->exec();
        (new RedisShard([$server->address]))->hGetAll('with no prefixes at all');
        same($before + 4, cacheCount('uncovered'));
        contains("\nredis_shard_cache_uncovered_total " . $before + 4 . "\n", RedisShard::metrics());
    },
    'the advice of all workers, with no cache' => function () use ($site) {
        $advice = $site(['redis_shard.cache_advice' => 'on', 'redis_shard.cache_size' => 0], 600);
        same([['shop:'], ['shop:lock:', 'shop:views:']], [$advice['prefixes'], $advice['exclude']]);
        $reasons = [
            'job:' => 'looks like locks', 'shop:' => 'mostly read', 'shop:lock:' => 'looks like locks',
            'shop:menu:' => 'under a wider prefix', 'shop:price:' => 'under a wider prefix',
            'shop:user:' => 'under a wider prefix', 'shop:views:' => 'mostly written, like a limiter or a counter',
            'visit:' => 'looks like sessions',
        ];
        same($reasons, array_map(fn ($group) => $group['why'], $advice['groups']));
        ['reads' => $reads, 'writes' => $writes, 'hits' => $hits, 'bytes' => $bytes] = $advice['groups']['shop:menu:'];
        between(5000, 7000, $reads);
        same([0, 0, $reads * strlen("$-1\r\n")], [$writes, $hits, $bytes]);
    },
    'following it gives hits, which it counts too' => function () use ($site) {
        $advice = $site([
            'redis_shard.cache_advice' => 'on', 'redis_shard.cache_size' => '1M',
            'redis_shard.cache_prefixes' => 'shop:', 'redis_shard.cache_exclude' => '"shop:lock:, shop:views:"',
        ], 300);
        same([['shop:'], 300], [$advice['prefixes'], $advice['uncovered']]);
        foreach (['shop:menu:', 'shop:price:'] as $prefix) {
            between(0.5, 1, $advice['groups'][$prefix]['hits'] / $advice['groups'][$prefix]['reads']);
        }
    },
    'it is off by default, and is read at start-up' => function () use ($server) {
        caching([$server->address])->mget(preg_replace('/^/', 'c:', range(1, 50)));
        same(['prefixes' => [], 'exclude' => [], 'groups' => []], RedisShard::cacheAdvice());
        same(false, ini_set('redis_shard.cache_advice', '1'));
    },
    'a few calls are counted exactly' => function () use ($server) {
        $output = Process::php('
            $redis = new RedisShard([$address]);
            foreach (range(1, 30) as $number) {
                $redis->set("config:$number", "abc");
                $redis->pipeline()->get("config:$number")->strlen("config:$number")->get("config:$number")->exec();
            }
            echo json_encode(RedisShard::cacheAdvice()["groups"]["config:"]);
        ', ['address' => $server->address], ['redis_shard.cache_advice' => 1])->finish();
        same('{"reads":90,"writes":30,"hits":0,"bytes":660,"advised":true,"why":"mostly read"}', $output);
    },
]);
?>
--EXPECT--
passed
