<?php

declare(strict_types=1);

$locks = new RedLock(require __DIR__ . '/shards.php');
$resource = 'redis_shard_example:order:7';

$lock = $locks->lock($resource, 10_000);
if ($lock === false) {
    exit(($locks->getLastError() ?? 'Another process holds the lock') . "\n");
}
try {
    printf("Locked for %d ms\n", $lock['validity']);
    echo 'A second attempt is ', $locks->lock($resource, 10_000) ? 'granted' : 'refused', "\n";
} finally {
    $locks->unlock($lock);
}

echo $locks->synchronized($resource, 10_000, fn (array $lock): string => "Locked again, as {$lock['token']}\n");
