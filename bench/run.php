<?php

declare(strict_types=1);

require __DIR__ . '/../php-tests/support/bootstrap.php';
require __DIR__ . '/measure.php';
require __DIR__ . '/Floor.php';
require __DIR__ . '/Plot.php';
require __DIR__ . '/SerialRedlock.php';

ini_set('memory_limit', '2G');
$parts = [
    'commands', 'fanout', 'locks', 'fpm', 'outage', 'phpredis', 'sessions', 'queue', 'rebalance', 'pool', 'scaling',
    'cache', 'retention', 'handover', 'managed', 'aliases',
];
$chosen = array_slice($argv, 1) ?: $parts;
if (array_diff($chosen, $parts)) {
    fwrite(STDERR, 'Usage: scripts/bench [' . implode('|', $parts) . "]...\n");
    exit(2);
}
printf("PHP %s, phpredis %s, %s", PHP_VERSION, phpversion('redis'), shell_exec('redis-server --version'));
foreach ($chosen as $part) {
    echo "\n## $part\n\n";
    (static fn (): mixed => require __DIR__ . "/parts/$part.php")();
}
