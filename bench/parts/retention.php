<?php

declare(strict_types=1);

// How many reads miss, though their keys have not changed.

use Support\Fpm;
use Support\LaravelPage;
use Support\Manual;
use Support\StandIn;

[$server, $other] = servers(2);
$readAll = 'array_map(fn ($number) => $redis->get("c:$number"), range(1, 100));';
$connect = '$redis = new RedisShard([$address]);';
$ofOther = '(new RedisShard([$other]))';
$tenant = '$redis = new RedisShard([$address], ["prefix" => "tenant" . $_SERVER["QUERY_STRING"] % 100 . ":"]);';
$cases = [
    'Nothing else' => ["$connect $readAll", 0],
    'A flush on another server' => ["$connect {$ofOther}->flushDB(); $readAll", 0],
    'A script on another server' => ["$connect {$ofOther}->eval('redis.call(ARGV[1])', ['ping']); $readAll", 0],
    'A raw XADD' => ["$connect \$redis->rawCommand('XADD', 'log', '*', 'a', 1); $readAll", 0],
    'Workers end after 10 requests' => ["$connect $readAll", 10],
    'One of 100 client prefixes' => ["$tenant \$redis->get('c:1');", 0],
];
$report = static function (string $name, Fpm $fpm, string $page) use ($server): void {
    same([''], array_unique([$fpm->get($page, '0'), ...$fpm->getMany($page, 399, 4)]));
    $counts = json_decode($fpm->get($fpm->page('echo json_encode(RedisShard::stats()["cache"]);')), true);
    $reads = number_format($counts['hits'] + $counts['misses']);
    row($name, $reads, number_format($counts['misses']), $server->info('tracking_clients'));
};

heading('In each of 400 requests, on 4 workers', 'Reads', 'Misses', 'Tracking connections');
$settings = ['redis_shard.cache_size' => '64M', 'redis_shard.cache_prefixes' => 'c:'];
foreach ($cases as $name => [$code, $maxRequests]) {
    $fpm = new Fpm(4, $settings, pool: "pm = static\npm.max_requests = $maxRequests");
    $report($name, $fpm, $fpm->page($code, ['address' => $server->address, 'other' => $other->address]));
    unset($fpm);
}
$settings = parse_ini_string(Manual::blocks('docs/frameworks.md', 'ini', [])[2]) + ['error_reporting' => E_ERROR];
$fpm = new Fpm(4, $settings, StandIn::environment());
$page = $fpm->page(LaravelPage::code(true), ['port' => $server->port]);
$report('Laravel, with a throttle, a job and a lock', $fpm, $page);
