<?php

declare(strict_types=1);

use Support\Fpm;

require __DIR__ . '/../php-tests/support/bootstrap.php';

$requests = (int) ($argv[1] ?? 200_000);
$servers = servers(5);
$fpm = new Fpm(4, ['redis_shard.max_connections' => 4]);
$workers = $fpm->workers();
// A restart empties a server, so a missing key is no wrong reply. Another request's value is.
$page = $fpm->page('$id = $_SERVER["QUERY_STRING"];
    $redis = new RedisShard($list, ["read_timeout" => 0.1, "connect_timeout" => 0.05]);
    $check = fn (array $got, array $wanted) => array_filter($got) === array_intersect_key($wanted, array_filter($got))
        || exit("wrong reply");
    try {
        $redis->pipeline()->setex("a$id", 5, "A$id")->setex("b$id", 5, "B$id")->exec();
        $check([$redis->get("a$id"), ...$redis->mget(["b$id", "a$id"])], ["A$id", "B$id", "A$id"]);
        $check([$redis->incr("n$id"), $redis->del("n$id")], [1, 1]);
        if ($id % 10 === 0) {
            $redis->watch("a$id");
            $check($redis->multi()->get("a$id")->exec() ?: [], ["A$id"]);
            $redis->rename("a$id", "c$id");
            $check([$redis->get("c$id")], ["A$id"]);
            $locks = new RedLock($list, 0, 1, ["timeout" => 0.05]);
            ($lock = $locks->lock("lock$id", 1000)) && $locks->unlock($lock);
        }
        echo "served";
    } catch (RedisShard\Exception $error) {
        echo $error::class;
    }', ['list' => addresses($servers)]);
$usage = fn (): array => [
    max(
        array_map(fn (int $pid): int => (int) explode('RssAnon:', file_get_contents("/proc/$pid/status"))[1], $workers)
    ),
    max(array_map(fn (int $pid): int => count(scandir("/proc/$pid/fd")) - 2, $workers)),
];

mt_srand(1);
[$outcomes, $samples, $mend, $mendAt, $faults] = [[], [], null, 0.0, 0];
foreach ($fpm->getMany($page, $requests, 4) as $number => $outcome) {
    $outcomes[$outcome] = ($outcomes[$outcome] ?? 0) + 1;
    if ($mend && microtime(true) > $mendAt) {
        $mend();
        $mend = null;
    } elseif (!$mend && $number % 2000 === 1000) {
        $victim = $servers[mt_rand(0, 4)];
        [$break, $mend] = ++$faults % 2 ? [$victim->stop(...), $victim->start(...)] : [
            $victim->freeze(...), $victim->thaw(...),
        ];
        $break();
        $mendAt = microtime(true) + 0.3;
    }
    if (($number + 1) % max(1, intdiv($requests, 10)) === 0) {
        vprintf("%7d requests: at most %d kB and %d descriptors a worker\n", [$number + 1, ...$samples[] = $usage()]);
    }
}
printf("%d faults; %s\n", $faults, urldecode(http_build_query($outcomes, '', ', ')));

same(
    [],
    preg_grep('/^(served|RedisShard.(Connection|OutcomeUnknown|)Exception)$/', array_keys($outcomes), PREG_GREP_INVERT)
);
sameItems($workers, $fpm->workers(), 'the workers:');
between(0, $samples[0][0] + 512, end($samples)[0], 'memory in kB:');
between(0, $samples[0][1] + 5, max(array_column($samples, 1)), 'descriptors:');
between($requests / 2, $requests, $outcomes['served'], 'requests served:');
echo "passed\n";
