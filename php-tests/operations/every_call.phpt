--TEST--
onEveryCall() tells of the calls of every client in a request
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';

needs('pcntl');
?>
--INI--
redis_shard.cache_size=1M
redis_shard.cache_prefixes=c:
--FILE--
<?php

use RedisShard\Call;
use Support\Cluster;
use Support\Fpm;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

StandIn::enter();
$servers = servers(2);
$list = addresses($servers);
$connect = fn () => new Redis(['host' => '127.0.0.1', 'port' => $servers[0]->port]);
$callsOf = function (callable $work): array {
    $calls = [];
    RedisShard::onEveryCall(function (Call $call) use (&$calls): void {
        $calls[] = $call;
    });
    $work();
    RedisShard::onEveryCall(null);
    return $calls;
};
$named = fn (array $calls) => array_map(fn (Call $call) => trim("$call->command $call->key"), $calls);

scenarios([
    "phpredis's classes, RedisShard and RedLock" => function () use ($callsOf, $connect, $list, $named) {
        $cluster = new Cluster(false);
        $madeBefore = $connect();
        $calls = $callsOf(function () use ($madeBefore, $list, $cluster) {
            $madeBefore->set('a', 'secret');
            $madeBefore->pipeline()->get('a')->incr('n')->exec();
            (new RedisArray($list))->get('b');
            (new RedisCluster(null, addresses($cluster->primaries)))->get('c');
            (new RedisShard($list))->get('d');
            (new RedLock([$list[0]]))->lock('e', 1000);
        });
        same(['SET a', 'PIPELINE', 'GET b', 'GET c', 'GET d', 'SET e'], $named($calls));
        same([$list[0]], $calls[0]->servers);
        same(false, str_contains(print_r($calls, true), 'secret'));
    },
    'a hit and a failure are marked' => function () use ($callsOf, $connect) {
        $redis = $connect();
        $redis->set('c:key', 'text');
        fromCache(fn () => $redis->get('c:key'));
        $calls = $callsOf(fn () => [fromCache(fn () => $redis->get('c:key')), $redis->lLen('c:key')]);
        same([true, false], array_column(array_slice($calls, -2), 'cached'));
        contains('WRONGTYPE', end($calls)->error);
    },
    "it is told beside an object's own listener, and not of its own calls" => function () use ($list) {
        $redis = new RedisShard($list);
        $heard = new ArrayObject();
        $redis->onCall(fn (Call $call) => $heard->append("own $call->key"));
        RedisShard::onEveryCall(function (Call $call) use ($heard, $list): void {
            (new RedisShard($list))->get('nested');
            $heard->append("every $call->key");
        });
        $redis->get('k');
        RedisShard::onEveryCall(null);
        $redis->get('later');
        same(['own k', 'every k', 'own later'], $heard->getArrayCopy());
    },
    "a session's calls come with the next method call, and have no key" => function () use ($list) {
        $output = Support\Process::php('
            RedisShard::onEveryCall(fn ($call) => print $call->key ?? "-");
            session_start(["read_and_close" => true]);
            (new RedisShard($list))->get("k");
        ', compact('list'), ['session.save_handler' => 'redis_shard', 'session.save_path' => "\"tcp://$list[0]\""]);
        same(1, preg_match('/^-+k$/', $output->finish()));
    },
    'what it throws is logged, and the caller keeps its result' => function () use ($list) {
        $lines = loggedBy('
            RedisShard::onEveryCall(fn () => throw new LogicException("oops"));
            (new RedisShard($list))->incr("counted") === 1 || exit("wrong");
        ', compact('list'));
        same(1, count($lines));
        contains('the listener of onEveryCall() threw LogicException', $lines[0]);
    },
    'it ends with its request, however that ends' => function () use ($servers) {
        $fpm = new Fpm(1, environment: StandIn::environment());
        $read = '(new Redis(["host" => "127.0.0.1", "port" => ' . $servers[0]->port . ']))->get("k");';
        foreach (['', 'exit;', 'eval("class Redis {}");'] as $end) {
            $listen = 'RedisShard::onEveryCall(fn ($call) => print "heard $call->command");';
            contains('heard GET', $fpm->get($fpm->page("$listen $read $end")));
            same('quiet', $fpm->get($fpm->page("$read echo 'quiet';")));
        }
    },
]);
?>
--EXPECT--
passed
