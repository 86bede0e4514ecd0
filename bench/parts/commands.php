<?php

declare(strict_types=1);

use Bench\Floor;
use Support\Process;
use Support\Server;

$server = new Server();
[$peer, $ours, $value] = [phpredis($server), new RedisShard([$server->address]), str_repeat('v', 32)];
$ours->mset(['small' => $value, 'large' => str_repeat('v', 1 << 20)]);
$ours->rPush('list', ...array_fill(0, 1000, $value));
$ours->hMset('hash', array_fill_keys(array_map(fn (int $number): string => "field$number", range(1, 500)), $value));
$pipeline = static function (object $redis): array {
    for ($redis->pipeline(), $count = 0; $count < 1000; $count++) {
        $redis->get('small');
    }
    return $redis->exec();
};
$works = [
    ['GET, 32 bytes', 0.95, 3000, [['GET', 'small']], fn (object $redis): string => $redis->get('small')],
    ['SET, 32 bytes', 0.95, 3000, [['SET', 'small', $value]], fn (object $redis): bool => $redis->set('small', $value)],
    [
        'LRANGE of 1,000', 0.5, 300, [['LRANGE', 'list', 0, -1]],
        fn (object $redis): array => $redis->lRange('list', 0, -1),
    ],
    ['HGETALL of 500', 0.5, 300, [['HGETALL', 'hash']], fn (object $redis): array => $redis->hGetAll('hash')],
    ['GET of 1 MB', 0.6, 100, [['GET', 'large']], fn (object $redis): string => $redis->get('large')],
    ['Pipeline of 1,000 GETs', 0.6, 100, array_fill(0, 1000, ['GET', 'small']), $pipeline],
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
        race($name, 'phpredis', $goal, cpuClock(...), $runs, $calls);
    }
    echo "\n";
}

$systemCalls = static function (string $connect, string $call): string {
    $counts = [];
    foreach ([1000, 6000] as $runs) {
        $code = "$connect; for (\$run = 0; \$run < $runs; \$run++) { \$redis->$call; }";
        $summary = (new Process(['strace', '-c', '-U', 'calls,name', PHP_BINARY, '-r', $code]))->finish();
        $counts[] = preg_match('/(\d+) total/', $summary, $total) ? (int) $total[1] : throw new Exception($summary);
    }
    return sprintf('%.2f', ($counts[1] - $counts[0]) / 5000);
};
heading('System calls in a hot loop', 'phpredis', 'Ours');
foreach (['GET' => 'get("small")', 'SET' => 'set("small", "v")'] as $name => $call) {
    $theirs = $systemCalls("(\$redis = new Redis())->connect('127.0.0.1', $server->port)", $call);
    row($name, $theirs, $systemCalls("\$redis = new RedisShard(['$server->address'])", $call));
}
