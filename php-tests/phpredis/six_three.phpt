--TEST--
Code for phpredis 6.3 works, and with redis_shard.phpredis=6.3 its methods are declared
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';

needs('pcntl');
?>
--FILE--
<?php

use Support\Cluster;
use Support\Differential;
use Support\Example;
use Support\Process;
use Support\Server;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

StandIn::enter();
if (getenv('TEST_REDIS_8') && !getenv('TEST_REDIS_SERVER')) {
    putenv('TEST_REDIS_SERVER=' . getenv('TEST_REDIS_8'));
}
$server = new Server();
$isNew = fn (Example $example) => !method_exists('Redis', $example->method)
    && method_exists(new Redis(), $example->method) && $server->isAtLeast($example->since);
$examples = array_filter(require __DIR__ . '/../support/examples.php', $isNew);

$checkExamples = function (Redis|RedisCluster $client, RedisShard $inspector) use ($examples): void {
    foreach ($examples as $example) {
        foreach ($example->isDirectOnly ? [null] : [null, Redis::MULTI] as $mode) {
            $inspector->flushAll();
            $keys = array_combine($example->fixtures(), preg_replace('/^/', '{tag}', $example->fixtures()));
            foreach ($keys as $name => $key) {
                Example::seed($inspector, $name, $key);
            }
            $call = fn (object $target) => $target->{$example->method}(...Example::resolve($example->arguments, $keys));
            $result = $mode ? $call($client->multi($mode))->exec()[0] : $call($client);
            [$expected] = $example->expected;
            holds($expected instanceof Closure ? $expected($result) : $expected === $result, $example->method);
        }
    }
};
$connected = fn (array $options = []) => new Redis(['host' => '127.0.0.1', 'port' => $server->port] + $options);

$onRedis8 = [
    'values and elements go through the serializer, and attributes do not' => function () use ($connected, $server) {
        $redis = $connected();
        $redis->setOption(Redis::OPT_SERIALIZER, Redis::SERIALIZER_PHP);
        $redis->setOption(Redis::OPT_PREFIX, 'p:');
        same([1, ['f' => [1]]], [$redis->hsetex('h', ['f' => [1]], ['EX' => 100]), $redis->hgetex('h', ['f'])]);
        between(90, 100, $redis->httl('h', ['f'])[0]);
        same(1, $redis->vadd('v', [1, 0], [7, 8], ['SETATTR' => '{"a":1}']));
        same([serialize([7, 8])], $server->call('VRANDMEMBER', 'p:v', 1));
        same([[[7, 8]], [[7, 8]]], [$redis->vsim('v', [1, 0]), $redis->vsim('v', [7, 8], ['ELE'])]);
        same([['a' => 1], 1], [$redis->vgetattr('v', [7, 8]), $redis->vrem('v', [7, 8])]);
    },
    'bad arguments give a warning' => function () use ($connected) {
        $redis = $connected();
        $calls = [
            'Must pass at least one field' => fn () => same(false, $redis->hexpire('h', 1, [])),
            'Expiry must be an integer >= 0' => fn () => same(false, $redis->hgetex('h', ['f'], ['EX' => -1])),
            'At least one vector element' => fn () => same(false, $redis->vadd('bad', [], 'a')),
            'EF must be >= 1' => fn () => same(1, $redis->vadd('bad', ['1'], 'a', ['EF' => 0, 'unknown'])),
            'member must be an array' => fn () => same(false, $redis->vsim('bad', 'a', ['FP32'])),
        ];
        foreach ($calls as $warning => $call) {
            contains($warning, warningsOf($call));
        }
    },
    "RedisShard also takes the commands' own words" => function () use ($server) {
        $redis = new RedisShard([$server->address], ['prefix' => 'raw:']);
        same([1, ['a']], [$redis->vAdd('v', 'VALUES', 2, 0.5, 1, 'a'), $redis->vSim('v', 'ELE', 'a')]);
        same(1, $redis->hSetEx('h', 'EX', 100, 'FIELDS', 1, 'f', 'x'));
        same([['x'], ['x']], $redis->pipeline()->hGetEx('h', 'FIELDS', 1, 'f')->hGetDel('h', 'FIELDS', 1, 'f')->exec());
        same(1, $server->call('VCARD', 'raw:v'));
        throws(ArgumentCountError::class, 'vAdd', fn () => $redis->vAdd('v', [1]));
        throws(ValueError::class, 'at least one number', fn () => $redis->vAdd('v', ['one'], 'b'));
        throws(ValueError::class, 'unknown option "EXX"', fn () => $redis->hSetEx('h', ['f' => 1], ['EXX' => 1]));
    },
    "RedisShard's examples" => function () {
        $servers = servers(2);
        $redis = new RedisShard(addresses($servers), ['errors' => 'silent']);
        (new Differential($redis, fn ($key) => $servers[$redis->shardOf($key)], ['k%d:%d']))->run();
    },
];

scenarios(($server->isAtLeast('8.0') ? $onRedis8 : []) + [
    'Redis' => fn () => $checkExamples($connected(), new RedisShard([$server->address])),
    'RedisCluster' => function () use ($checkExamples) {
        $cluster = new Cluster(false);
        $seeds = addresses($cluster->primaries);
        $checkExamples(new RedisCluster(null, $seeds), RedisShard::cluster($seeds));
    },
    "the constructor's database and maxRetries" => function () use ($connected, $server) {
        $redis = $connected(['database' => 3, 'maxRetries' => 2]);
        same([true, 3, 2], [$redis->set('k', 'v'), $redis->getDBNum(), $redis->getOption(Redis::OPT_MAX_RETRIES)]);
        same(['v', null], [$server->callIn(3, 'GET', 'k'), $server->call('GET', 'k')]);
        throws(ValueError::class, 'Invalid database number', fn () => $connected(['database' => -1]));
        throws(ValueError::class, 'Invalid max retries', fn () => $connected(['maxRetries' => 'many']));
        throws(RedisException::class, 'DB index is out of range', fn () => $connected(['database' => 99])->get('k'));
    },
    'what each setting declares' => function () {
        $code = '$counts = array_map(fn ($class) => count(get_class_methods($class)), ["Redis", "RedisCluster"]);
            $returns = method_exists("Redis", "vadd") ? (new ReflectionMethod("Redis", "vadd"))->getReturnType() : "";
            echo json_encode([phpversion("redis"), $counts, "$returns", method_exists(new Redis(), "vadd")]);';
        $with = fn (string $setting) => json_decode(
            Process::php($code, [], ['redis_shard.phpredis' => $setting])->finish()
        );
        [$version, $counts, $returns, $isCallable] = $with('on');
        same(['6.2.0', '', true], [$version, $returns, $isCallable]);
        same(['6.3.0', [$counts[0] + 27, $counts[1] + 27], 'Redis|int|false', true], $with('6.3'));
        contains('must be off, on or 6.3', loggedBy('', [], ['redis_shard.phpredis' => '5.3'])[0]);
    },
    'a subclass for 6.2 keeps its own method of a new name' => function () {
        $child = new class extends Redis {
            public function hexpire(int $anything): string
            {
                return 'own';
            }
        };
        same('own', $child->hexpire(1));
    },
    'lock_failure_readonly' => function () use ($server) {
        $settings = ['redis.session.locking_enabled' => 1, 'redis.session.lock_retries' => 1];
        $server->call('MSET', 'PHPREDIS_SESSION:busy', 'n|i:1;', 'PHPREDIS_SESSION:busy_LOCK', 'another');
        useSessions("tcp://$server->address", $settings, 'redis');
        contains("kept the session's lock", warningsOf(fn () => same(null, visit('busy'))));
        foreach ([0, 1] as $isStrict) {
            $more = ['redis.session.lock_failure_readonly' => 1, 'session.use_strict_mode' => $isStrict];
            useSessions("tcp://$server->address", $settings + $more, 'redis');
            $warnings = warningsOf(fn () => same(['n' => 1], visit('busy', ['n' => 2])));
            contains('session will be read only', $warnings);
            contains('Cannot write the session: it is read-only', $warnings);
            same(['n|i:1;', 'another'], $server->call('MGET', 'PHPREDIS_SESSION:busy', 'PHPREDIS_SESSION:busy_LOCK'));
        }
        same([[], ['n' => 2]], [visit('free', ['n' => 2]), visit(session_id())]);
    },
]);
?>
--EXPECT--
passed
