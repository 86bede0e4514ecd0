--TEST--
redis-shard doctor reports what will differ from phpredis, and nothing else
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';

needs('pcntl', 'tokenizer');
?>
--FILE--
<?php

use RedisShard\Cli\Doctor\Checks\RefusedCommands;
use Support\Process;
use Support\Scratch;
use Support\Server;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

StandIn::enter();
$root = dirname(__DIR__, 2);

/** Writes the files into a new folder. */
function site(array $files): string
{
    $folder = Scratch::directory() . '/' . bin2hex(random_bytes(4));
    foreach ($files as $name => $text) {
        is_dir(dirname("$folder/$name")) || mkdir(dirname("$folder/$name"), 0777, true);
        file_put_contents("$folder/$name", $text);
    }
    return $folder;
}

function doctor(array $arguments, array $phpOptions = [], array $environment = []): Process
{
    $program = dirname(__DIR__, 2) . '/bin/redis-shard.php';
    return new Process([PHP_BINARY, ...$phpOptions, $program, 'doctor', ...$arguments], $environment);
}

/** A line that must be reported ends in `// finds TEXT` or `; finds TEXT`. No other line may be reported. */
function findsMarkedLines(array $files, array $phpOptions = [], array $environment = []): void
{
    $folder = site($files + ['pool.conf' => '']);
    $expected = [];
    foreach ($files as $name => $text) {
        foreach (preg_filter('~.*(?://|;) finds (.*)~', '$1', explode("\n", $text)) as $index => $part) {
            $expected["$folder/$name:" . $index + 1] = $part;
        }
    }
    $output = doctor(['--json', '--ini', $folder, $folder], $phpOptions, $environment)->finish($expected ? 1 : 0);
    $report = json_decode($output, true);
    same([], $report['skipped']);
    $places = array_map(fn ($finding) => "$finding[file]:$finding[line]", $report['findings']);
    sameItems(array_keys($expected), $places, $output);
    foreach ($report['findings'] as $index => $finding) {
        contains($expected[$places[$index]], "$finding[problem] $finding[remedy]");
    }
}

const CALLS = <<<'PHP'
    <?php
    namespace App;
    use Redis as Client;
    class Store {
        public function __construct(private Client $client, private \Predis\Client $predis) {}
        public function refused($unknown, \RedisCluster $cluster) {
            $this->client->rawCommand('MULTI');  // finds Use the methods multi()
            $unknown->RAWCOMMAND("hello", 3);  // finds HELLO 3 will throw
            $this->client?->client('reply', 'off');  // finds CLIENT REPLY
            $cluster->rawCommand('key', 'MONITOR');  // finds MONITOR
            $this->client->rawCommand('GET', 'MULTI');
            $this->client->rawCommand('HELLO');
            $this->predis->rawCommand('MULTI');
            $unknown->client('reply');
            // $this->client->rawCommand('MULTI');
            echo '$this->client->rawCommand("MULTI")';
        }
        public function order() {
            $redis = new \Redis();
            $redis->auth('secret');
            $redis->watch('key');
            $redis->auth('secret');  // finds auth() will throw after watch()
            $redis->multi()->select(1)->exec();
            $redis->auth('secret');
            $redis->multi(\Redis::PIPELINE)->select(1)->multi();
            $redis->select(2);  // finds select() will throw
        }
        public function versions(\RedisCluster $cluster) {
            $this->client->auth('secret');
            $this->client->lSize('works');
            $this->client->hExpire('works', 1, ['field']);
            $this->client->flushDB(true);
            $this->client->xDelEx('key', ['1-1']);  // finds came after phpredis 6.3
            $this->client->set(key: 'works', value: Client::class);
            $this->client->set(key: 'k', value: 'v', opts: 5);  // finds has no parameter $opts
            $cluster->multi(Client::PIPELINE);  // finds a real pipeline
            $this->predis->digest('key');
        }
    }
    PHP;

scenarios([
    'calls' => fn () => findsMarkedLines(['vendor/app/Store.php' => CALLS]),
    'without the extension' => function () {
        $library = ini_get('extension_dir') . '/tokenizer.so';
        $tokenizer = is_file($library) ? ["-dextension=$library"] : [];
        findsMarkedLines(['Store.php' => CALLS], ['-n', ...$tokenizer]);
    },
    'under phpredis 5' => function () {
        $isInstalled = getenv('TEST_PHPREDIS_5') && !getenv('TEST_OTHER_PHP');
        $five = ['-n', '-dextension=tokenizer', '-dextension=igbinary', '-dextension=' . getenv('TEST_PHPREDIS_5')];
        $mark = fn (string $text) => $isInstalled ? "finds $text" : '';
        findsMarkedLines([
            'flush.php' => '<?php $redis = new Redis(); $redis->flushAll(true);  // ' . $mark('ASYNC'),
            'php.ini' => 'redis.session.locking_enabled = 1  ; ' . $mark('lock_failure_readonly'),
        ], $isInstalled ? $five : []);
    },
    'each command that it calls refused is refused' => function () use ($root) {
        require "$root/cli/Doctor/Checks/CodeCheck.php";
        require "$root/cli/Doctor/Checks/RefusedCommands.php";
        $server = new Server();
        $redis = new Redis(['host' => '127.0.0.1', 'port' => $server->port]);
        foreach (array_merge(...array_values(RefusedCommands::COMMANDS)) as $command) {
            $words = explode(' ', $command);
            throws(RedisException::class, $words[0], fn () => $redis->rawCommand(...$words));
        }
    },
    'a subclass is reported exactly when PHP refuses it' => function () {
        $methods = [
            'get($key)', 'get($key): mixed', 'get(int $key): mixed', 'get(string|int $key): ?string',
            'get($key, $more): mixed', 'get($key, $more = 1): mixed', 'get(...$all): mixed', 'get(): mixed',
            'set($key, $value, $options = null): \Redis|string|bool', 'set($key, $value, $options): bool',
            'set($key, $value): bool', 'set($key, $value, $options = null): static', 'close(): never',
            'set($key, $value, $options = null): array', 'del($key, ...$others): int', 'del($key, $other = 1): int',
            'ping(string $message = null): bool', 'ping(string $message = ""): bool', '__construct(int $port)',
            'lSize($key)', 'own($key)', 'hExpire($key)',
        ];
        foreach (['on', '6.3'] as $setting) {
            $files = [];
            foreach ($methods as $number => $method) {
                $class = "class Mine extends Redis { public function $method { exit; } }";
                $php = Process::php("$class echo 'loaded';", [], ['redis_shard.phpredis' => $setting]);
                $isLoaded = str_ends_with($php->finish(null), 'loaded');
                $files["$number.php"] = "<?php $class" . ($isLoaded ? '' : ' // finds will not load');
            }
            between(8, 12, count(preg_grep('/finds/', $files)));
            findsMarkedLines($files, ["-dredis_shard.phpredis=$setting"]);
        }
    },
    'classes, Swoole and settings' => fn () => findsMarkedLines([
        'RedLock.php' => '<?php class RedLock {}  // finds The extension has a class RedLock',
        'guarded.php' => '<?php if (!class_exists("RedLock")) { class RedLock {} }',
        'named.php' => '<?php namespace App; class RedisShard {}',
        'hooks.php' => '<?php Swoole\Runtime::enableCoroutine();  // finds Swoole\'s hooks',
        'flags.php' => '<?php Co::set(["hook_flags" => SWOOLE_HOOK_ALL]);  // finds Swoole\'s hooks',
        'run.php' => '<?php Co\run(fn () => 1);  // finds Swoole\'s hooks',
        'off.php' => '<?php Swoole\Runtime::enableCoroutine(false); Co::set(["hook_flags" => 0]);',
        'pool.conf' => "[www]\nphp_admin_value[redis.pconnect.connection_limit] = 5  ; finds no effect",
        'conf.d/redis.ini' => "redis.session.locking_enabled=1\nredis.session.lock_retries=-1  ; finds ten minutes",
    ]),
    "Composer's constraints" => function () {
        $refused = ['^5.3', '~5.3.0 || ^4', '>=5 <6', '5.*', '^6.3', '6.1.0', '4.0 - 5.3'];
        $allowed = ['*', '^5.3|^6', '>=5.3', '~6.0', '6.2.*', '5.0 - 6.2', '>=4, !=6.0.0'];
        foreach ([...$refused, ...$allowed] as $constraint) {
            $folder = site(['composer.json' => json_encode(['require' => ['ext-redis' => $constraint]])]);
            $isRefused = in_array($constraint, $refused, true);
            $output = doctor([$folder])->finish($isRefused ? 1 : 0);
            contains($isRefused ? "composer.json:1: Composer will refuse" : 'Nothing differs', $output);
        }
    },
    'keys that must share a shard, only with an alias' => function () {
        $code = <<<'PHP'
            <?php
            $redis->sInter('a', 'b');  // finds common {tag}
            $redis->sInter('{t}a', '{t}b');
            $redis->multi()->incr($key)->expire($key, 5)->exec();
            $redis->multi()->incr('a')->incr('b')->exec();  // finds cross_shard_multi
            $redis->pipeline()->incr('a')->incr('b')->exec();
            PHP;
        $alias = 'redis_shard.alias.cache = "127.0.0.1:' . Scratch::port() . ', 127.0.0.1:' . Scratch::port() . '"';
        findsMarkedLines(['a.php' => $code, 'php.ini' => $alias]);
        findsMarkedLines(['a.php' => preg_replace('~// finds.*~', '', $code)]);
    },
    'a bad alias' => function () {
        $output = doctor([site(['a.php' => ''])], ['-dredis_shard.alias.cache=host:port'])->finish(1);
        contains('Correct it, or its use throws', $output);
    },
    'no code runs, and a file that does not parse is named and skipped' => function () {
        $folder = site([
            'acts.php' => '<?php touch(__DIR__ . "/ran"); new Redis();',
            'broken.php' => "<?php\n\$redis->auth('x' 'hunter2');",
            'later.php' => '<?php $redis->rawCommand("MULTI");',
        ]);
        symlink($folder, "$folder/loop");
        $output = doctor([$folder])->finish(1);
        contains("Skipped $folder/broken.php: it does not parse, at line 2.", $output);
        contains("$folder/later.php:1: MULTI will throw", $output);
        contains('Files read: 2. Differences: 1.', $output);
        same([false, false], [file_exists("$folder/ran"), str_contains($output, 'hunter2')]);
    },
    'connections' => function () {
        $server = new Server(['--maxclients', 100, '--requirepass', 'hunter2']);
        $folder = site([
            'php.ini' => "session.save_handler = redis\nsession.save_path = \"tcp://$server->address?auth=hunter2\"",
            'pool.d/www.conf' => "[www]\npm.max_children = 30\n[admin]\npm.max_children = 10",
        ]);
        $options = ['--ini', $folder, $folder];
        contains('up to 80 to each server', doctor(['--hosts', 2, ...$options])->finish());
        $output = doctor(['--hosts', 3, ...$options])->finish(1);
        contains("up to 120 connections, and $server->address allows 100", $output);
        same(false, str_contains($output, 'hunter2'));
        $shared = doctor(['--hosts', 3, ...$options], ['-dredis_shard.shared_connections=10']);
        contains('up to 30 to each server', $shared->finish());
        contains("10000 by Redis's default", doctor(['--workers', 500, '--hosts', 21, $folder])->finish(1));
        $server->freeze();
        contains('did not tell its maxclients', doctor($options)->finish());
    },
    'a path that does not exist' => fn () => contains('No such file', doctor(['/no/such/folder'])->finish(2)),
]);
?>
--EXPECT--
passed
