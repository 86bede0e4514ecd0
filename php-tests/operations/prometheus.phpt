--TEST--
The alert rules fire when they should, and the dashboard's queries find the real metrics
--SKIPIF--
<?php

getenv('TEST_PROMTOOL') || exit('skip there is no promtool');
?>
--INI--
redis_shard.cache_size=1M
--FILE--
<?php

use Support\Process;
use Support\Scratch;
use Support\Server;

require __DIR__ . '/../support/bootstrap.php';

const LABELS = 'job="php",instance="web1"';

$folder = dirname(__DIR__, 2) . '/monitoring';
$server = new Server();
caching([$server->address])->get('c:key');
// Each series of the real metrics, with the labels that Prometheus adds.
$series = preg_replace(
    ['/\{(.*)\} \S+$/', '/^(\w+) \S+$/'],
    ['{$1,' . LABELS . '}', '$1{' . LABELS . '}'],
    preg_grep('/^\w/', explode("\n", RedisShard::metrics()))
);

/** Runs promtool on an hour of a healthy site. `$changes` has other values, by a pattern for their series. */
$promtool = function (int $status, array $changes, array $expectations) use ($series, $folder): string {
    $values = $changes + [
        '/calls_total|_bucket|_count|hits_total/' => '0+6000x60',
        '/connects_total|misses_total|uncovered_total|invalidations_total|_sum/' => '0+30x60',
        '/cache_size|cache_bytes|links|shared_open/' => '2+0x60',
        '/./' => '0+0x60',
    ];
    $input = array_map(function (string $name) use ($values): array {
        $matching = array_filter($values, fn ($pattern) => preg_match($pattern, $name), ARRAY_FILTER_USE_KEY);
        return ['series' => $name, 'values' => reset($matching)];
    }, array_values($series));
    $checks = array_map(fn ($query, $count) => [
        'expr' => "count($query) or vector(0)", 'eval_time' => '59m', 'exp_samples' => [['value' => $count]],
    ], array_keys($expectations), $expectations);
    $test = ['interval' => '1m', 'input_series' => $input, 'promql_expr_test' => $checks];
    $file = tempnam(Scratch::directory(), 'rules');
    $content = ['rule_files' => ["$folder/alerts.yml"], 'tests' => [$test]];
    file_put_contents($file, json_encode($content, JSON_UNESCAPED_SLASHES));
    return (new Process([getenv('TEST_PROMTOOL'), 'test', 'rules', $file]))->finish($status);
};

scenarios([
    'the rules are well formed' => function () use ($folder) {
        $check = new Process([getenv('TEST_PROMTOOL'), 'check', 'rules', "$folder/alerts.yml"]);
        contains('8 rules found', $check->finish());
    },
    'no alert fires for a healthy site' => fn () => contains('SUCCESS', $promtool(0, [], ['ALERTS' => 0])),
    'each alert fires for its own trouble alone' => function () use ($promtool, $folder) {
        $troubles = [
            'BreakerOpen' => ['/breaker_open/' => '1+0x60'],
            'Errors' => ['/errors_total/' => '0+600x60'],
            'Timeouts' => ['/timeouts_total/' => '0+1x60'],
            'Slow' => ['/le="0\.[01]/' => '0+5000x60'],
            'ManyConnects' => ['/connects_total/' => '0+600x60'],
            'WaitsForSockets' => ['/waits_total/' => '0+3000x60'],
            'CacheCoversLittle' => ['/uncovered_total/' => '0+9000x60'],
            'CacheMisses' => ['/misses_total/' => '0+9000x60'],
        ];
        preg_match_all('/alert: RedisShard(\w+)/', file_get_contents("$folder/alerts.yml"), $alerts);
        same($alerts[1], array_keys($troubles));
        foreach ($troubles as $alert => $changes) {
            $firing = "ALERTS{alertname=\"RedisShard$alert\",alertstate=\"firing\"}";
            contains('SUCCESS', $promtool(0, $changes, [$firing => 1, 'ALERTS' => 1]));
        }
    },
    "each of the dashboard's queries finds a series" => function () use ($promtool, $folder, $series) {
        $text = file_get_contents("$folder/dashboard.json");
        $dashboard = json_decode($text, true, flags: JSON_THROW_ON_ERROR);
        $queries = array_column(array_merge(...array_column($dashboard['panels'], 'targets')), 'expr');
        $variables = array_column($dashboard['templating']['list'], 'query');
        $queries = [...$queries, ...preg_filter('/^label_values\((.*), \w+\)$/', '$1', $variables)];
        $filledIn = str_replace(['$__rate_interval', '$job', '$instance'], ['5m', 'php', 'web1'], $queries);
        between(15, 40, count($filledIn));
        // A NaN is not equal to itself, so this also finds a division by nothing.
        $expectations = array_fill_keys(array_map(fn ($query) => "($query) == ($query)", $filledIn), 1);
        contains('SUCCESS', $promtool(0, [], $expectations));
        contains('FAILED', $promtool(1, [], ['redis_shard_no_such_metric' => 1]));
        foreach (preg_replace('/(_sum|_count)?\{.*/', '', $series) as $metric) {
            contains($metric, $text);
        }
    },
]);
?>
--EXPECT--
passed
