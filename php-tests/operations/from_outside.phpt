--TEST--
redis-shard asks a running php-fpm, and shows the status of addresses and of phpredis's classes
--FILE--
<?php

use Support\Aliases;
use Support\Cluster;
use Support\Fpm;
use Support\Process;
use Support\Scratch;
use Support\Server;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

function command(int $status, array $words, array $environment = []): string
{
    $program = dirname(__DIR__, 2) . '/bin/redis-shard.php';
    return (new Process([PHP_BINARY, $program, ...$words], $environment))->finish($status);
}

function returning(string $code): string
{
    file_put_contents($file = tempnam(Scratch::directory(), 'config') . '.php', "<?php return $code;");
    return $file;
}

$servers = servers(2);
$list = addresses($servers);
$site = function (array $settings = [], string $pool = '') use ($list): Fpm {
    $fpm = new Fpm(2, $settings, pool: "pm = static\n$pool");
    $page = $fpm->page('$redis = new RedisShard($list);
        $redis->mget(preg_replace("/^/", "app:menu:", range(1, 20)));
        $redis->incr("app:lock:order");', compact('list'));
    array_map(fn () => $fpm->get($page), range(1, 10));
    return $fpm;
};

scenarios([
    'status and metrics' => function () use ($site, $list, $servers) {
        $fpm = $site(['redis_shard.shared_connections' => 2]);
        $table = command(0, ['status', '--fpm', $fpm->socketPath()]);
        holds(preg_match("/^$list[0] +closed +(10|20) +0 +0 +[\d.]+ ms +\d +\d, \d idle/m", $table) === 1, $table);
        $expected = $fpm->get($fpm->page('echo RedisShard::metrics();'));
        foreach (['', 'unix:', 'unix://', ' '] as $start) {
            same($expected, command(0, ['metrics', "--fpm=$start{$fpm->socketPath()}"]));
        }
        $servers[1]->freeze();
        $call = $fpm->page("(new RedisShard(['$list[1]'], ['read_timeout' => 0.1]))->get('k');");
        until('the breaker is open', fn () => str_contains($fpm->get($call), 'circuit breaker'));
        $report = json_decode(command(2, ['status', '--json', '--fpm', $fpm->socketPath()]), true);
        $servers[1]->thaw();
        same(['critical', true], [$report['status'], $report['servers'][$list[1]]['breaker_open']]);
    },
    "the cache's advice, and what following it gives" => function () use ($site) {
        $fpm = $site(['redis_shard.cache_advice' => 'on']);
        $output = command(0, ['cache', '--fpm', $fpm->socketPath()]);
        holds(preg_match('/^app:lock: +0 +10 +0 +0 +no: looks like locks$/m', $output) === 1, $output);
        $advised = parse_ini_string(explode('into php.ini:', $output)[1]);
        same(['64M', 'app:', 'app:lock:'], array_values($advised));
        $json = json_decode(command(0, ['cache', '--json', '--fpm', $fpm->socketPath()]), true);
        same([['app:'], 200], [$json['prefixes'], $json['groups']['app:menu:']['reads']]);

        $fpm = $site($advised);
        $output = command(1, ['cache', '--fpm', $fpm->socketPath()]);
        holds(preg_match('/answered [1-9]\d% of 200 reads.* no prefix covered 0/', $output) === 1, $output);
        contains('set redis_shard.cache_advice = on', $output);
    },
    'each cause of a failure is named' => function () use ($site, $servers) {
        contains('--fpm ADDRESS is missing', command(2, ['metrics']));
        contains('No such file or directory', command(3, ['status', '--fpm', Scratch::directory() . '/none.sock']));
        contains('Connection refused', command(1, ['metrics', '--fpm', Scratch::port()]));
        $web = new Process([PHP_BINARY, '-S', $address = '127.0.0.1:' . Scratch::port(), '-t', Scratch::directory()]);
        $web->awaitOutput('started');
        holds((bool) preg_match('/not php-fpm|not speak FastCGI/', command(1, ['metrics', '--fpm', $address])), 'HTTP');
        $servers[0]->freeze();
        $output = command(1, ['metrics', '--fpm', "tcp://{$servers[0]->address}", '--timeout', 0.2]);
        $servers[0]->thaw();
        contains('no answer in 0.2 s', $output);
        $fpm = new Fpm(1, environment: ['PHP_INI_SCAN_DIR' => '/nowhere']);
        contains('has not loaded the redis_shard extension', command(1, ['metrics', '--fpm', $fpm->socketPath()]));
    },
    'a pool that cannot open the script, or prints before it' => function () use ($site) {
        file_put_contents($banner = Scratch::directory() . '/banner.php', 'Welcome');
        $fpm = $site(['open_basedir' => Scratch::directory(), 'auto_prepend_file' => $banner]);
        contains('give --script', command(1, ['metrics', '--fpm', $fpm->socketPath()]));
        copy(dirname(__DIR__, 2) . '/cli/Fpm/report.php', $copy = Scratch::directory() . '/report.php');
        same('# HELP', substr(command(0, ['metrics', '--fpm', $fpm->socketPath(), '--script', $copy]), 0, 6));
        same('Welcome', $fpm->get($copy), 'a visitor gets');
    },
    'the status of addresses' => function () use ($list) {
        $locked = new Server(['--requirepass', 'hunter2']);
        $words = ['status', '--json', "$list[0],", $list[1], "redis://:hunter2@$locked->address"];
        $shards = json_decode(command(0, $words), true)['shards'];
        same([...$list, $locked->address], array_keys($shards));
        $output = command(2, ['status', "redis://:hunter3@$locked->address"]);
        same([true, false], [str_contains($output, 'DOWN'), str_contains($output, 'hunter')]);
        contains('No such file: cahce', command(2, ['status', 'cahce']));
    },
    "the status of phpredis's classes" => function () use ($list, $servers) {
        $cluster = new Cluster(false);
        $seeds = addresses($cluster->primaries);
        $down = '127.0.0.1:' . Scratch::port();
        $cases = [
            "new Redis(['host' => '127.0.0.1', 'port' => {$servers[0]->port}])" => [$list[0] => true],
            "new RedisArray(['$list[1]', '$down'], ['lazy_connect' => true])" => [$list[1] => true, $down => false],
            "new RedisCluster(null, ['$seeds[0]'])" => array_fill_keys($seeds, true),
        ];
        $withAlias = Aliases::environment("redis_shard.alias.cache = \"$list[0], $list[1]\"");
        $upByAddress = function (string $code, int $status, array $environment): array {
            $output = command($status, ['status', '--json', returning($code)], $environment);
            $shards = json_decode($output, true)['shards'];
            same(array_column($shards, 'up'), array_map(is_int(...), array_column($shards, 'keys')));
            return array_map(fn ($shard) => $shard['up'], $shards);
        };
        foreach ([$withAlias, ...(extension_loaded('redis') ? [StandIn::realEnvironment()] : [])] as $environment) {
            foreach ($cases as $code => $expected) {
                $found = $upByAddress($code, in_array(false, $expected, true) ? 2 : 0, $environment);
                holds($found == $expected, shown($found));
            }
        }
        same(array_fill_keys($list, true), $upByAddress("new Redis(['host' => 'cache'])", 0, $withAlias));
    },
]);
?>
--EXPECT--
passed
