--TEST--
With the manual's configuration, the cache answers Laravel's cached values and nothing else
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';

needsFrameworks();
?>
--FILE--
<?php

use Support\Fpm;
use Support\LaravelPage;
use Support\Manual;
use Support\Server;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

const PAGES = 200;

/** Gives the cache's counts and its advice after some pages. */
function afterPages(bool $followsManual, array $settings): array
{
    $server = new Server();
    $settings += ['redis_shard.cache_advice' => 1, 'error_reporting' => E_ALL & ~E_DEPRECATED];
    $fpm = new Fpm(4, $settings, StandIn::environment());
    $page = $fpm->page(LaravelPage::code($followsManual), ['port' => $server->port]);
    same([''], array_unique([$fpm->get($page), ...$fpm->getMany($page, PAGES - 1, 4)]));
    $report = $fpm->page('echo json_encode(RedisShard::stats()["cache"] + RedisShard::cacheAdvice());');
    return json_decode($fpm->get($report), true);
}

scenarios([
    'a throttle, a job and a lock on each page cost no hits' => function () {
        $report = afterPages(true, parse_ini_string(Manual::blocks('docs/frameworks.md', 'ini', [])[2]));
        same(PAGES * LaravelPage::READS, $report['hits'] + $report['misses']);
        between(0.95, 1, $report['hits'] / (PAGES * LaravelPage::READS));
        between(2 * PAGES, 4 * PAGES, $report['uncovered']);
        same('data:', substr(implode(',', $report['prefixes']), 0, 5));
        same(1, count($report['prefixes']));
    },
    "on Laravel's own configuration, the advice warns of the sessions" => function () {
        $report = afterPages(false, []);
        same(1, count($report['prefixes']));
        contains('laravel_cache', $report['prefixes'][0]);
        contains('some keys look like sessions', $report['groups'][$report['prefixes'][0]]['why']);
    },
]);
?>
--EXPECT--
passed
