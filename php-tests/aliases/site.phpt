--TEST--
A site that knows one host runs on three shards, gets a fourth, and outlasts a frozen one, by php.ini alone
--FILE--
<?php

use Support\Aliases;
use Support\Fpm;
use Support\ObjectCache;
use Support\Process;
use Support\Proxy;
use Support\Server;

require __DIR__ . '/../support/bootstrap.php';

$servers = servers(4, '--databases', '4');
$list = addresses($servers);
$alias = fn (array $addresses) => 'redis_shard.alias.cache = "' . implode(', ', $addresses) . "\"\n";
$growing = fn (array $addresses) => $alias($addresses) . "redis_shard.alias.cache.handover = on\n"
    . 'redis_shard.alias.cache.previous = "' . implode(', ', array_slice($addresses, 0, 3)) . "\"\n";
$onThree = Aliases::environment($alias(array_slice($list, 0, 3)));
$onBoth = Aliases::environment($growing($list));
$onFour = Aliases::environment($alias($list));

$start = function (array $environment, string $code): Process {
    $bootstrap = var_export(__DIR__ . '/../support/bootstrap.php', true);
    return new Process([PHP_BINARY, '-r', "require $bootstrap; use Support\\ObjectCache; $code"], $environment);
};
$run = fn (array $environment, string $code) => $start($environment, $code)->finish();
$command = fn (array $environment, string ...$words) => new Process(
    [PHP_BINARY, __DIR__ . '/../../bin/redis-shard.php', ...$words],
    $environment
);
$sizes = fn (int $db = 0) => array_map(fn (Server $server) => $server->callIn($db, 'DBSIZE'), $servers);
$empty = fn () => array_map(fn (Server $server) => $server->call('FLUSHALL'), $servers);
$page = fn (string $group, string $value, int $db = 0) => "echo json_encode(array_count_values(
    (new ObjectCache($db))->remember('$group', range(1, 300), fn () => '$value')));";

scenarios([
    'an edit shows at once, and flushes reach every shard' => function () use ($run, $onThree, $page, $sizes) {
        same('{"old":300}{"old":300}', $run($onThree, $page('posts', 'old') . $page('terms', 'old')));
        same([3, 600], [count(array_filter($sizes())), array_sum($sizes())]);
        $edit = '(new ObjectCache())->redis->del("wp:posts:1");';
        same('{"new":1,"old":299}', $run($onThree, $edit . $page('posts', 'new')));
        same('300', $run($onThree, 'echo (new ObjectCache())->flushGroup("posts");'));
        same('{"newer":300}{"old":300}', $run($onThree, $page('posts', 'newer') . $page('terms', 'newer')));
        same(['1', [0, 0, 0, 0]], [$run($onThree, 'echo (new ObjectCache())->redis->flushDB();'), $sizes()]);
    },
    'a shard is added under load' => function () use ($empty, $run, $start, $command, $onThree, $onBoth, $onFour) {
        $empty();
        // Each visitor edits keys of its own, and then must see the edit in a new request.
        $visitor = fn (int $db, string $group) => "stream_set_blocking(STDIN, false);
            for (\$edit = 1; !fgets(STDIN); \$edit++) {
                \$cache = new ObjectCache($db);
                \$edit % 2 ? \$cache->flushGroup('$group')
                    : \$cache->redis->del(preg_replace('/^/', 'wp:$group:', range(1, 40)));
                \$cache->remember('$group', range(1, 40), fn () => \"edit \$edit\");
                \$seen = (new ObjectCache($db))->remember('$group', range(1, 40), fn () => '');
                same(array_fill(1, 40, \"edit \$edit\"), \$seen);
                echo \$edit === 1 ? 'started' : '';
            }";
        $sessions = sessionCode('tcp://cache:6379?database=1');
        $fill = fn (string $value) => "foreach ([0, 2] as \$db) {
            \$values = (new ObjectCache(\$db))->remember('kept', range(1, 1500), fn () => '$value');
            echo count(array_keys(\$values, 'kept'));
        }";
        $run($onThree, $fill('kept'));
        $load = [
            $start($onBoth, $visitor(0, 'posts')), $start($onBoth, $visitor(2, 'terms')),
            $start($onBoth, "ob_start(); $sessions stream_set_blocking(STDIN, false);
                for (\$round = 0; !fgets(STDIN); \$round++) {
                    foreach (range(1, 20) as \$id) {
                        same(\$round ? ['round' => \$round - 1] : [], visit(\"visitor\$id\", ['round' => \$round]));
                    }
                    fwrite(STDOUT, \$round === 0 ? 'started' : '');
                }"),
        ];
        array_map(fn (Process $process) => $process->awaitOutput('started'), $load);
        $output = $command($onBoth, 'rebalance', 'cache', '--yes', '--keys-per-second=1000')->finish();
        contains('Handed over the dbs 0, 1, 2, 3', $output);
        foreach ($load as $process) {
            $process->write("stop\n");
            same('started', $process->finish());
        }
        same('15001500', $run($onFour, $fill('lost')));
        $count = 'echo count(array_filter(array_map(fn ($id) => visit("visitor$id"), range(1, 20))));';
        same('20', $run($onFour, $sessions . $count));
        contains($GLOBALS['list'][3], $command($onFour, 'status', 'cache', '--db', '2')->finish());
    },
    'a flush reaches a key that is on its way' => function () use ($empty, $run, $start, $growing, $servers, $list) {
        $proxy = new Proxy($servers[3]);
        $environment = Aliases::environment($growing([...array_slice($list, 0, 3), $proxy->addresses[0]]));
        $isLeaving = fn (Server $server) => $server->call('KEYS', '_rs:leaving:*');
        foreach (['->flushGroup("posts")', '->redis->flushDB()'] as $flush) {
            for ($step = 1, $stalls = 0; $stalls < 2; $step++) {
                $empty();
                $proxy->set();
                $run($environment, '(new ObjectCache())->remember("posts", range(1, 40), fn () => "old");
                    RedisShard::alias("cache")->handOver();');
                $proxy->set(at: $step, action: 'hold');
                $mover = $start($environment, 'RedisShard::alias("cache")->rebalance();');
                until('the move stalls or ends', fn () => $proxy->hasTriggered() || !$mover->isRunning());
                holds($mover->isRunning(), 'the move has ended before a key was seen on its way');
                if (array_filter($servers, $isLeaving)) {
                    $stalls++;
                    $run($environment, "(new ObjectCache())$flush;");
                    $proxy->set();
                    $mover->finish(null);
                    $read = '$values = (new ObjectCache())->remember("posts", range(1, 40), fn () => "new");';
                    same('new', $run($environment, $read . 'echo implode(array_unique($values));'), "$flush, $step:");
                }
                $mover->stop();
            }
        }
    },
    "another program's db is not moved" => function () use ($empty, $command, $onBoth, $servers, $sizes) {
        $empty();
        $servers[0]->callIn(3, 'MSET', ...range(1, 200));
        $refusal = $command($onBoth, 'rebalance', 'cache', '--yes')->finish(1);
        contains('db 3 has keys that the alias did not place', $refusal);
        same([0, 0, 0, 0], $sizes());
        contains('Handed over the dbs 0, 1', $command($onBoth, 'rebalance', 'cache', '--yes', '--db=0, 1')->finish());
        same([100, 0, 0, 0], $sizes(3));
        contains('has the aliases cache', $command($onBoth, 'rebalance', 'cash')->finish(2));
    },
    'with a shard frozen, every page is served' => function () use ($empty, $alias, $list, $servers) {
        $code = 'require $bootstrap;
            $cache = new Support\ObjectCache(2, 0.3 * slowdown());
            $values = $cache->remember("posts", range(1, 60), fn () => "loaded");
            echo count(array_keys($values, "loaded")) === 60 ? "cold" : count($values);
            echo $cache->redis->mset(array_fill_keys(preg_replace("/^/", "wp:posts:", range(1, 60)), "kept"))
                ? "" : " no";';
        $lines = $alias(array_slice($list, 0, 3)) . 'redis_shard.alias.cache.on_failure = ignore';
        foreach ([$servers[0], $servers[2]] as $frozen) {
            $empty();
            $fpm = new Fpm(2, environment: Aliases::environment($lines));
            $page = $fpm->page($code, ['bootstrap' => __DIR__ . '/../support/bootstrap.php']);
            same(['cold', '60'], [$fpm->get($page), $fpm->get($page)]);
            $frozen->freeze();
            same(array_fill(0, 20, '60 no'), array_values([...$fpm->getMany($page, 20, 2)]));
            $frozen->thaw();
            until('the shard is used again', fn () => $fpm->get($page) === '60');
        }
    },
    'what each on_failure gives for a shard that is down' => function () use ($run, $alias, $list) {
        $code = '$redis = Support\Aliases::connect("cache");
            $lost = keyOn(RedisShard::alias("cache"), 0);
            $calls = [["ping"], ["get", $lost], ["set", $lost, 1], ["del", range(1, 40)], ["flushDB"], ["dbSize"]];
            foreach ([...$calls, ["blPop", [$lost], 1], ["incr", keyOn(RedisShard::alias("cache"), 1)]] as $call) {
                try {
                    echo json_encode($redis->{$call[0]}(...array_slice($call, 1))), " ";
                } catch (RedisException) {
                    echo "throws ";
                }
            }';
        $expected = [
            'throw' => 'throws throws throws throws throws throws throws 1 ',
            'miss' => 'true false throws throws throws throws throws 1 ',
            'ignore' => 'true false false false false throws throws 1 ',
        ];
        foreach ($expected as $mode => $results) {
            $lines = $alias(['127.0.0.1:1', $list[0]]) . "redis_shard.alias.cache.on_failure = $mode";
            same($results, $run(Aliases::environment($lines), $code), "$mode:");
        }
        $anyShard = '$redis = Support\Aliases::connect("cache"); echo count($redis->time()), $redis->eval("return 1");';
        same('21', $run(Aliases::environment($alias(['127.0.0.1:1', $list[0]])), $anyShard));
        $connect = 'try { Support\Aliases::connect("cache"); }
            catch (RedisException $error) { echo $error->getMessage(); }';
        contains('Connection refused', $run(Aliases::environment($alias(['127.0.0.1:1', '127.0.0.1:2'])), $connect));
    },
]);
?>
--EXPECT--
passed
