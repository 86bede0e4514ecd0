--TEST--
The redis-shard command
--FILE--
<?php

use Support\Cluster;
use Support\Process;
use Support\Proxy;
use Support\Scratch;

require __DIR__ . '/../support/bootstrap.php';

function config(string $client): string
{
    $file = Scratch::directory() . '/' . md5($client) . '.php';
    file_put_contents($file, "<?php return $client;");
    return $file;
}

function shards(array $list, array $options = []): string
{
    return config('new RedisShard(' . var_export($list, true) . ', ' . var_export($options, true) . ')');
}

/** It runs through a link, as it is installed. */
function run(int $status, string ...$words): string
{
    $link = Scratch::directory() . '/redis-shard';
    if (!is_link($link)) {
        symlink(__DIR__ . '/../../bin/redis-shard.php', $link);
    }
    return (new Process([PHP_BINARY, '-ddisplay_errors=1', $link, ...$words]))->finish($status);
}

$servers = servers(3);
$list = addresses($servers);

scenarios([
    'status, as a table and as JSON' => function () {
        $servers = servers(3, '--requirepass', 'hunter2');
        [$one, $two, $three] = addresses($servers);
        $file = shards([$one, "$two:4", $three], ['auth' => 'hunter2']);
        $servers[0]->call('MSET', 'a', 1, 'b', 2, 'c', 3, 'd', 4);
        $servers[1]->callIn(4, 'MSET', 'a', 1, 'b', 2);
        $report = json_decode(run(0, 'status', $file, '--json'), true);
        same(['ok', [$one, "$two:4", $three]], [$report['status'], array_keys($report['shards'])]);
        same([4, 2, 0], array_column($report['shards'], 'keys'));
        same([2, 1, 0], array_column($report['shards'], 'balance'));
        $used = $report['shards'][$one]['memory'];
        between(100_000, 50_000_000, $used);
        between(1e-6, 1, $report['shards'][$one]['latency']);
        $servers[0]->call('CONFIG', 'SET', 'maxmemory', intdiv($used, 2));
        contains('nearly full', run(1, 'status', $file));
        $servers[0]->call('CONFIG', 'SET', 'maxmemory-policy', 'volatile-lru');
        run(0, 'status', $file);
        $servers[2]->freeze();
        $table = run(2, 'status', $file);
        $lines = explode("\n", $table);
        same(1, preg_match("/^$one +up +[\d.]+ ms +[\d.]+ MiB of [\d.]+ MiB +4 +\+33%$/", $lines[1]), $table);
        same(1, preg_match("/^$three +DOWN +- +- +- +- +.*timed out/", $lines[3]), $table);
        same(false, str_contains($table, 'hunter2'));
    },
    'status of a Cluster, also when none of it answers' => function () {
        $cluster = new Cluster(false);
        $file = config("RedisShard::cluster(['{$cluster->primaries[0]->address}'])");
        (require $file)->mset(array_flip(range('a', 'z')));
        same(26, array_sum(array_column(json_decode(run(0, '--json', 'status', $file), true)['shards'], 'keys')));
        $cluster->primaries[0]->stop();
        contains('DOWN', run(2, 'status', $file));
    },
    'queue' => function () use ($list) {
        $file = shards($list, ['prefix' => 'shop:']);
        $queue = (require $file)->queue('mail');
        foreach (["first\e[2J\nline", 'second', "\xff third", 'fourth'] as $payload) {
            $queue->push($payload);
            $queue->reserve(0)->fail('no route');
        }
        same("Ready: 0\nReserved: 0\nDelayed: 0\nDead: 4\nOldest: unknown\n", run(0, 'queue', $file, 'mail'));
        $ids = array_column(json_decode(run(0, 'queue', 'mail', 'list', $file, '--json'), true), 'id');
        $table = explode("\n", trim(run(0, 'queue', $file, 'mail', 'list', '--limit', '2')));
        same([3, 1], [count($table), preg_match("/^$ids[0] .*Z +1 +first\\\\033\[2J\\\\nline +no route$/", $table[1])]);
        contains('no dead job has the id abc', run(1, 'queue', $file, 'mail', 'forget', $ids[0], 'abc'));
        contains('--all', run(2, 'queue', $file, 'mail', 'forget'));
        contains('Only list', run(2, 'queue', $file, 'mail', 'forget', '--all', '--limit=1'));
        same("Replayed: 2\n", run(0, 'queue', $file, 'mail', 'replay', "$ids[2],", strtoupper($ids[1])));
        same(['second', "\xff third"], [$queue->reserve(0)->payload, $queue->reserve(0)->payload]);
        same("Forgotten: 1\n", run(0, 'queue', $file, 'mail', 'forget', $ids[3]));
        same(['replayed' => 1], json_decode(run(0, 'queue', $file, 'mail', 'replay', '--all', '--json'), true));
        same([1, 2, 0, 0], array_values($queue->stats()));
    },
    'recover' => function () use ($servers) {
        $proxy = new Proxy(...$servers);
        $file = shards($proxy->addresses);
        $redis = require $file;
        $from = keyOn($redis, 0, 'from');
        $to = keyOn($redis, 1, 'to');
        // The connection is cut at each step in turn, until a cut leaves the rename halfway.
        for ($step = 1; $step === 1 || $redis->exists($from, $to) > 0; $step++) {
            holds($step < 20, 'a rename can be cut');
            $servers[0]->call('FLUSHALL');
            $servers[0]->call('SET', $from, 'value');
            $proxy->set(at: $step, action: 'cut after', thenCutAll: true);
            outcomeOf(fn () => $redis->rename($from, $to));
            $proxy->set();
        }
        contains("Completed: 0\nRestored: 0\n", run(0, 'recover', $file));
        $report = json_decode(run(0, 'recover', '--older-than=0', '--json', $file), true);
        same(1, $report['completed'] + $report['restored']);
        same(['value'], array_values(array_filter($redis->mget([$from, $to]))));
        contains('refused', run(1, 'recover', shards(['127.0.0.1:' . Scratch::port()])));
    },
    'rebalance' => function () use ($list, $servers) {
        array_map(fn ($server) => $server->call('FLUSHALL'), $servers);
        (new RedisShard([$list[0]]))->mset(array_flip(range('a', 'z')));
        $output = run(0, 'rebalance', shards($list, ['previous' => [$list[0]]]));
        contains('Moved ' . 26 - $servers[0]->call('DBSIZE') . ' keys', $output);
        same(26, (new RedisShard($list))->exists(range('a', 'z')));
    },
    'CONFIG.php has the global scope' => function () use ($list) {
        $file = config("(\$list = ['$list[0]']) ? new RedisShard(\$GLOBALS['list']) : null");
        contains($list[0], run(0, 'status', $file));
    },
    'wrong usage is named' => function () use ($list) {
        $file = shards($list);
        $cases = [
            'No command' => [], 'No such command: stats' => ['stats', $file], 'CONFIG.php is missing' => ['status'],
            'No such option: --jsno' => ['status', '--jsno', $file], 'too many' => ['status', $file, 'more'],
            'No such file: ***@host' => ['recover', 'redis://:hunter2@host'], 'name is missing' => ['queue', $file],
            'takes a number' => ['recover', $file, '--older-than=soon'], 'No such action' => ['queue', $file, 'a', 'b'],
        ];
        array_map(fn ($part, $words) => contains($part, run(2, ...$words)), array_keys($cases), $cases);
        contains('must return a RedisShard', run(3, 'status', config('null')));
        contains('  recover ', run(0, '--help'));
        contains('--older-than', run(0, 'help', 'recover'));
    },
]);
?>
--EXPECT--
passed
