--TEST--
With on_failure => 'miss', a read of a shard that is down gives what a missing key gives
--FILE--
<?php

use RedisShard\AuthException;
use RedisShard\ConnectionException;
use Support\Example;
use Support\Proxy;
use Support\Scratch;
use Support\Server;

require __DIR__ . '/../support/bootstrap.php';

$miss = ['on_failure' => 'miss'];
$servers = servers(2);
$list = addresses($servers);
$redis = new RedisShard($list, $miss);
$kept = keyOn($redis, 0);
$lost = keyOn($redis, 1);
$redis->mset([$kept => 'kept', $lost => 'lost']);
$servers[1]->stop();

scenarios([
    'every read of the table answers as an empty server does, and no write does' => function () use ($miss) {
        $empty = new Server();
        $names = array_combine(array_keys(Example::FIXTURES), array_keys(Example::FIXTURES));
        $more = [
            Example::zRank('@zset', 'a'), Example::lPos('@list', 'a', ['count' => 2]), Example::bitPos('@str', false),
            Example::lcs('@str', '@str2', ['idx'])->since('7.0'), Example::sRandMember('@set', 2),
        ];
        $missed = [];
        $thrown = [];
        foreach ([false, true] as $nilArrayAsNull) {
            $up = new RedisShard([$empty->address], ['errors' => 'silent']);
            $down = new RedisShard(['127.0.0.1:' . Scratch::port()], $miss);
            $up->setOption(RedisShard::OPT_NULL_MULTIBULK_AS_NULL, $nilArrayAsNull);
            $down->setOption(RedisShard::OPT_NULL_MULTIBULK_AS_NULL, $nilArrayAsNull);
            foreach ([...require __DIR__ . '/../support/examples.php', ...$more] as $example) {
                if (!$example->fixtures() || !$empty->isAtLeast($example->since)) {
                    continue;
                }
                $call = fn ($redis) => $redis->{$example->method}(...Example::resolve($example->arguments, $names));
                $result = outcomeOf(fn () => $call($down));
                if ($result instanceof ConnectionException) {
                    $thrown[] = strtoupper($example->method);
                    continue;
                }
                $missed[] = $example->method;
                same($call($up), $result, $example->method);
                same('0', $empty->info('rdb_changes_since_last_save'), "$example->method writes;");
            }
        }
        between(60, INF, count(array_unique($missed)));
        $isRead = fn ($name) => in_array('readonly', $empty->call('COMMAND', 'INFO', $name)[0][2] ?? []);
        $unmissed = array_filter(array_unique($thrown), $isRead);
        same([], array_diff($unmissed, ['EVAL_RO', 'EVALSHA_RO', 'FCALL_RO', 'VDIM', 'XINFO', 'XPENDING', 'XREAD']));
    },
    'it sets the last error, and the other shards answer' => function () use ($redis, $list, $kept, $lost) {
        same(['kept', null], [$redis->get($kept), $redis->getLastError()]);
        same(false, $redis->get($lost));
        contains("$list[1]: cannot connect", $redis->getLastError());
        same([[false, 'kept'], 2], [$redis->mget([$lost, $kept]), $redis->exists($kept, $lost, $kept)]);
        same([false, 'kept', []], $redis->pipeline()->get($lost)->get($kept)->hGetAll($lost)->exec());
        same([false, [], 0], [$redis->redis($lost)->get($lost), $redis->hScan($lost, $cursor), $cursor]);
    },
    'what is no plain read still throws' => function () use ($redis, $kept, $lost) {
        $calls = [
            fn () => $redis->set($lost, 1), fn () => $redis->del($kept . 'x', $lost), fn () => $redis->getDel($lost),
            fn () => $redis->multi()->get($lost)->exec(), fn () => $redis->rawCommand('GET', $lost),
            fn () => $redis->xRead([$lost => '0'], 1, 10), fn () => $redis->keys('*'), $redis->ping(...),
            fn () => $redis->queue($lost)->stats(), fn () => iterator_to_array($redis->scanAll()),
            function () use ($redis, $kept, $lost) {
                if ($redis->watch($kept)) {
                    $redis->get($lost);
                }
            },
        ];
        array_map(fn ($call) => throws(ConnectionException::class, 'refused', $call), $calls);
        $redis->unwatch();
        $redis->pipeline()->get($lost)->incr($lost);
        same(false, throws(ConnectionException::class, 'refused', $redis->exec(...))->getResults()[0]);
    },
    'a refused login or db is not hidden' => function () use ($miss, $list, $kept, $lost) {
        $server = new Server(['--requirepass', 'secret']);
        $redis = new RedisShard([$server->address, $list[1]], ['auth' => 'wrong password'] + $miss);
        throws(AuthException::class, 'login failed', fn () => $redis->get($kept));
        throws(AuthException::class, 'login failed', fn () => $redis->mget([$lost, $kept]));
        $redis = new RedisShard([$server->address], $miss);
        throws(RedisShard\ServerException::class, 'NOAUTH', fn () => $redis->get('a'));
        $redis = new RedisShard(["$list[0]:99"], $miss);
        throws(ConnectionException::class, 'db 99', fn () => $redis->get('a'));
    },
    'a timeout, an open breaker and a server that is loading are misses' => function () use ($miss, $servers, $kept) {
        $proxy = new Proxy($servers[0]);
        $redis = new RedisShard($proxy->addresses, ['read_timeout' => 0.2 * slowdown()] + $miss);
        $proxy->set(canned: "-LOADING Redis is loading the dataset in memory\r\n");
        same([false, 'LOADING'], [$redis->get($kept), substr($redis->getLastError(), 0, 7)]);
        $proxy->set(swallow: true);
        foreach (['timed out waiting', 'Connection timed out', 'circuit breaker'] as $cause) {
            same(false, $redis->get($kept));
            contains($cause, $redis->getLastError());
        }
    },
    'so is an old shard that is down while resharding' => function () use ($miss, $list, $lost) {
        $redis = new RedisShard([$list[0]], ['previous' => $list] + $miss);
        same([false, [false]], [$redis->get($lost), $redis->mget([$lost])]);
        throws(ConnectionException::class, 'refused', fn () => $redis->set($lost, 1));
    },
    'the option is checked' => function () use ($list, $lost) {
        throws(ValueError::class, 'miss', fn () => new RedisShard($list, ['on_failure' => 'skip']));
        same(false, (new RedisShard($list, ['on_failure' => ' MISS ']))->get($lost));
    },
]);
?>
--EXPECT--
passed
