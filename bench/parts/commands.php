<?php

declare(strict_types=1);

use Bench\Floor;
use Support\Process;
use Support\Server;

$server = new Server();
$peer = phpredis($server);
$ours = new RedisShard([$server->address]);
$value = str_repeat('v', 32);
$ours->mset(['small' => $value, 'large' => str_repeat('v', 1 << 20)]);
$ours->rPush('list', ...array_fill(0, 1000, $value));
$ours->hMset('hash', array_fill_keys(array_map(fn (int $number): string => "field$number", range(1, 500)), $value));
$pipeline = static function (object $redis): array {
    $redis->pipeline();
    for ($count = 0; $count < 1000; $count++) {
        $redis->get('small');
    }
    return $redis->exec();
};
$works = [
    ['GET, 32 bytes', 0.97, 3000, [['GET', 'small']], fn (object $redis): string => $redis->get('small')],
    ['SET, 32 bytes', 0.97, 3000, [['SET', 'small', $value]], fn (object $redis): bool => $redis->set('small', $value)],
    [
        'LRANGE of 1,000', 0.5, 300, [['LRANGE', 'list', 0, -1]],
        fn (object $redis): array => $redis->lRange('list', 0, -1),
    ],
    ['HGETALL of 500', 0.5, 300, [['HGETALL', 'hash']], fn (object $redis): array => $redis->hGetAll('hash')],
    ['GET of 1 MB', 0.6, 100, [['GET', 'large']], fn (object $redis): string => $redis->get('large')],
    [
        'Pipeline of 1,000 GETs', ['one core' => 0.6, 'any cores' => 0.7], 100,
        array_fill(0, 1000, ['GET', 'small']), $pipeline,
    ],
];

// Waking a process on another core can cost more than the call itself, above all in a virtual machine.
$cores = trim(explode(':', shell_exec('taskset -pc ' . getmypid()))[1]);
foreach (['one core' => (string) (int) $cores, 'any cores' => $cores] as $placement => $allowed) {
    foreach ([getmypid(), $server->process->pid()] as $pid) {
        (new Process(['taskset', '-pc', $allowed, $pid]))->finish();
    }
    echo "Client CPU, with client and server on $placement:\n\n";
    comparisons();
    foreach ($works as [$name, $goal, $runs, $commands, $work]) {
        $calls = [
            fn (): mixed => $work($peer), fn (): mixed => $work($ours), new Floor([$server->address => $commands]),
        ];
        // Many short rounds, since the cost of a wake-up drifts from one second to the next.
        race($name, 'phpredis', $goal[$placement] ?? $goal, cpuClock(...), intdiv($runs, 5), $calls, 101);
    }
    echo "\n";
}

// Each count is the difference between a long loop and a short one, so that starting PHP drops out.
$counters = [
    'System calls' => [['strace', '-c', '-U', 'calls,name'], '/(\d+) total/'],
    'Wake-ups' => [[], '/woken (\d+)/'],
    'Instructions' => [['valgrind', '--tool=callgrind', '--callgrind-out-file=/dev/null'], '/refs: +([\d,]+)/'],
    'Calls of malloc' => [['valgrind'], '/total heap usage: ([\d,]+)/'],
];
$count = static function (array $counter, string $connect, string $call, int $runs, array $options = []): string {
    [$tool, $pattern] = $counter;
    $totals = [];
    foreach ([$runs, 3 * $runs] as $loop) {
        $code = "$connect; for (\$run = 0; \$run < $loop; \$run++) { $call; } echo 'woken ', getrusage()['ru_nvcsw'];";
        $output = (new Process([...$tool, PHP_BINARY, ...$options, '-r', $code]))->finish();
        if (!preg_match($pattern, $output, $total)) {
            throw new Exception($output);
        }
        $totals[] = (int) str_replace(',', '', $total[1]);
    }
    $each = max(0, $totals[1] - $totals[0]) / (2 * $runs);
    return number_format($each, $each < 100 ? 2 : 0);
};
$connectPeer = "\$redis = new Redis(); \$redis->connect('127.0.0.1', $server->port)";
$connectOurs = "\$redis = new RedisShard(['$server->address'])";
$loops = [
    'GET' => ['$redis->get("small")', 2000],
    'SET' => ['$redis->set("small", "' . $value . '")', 2000],
    'Pipeline of 1,000' => ['for ($redis->pipeline(), $n = 1000; $n--;) { $redis->get("small"); } $redis->exec()', 50],
];
heading('For each call: phpredis / ours', ...array_keys($counters));
foreach ($loops as $name => [$call, $runs]) {
    $cells = [];
    foreach ($counters as $counter) {
        $cells[] = $count($counter, $connectPeer, $call, $runs) . ' / ' . $count($counter, $connectOurs, $call, $runs);
    }
    row($name, ...$cells);
}

echo "\n";
heading('Instructions for a GET', 'Count');
$watchers = [
    'Nothing watches' => '',
    'A listener was set and removed' => '$redis->onCall("is_object"); $redis->onCall(null)',
    'The slow-call log is on' => 'ini_set("redis_shard.slow_call", "1")',
    'A listener' => '$redis->onCall("is_object")',
];
foreach ($watchers as $name => $setup) {
    row($name, $count($counters['Instructions'], "$connectOurs; $setup", ...$loops['GET']));
}
// The advice counts its first calls in full, so these loops are longer.
$withAdvice = ['-dredis_shard.cache_advice=1'];
$readOfGroups = '$redis->get("wp:post_meta:7")';
$instructions = $counters['Instructions'];
row('A missing key of three segments', $count($instructions, $connectOurs, $readOfGroups, 30_000));
row('The same with `cache_advice`', $count($instructions, $connectOurs, $readOfGroups, 30_000, $withAdvice));
