--TEST--
The manual's examples run and print what they promise, and its links lead somewhere
--FILE--
<?php

use Support\Aliases;
use Support\Certificates;
use Support\Cluster;
use Support\Manual;
use Support\Process;
use Support\Scratch;
use Support\Sentinels;
use Support\StandIn;
use Support\Twemproxy;

require __DIR__ . '/../support/bootstrap.php';

// Stands in for the database of the example about fencing.
const DATABASE = '$pdo = new class {
    public function prepare() { return $this; }
    public function execute($values) { $this->fence = $values[1]; }
    public function rowCount() { return (int) ($this->fence > 0); }
    public int $fence;
};';

putenv('PHP_INI_SCAN_DIR=' . StandIn::environment()['PHP_INI_SCAN_DIR']);
$root = dirname(__DIR__, 2);
[$servers, $cluster, $group] = [servers(4, '--notify-keyspace-events', 'Ex'), new Cluster(false), new Sentinels()];
[$secured, $tlsAddress] = ($certificates = new Certificates())->server('no', '--requirepass', 'secret');
[$addresses, $twemproxy] = [addresses($servers), new Twemproxy($servers[3])];
$standIns = [
    '10.0.0.1:7000' => $cluster->primaries[0]->address, '10.0.0.2:7000' => $cluster->primaries[1]->address,
    'cache.example.com:6380' => substr($tlsAddress, 9), '/etc/ssl/redis-ca.pem' => $certificates->authority,
    '10.0.0.9:22121' => $twemproxy->address,
] + array_combine(['s1:26379', 's2:26379', 's3:26379'], addresses($group->sentinels));
$blocks = fn (string $page, string $language) => array_map(
    fn ($block) => strtr($block, $standIns),
    Manual::blocks($page, $language, $addresses)
);

$run = function (string $page, string $code) use ($servers, $addresses, $blocks): void {
    array_map(fn ($server) => $server->call('FLUSHALL'), $servers);
    // An example may use the client that its page begins with.
    $client = $page === 'docs/resharding.md'
        ? $blocks($page, 'php')[0]
        : '$redis = new RedisShard(array_slice($addresses, 0, 2), ["distribution" => "ketama"]);';
    $settings = ['session.save_handler' => 'redis_shard', 'session.save_path' => "\"tcp://$addresses[0]\""];
    $script = Process::php(DATABASE . "$client\n$code;", compact('addresses'), $settings);
    until("this ends:\n$code", function () use ($script, $code, $servers): bool {
        foreach (str_contains($code, 'subscribe(') ? $servers : [] as $server) {
            $server->call('PUBLISH', 'orders', 'quit');
            $server->call('SET', 'offer:7', 1, 'NX', 'PX', 1);
        }
        return !$script->isRunning();
    });
    preg_match_all('~// prints (.*)~', $code, $promised);
    same(implode($promised[1]), $script->finish(), "$page:\n$code");
};

scenarios([
    'PHP' => function () use ($blocks, $run) {
        // topologies/managed.phpt runs the examples of that page.
        foreach (array_diff(Manual::pages(), ['docs/managed.md']) as $page) {
            array_map(fn ($code) => $run($page, $code), $blocks($page, 'php'));
        }
    },
    'php.ini' => function () use ($blocks) {
        $all = array_merge(...array_map(fn ($page) => $blocks($page, 'ini'), Manual::pages()));
        foreach (preg_grep('/^\[/', $all, PREG_GREP_INVERT) as $block) {
            file_put_contents($file = tempnam(Scratch::directory(), 'ini'), $block);
            $expected = parse_ini_string($block);
            // PHP does not register an alias's settings, but a bad one is logged.
            $code = '$valueOf = fn ($name) => str_contains($name, ".alias.") ? get_cfg_var($name) : ini_get($name);
                array_map(RedisShard::alias(...), RedisShard::aliases());
                echo json_encode(array_map($valueOf, array_slice($argv, 1)));';
            $php = new Process([PHP_BINARY, '-c', $file, '-r', $code, ...array_keys($expected)]);
            same(json_encode(array_values($expected)), $php->finish());
        }
    },
    'the redis-shard command' => function () use ($blocks, $root) {
        $file = Scratch::directory() . '/redis.php';
        file_put_contents($file, '<?php ' . $blocks('docs/resharding.md', 'php')[0] . 'return $redis;');
        $withAlias = Aliases::environment($blocks('docs/aliases.md', 'ini')[1]);
        $all = array_merge(...array_map(fn ($page) => $blocks($page, 'sh'), Manual::pages()));
        foreach (preg_grep('/^redis-shard /', $all) as $line) {
            $line = strtr(trim($line), ["'" => '', 'redis.php' => $file, '/var/www/site' => "$root/examples"]);
            $words = array_slice(explode(' ', $line), 1);
            $command = new Process([PHP_BINARY, "$root/bin/redis-shard.php", ...$words], $withAlias);
            $command->write("yes\n");
            same(1, preg_match('/^(SHARD|Moved|Files read:) /m', $command->finish()));
        }
    },
    'links' => function () use ($root) {
        $anchorOf = fn (string $heading) => strtr(preg_replace('/[^a-z0-9 _-]/', '', strtolower($heading)), ' ', '-');
        foreach (Manual::pages() as $page) {
            preg_match_all('/\]\(([^)#]*)#?([^)]*)\)/', file_get_contents("$root/$page"), $links, PREG_SET_ORDER);
            foreach ($links as [$link, $path, $anchor]) {
                holds(is_file($file = $path ? dirname("$root/$page") . "/$path" : "$root/$page"), "$page: $link");
                preg_match_all('/^#+ (.*)/m', file_get_contents($file), $headings);
                holds(in_array($anchor, ['', ...array_map($anchorOf, $headings[1])], true), "$page: $link");
            }
        }
    },
]);
?>
--EXPECT--
passed
