<?php

declare(strict_types=1);

// php-fpm runs this for `redis-shard COMMAND --fpm`. A web server does not pass the parameter below, so
// a visitor gets nothing.

if (!isset($_SERVER['REDIS_SHARD_REPORT'])) {
    exit;
}
$hasAdvice = preg_match('/^\s*(1|on|yes|true)\s*$/i', (string) ini_get('redis_shard.cache_advice')) === 1;
$report = !extension_loaded('redis_shard') ? [] : [
    'stats' => RedisShard::stats(),
    'metrics' => RedisShard::metrics(),
    'advice' => $hasAdvice ? RedisShard::cacheAdvice() : null,
];
// A pool's auto_prepend_file may print too, so the report is on a line that starts with the parameter.
echo "\n", $_SERVER['REDIS_SHARD_REPORT'], json_encode($report, JSON_INVALID_UTF8_SUBSTITUTE), "\n";
