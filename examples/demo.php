<?php

declare(strict_types=1);

use Support\Process;

require __DIR__ . '/../php-tests/support/bootstrap.php';

$given = array_slice($argv, 1);
$servers = $given ? [] : servers(3);
$shards = $given ?: addresses($servers);
$show = static function (string $title, string $example, array $addresses): void {
    // By the environment, since a command line shows its passwords to every user.
    $process = new Process([PHP_BINARY, __DIR__ . "/$example.php"], ['REDIS_SHARDS' => implode(',', $addresses)]);
    echo "\n== $title (examples/$example.php)\n", $process->finish();
};

try {
    $location = fn (RedisShard\Node $node): string => "{$node->getHost()}:{$node->getPort()}";
    $distinct = array_intersect_key($shards, array_unique(array_map($location, (new RedisShard($shards))->nodes())));
    $show('Keys spread over shards', 'sharding', $shards);
    $show('The pool keeps at most max_idle connections', 'pool', $shards);
    $show('A rename from one shard to another', 'rename', $shards);
    $show('A worker', 'worker', $shards);
    ($servers[2] ?? null)?->stop();
    $show($given ? 'A lock' : 'A lock, with one of three servers down', 'lock', $distinct);
} catch (ValueError | RuntimeException $error) {
    fwrite(STDERR, "demo: {$error->getMessage()}\n");
    exit(1);
}
