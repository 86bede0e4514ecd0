#!/usr/bin/env php
<?php

declare(strict_types=1);

$usage = <<<'TEXT'
    Usage: redis-shard-rebalance [--dry-run] CONFIG.php

    Moves every key from the previous layout to the current one. It can be stopped and run again.
    CONFIG.php returns the site's RedisShard, built with the option "previous", or [$redis, $placedBy].

      --dry-run  count the keys that would move, by shard, and move none

    Exit status: 0 when done, 1 on an error, 2 on wrong usage, 3 when done with conflicts,
    4 when keys were left behind.

    TEXT;

$arguments = array_slice($argv, 1);
$isDryRun = in_array('--dry-run', $arguments, true);
$files = array_values(array_diff($arguments, ['--dry-run']));
if (array_intersect($arguments, ['-h', '--help'])) {
    exit($usage);
}
if (count($files) !== 1 || !is_file($files[0])) {
    fwrite(STDERR, (count($files) === 1 ? "No such file: $files[0]\n\n" : '') . $usage);
    exit(2);
}

$showProgress = static function (array $progress): void {
    static $shown = null;
    $percent = min(100, intdiv(100 * $progress['scanned'], max(1, $progress['total'])));
    $isTerminal = stream_isatty(STDERR);
    // A log gets a line for each tenth.
    $step = [$progress['pass'], $isTerminal ? $progress['scanned'] : intdiv($percent, 10)];
    if ($step !== $shown) {
        $shown = $step;
        $bar = str_pad(str_repeat('#', intdiv($percent * 30, 100)), 30, '.');
        $line = sprintf('pass %d [%s] %3d%%, %d keys', $progress['pass'], $bar, $percent, $progress['moved']);
        fwrite(STDERR, $line . ($isTerminal ? "\r" : "\n"));
    }
};

try {
    extension_loaded('redis_shard') || throw new RuntimeException('the redis_shard extension is not loaded');
    $configured = require $files[0];
    [$redis, $placedBy] = (is_array($configured) ? $configured : [$configured]) + [null, null];
    $redis instanceof RedisShard || throw new RuntimeException("$files[0] must return a RedisShard");
    $report = $redis->rebalance($showProgress, $placedBy, $isDryRun);
} catch (Throwable $error) {
    fwrite(STDERR, "\nredis-shard-rebalance: {$error->getMessage()}\n");
    exit(1);
}

fwrite(STDERR, "\n");
foreach ($report['routes'] as $route) {
    printf("%s -> %s: %d\n", $route['from'], $route['to'], $route['keys']);
}
printf("%s %d keys\n", $isDryRun ? 'Would move' : 'Moved', $report['moved']);
$lists = ['skipped' => 'skipped_count', 'conflicts' => 'conflict_count', 'left_behind' => 'left_behind_count'];
foreach ($lists as $list => $count) {
    printf("%s: %d\n", ucfirst(strtr($list, '_', ' ')), $report[$count]);
    foreach ($report[$list] as $key) {
        echo '  ', addcslashes($key, "\0..\37\\\177..\377"), "\n";
    }
}
exit($report['conflicts'] ? 3 : ($report['left_behind'] ? 4 : 0));
