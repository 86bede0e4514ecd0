--TEST--
Aliases in php.ini: their forms, their options, and their mistakes
--FILE--
<?php

use Support\Aliases;
use Support\Certificates;
use Support\Process;
use Support\Scratch;
use Support\Server;

require __DIR__ . '/../support/bootstrap.php';

$servers = servers(2);
[$one, $two] = addresses($servers);
$run = function (string $lines, string $code): string {
    $bootstrap = var_export(__DIR__ . '/../support/bootstrap.php', true);
    $options = ['-dlog_errors=0', '-r', "require $bootstrap; use Support\\Aliases; $code"];
    return (new Process([PHP_BINARY, ...$options], Aliases::environment($lines)))->finish();
};
const NODES = 'echo implode(" ", array_map(fn ($node) => $node->getAddress(), RedisShard::alias("cache")->nodes()));';

scenarios([
    'a list as people type it' => function () use ($run, $one, $two) {
        $forms = [
            "= \"$one,$two\"", "= $one, $two", "= \" $one ,\n    $two, \"", "= '$one $two'",
            "= \"redis://$one, TCP://$two?weight=1\"", "[] = $one\nredis_shard.alias.cache[] = $two",
        ];
        foreach ($forms as $form) {
            same("$one $two", $run("redis_shard.alias.cache$form\nredis_shard.alias.cache.previous =", NODES), $form);
        }
    },
    "a name can have dots, and can be one of its own shards' hosts" => function () use ($run, $one, $two) {
        foreach (['redis.shop.internal', '127.0.0.1', 'redis.cache'] as $name) {
            $lines = "redis_shard.alias.$name = \"$one, $two\"\nredis_shard.alias.$name.prefix = p:";
            $code = "echo Aliases::connect('$name', 1)->_prefix('k'), json_encode(RedisShard::aliases());";
            same("p:k[\"$name\"]", $run($lines, $code));
        }
    },
    "the options are RedisShard's" => function () use ($run, $one, $two, $servers) {
        $lines = preg_replace('/^ +/m', 'redis_shard.alias.cache', "
            = \"$one?name=a&weight=3, $two?name=b\"
            .db = 2
            .prefix = app:
            .serializer = php
            .compression = none
            .allowed_classes = \"ArrayObject, stdClass\"
            .hash_tags = off
            .companions[queues:] = \":delayed, :notify\"
            .cache.prefixes = \"config:, page:\"
            .client_name = shop
            .read_timeout = 0.75");
        $options = [
            'distribution' => 'ketama', 'prefix' => 'app:', 'hash_tags' => false,
            'companions' => ['queues:' => [':delayed', ':notify']],
        ];
        $shards = [['host' => $one, 'name' => 'a', 'weight' => 3], ['host' => $two, 'name' => 'b']];
        $keys = array_map(fn ($number) => ["{t}$number", "queues:$number:notify"][$number % 2], range(1, 60));
        $code = '$redis = RedisShard::alias("cache");
            Aliases::connect("cache")->set("k", [new stdClass(), new Exception()]);
            echo json_encode([
                array_map($redis->shardOf(...), ' . var_export($keys, true) . '),
                array_map("get_class", $redis->get("k")),
                $redis->getOption(RedisShard::OPT_READ_TIMEOUT), $redis->getOption(RedisShard::OPT_CACHE)["prefixes"],
                $redis->nodes()[0]->client("getname"),
                RedisShard::alias("cache", ["prefix" => "x", "db" => 0])->_prefix(""),
            ]);';
        $placed = array_map((new RedisShard($shards, $options))->shardOf(...), $keys);
        $expected = [$placed, ['stdClass', '__PHP_Incomplete_Class'], 0.75, ['config:', 'page:'], 'shop', 'x'];
        same($expected, json_decode($run($lines, $code)));
        same(1, $servers[0]->callIn(2, 'EXISTS', 'app:k') + $servers[1]->callIn(2, 'EXISTS', 'app:k'));
    },
    "the program's timeout comes first, then the alias's" => function () use ($run, $one, $servers) {
        $lines = "redis_shard.alias.cache = $one\nredis_shard.alias.cache.read_timeout = 0.2
            redis_shard.read_timeout = 0.1\nredis_shard.circuit_breaker = off\nredis_shard.session.locking = off";
        $code = 'foreach ([0, 0.4] as $own) {
                $redis = Aliases::connect("cache", 6379, 0, null, 0, $own);
                $fails = fn () => throws(RedisException::class, "read error", fn () => $redis->get("k"));
                takes($own ?: 0.2, $own ?: 0.2, $fails);
                foreach (["redis", "redis_shard"] as $handler) {
                    useSessions("tcp://cache?read_timeout=$own", [], $handler);
                    contains("read_timeout " . ($own ?: 0.2), warningsOf(fn () => visit("visitor")));
                }
            }';
        $servers[0]->freeze();
        try {
            same('', $run($lines, $code));
        } finally {
            $servers[0]->thaw();
        }
    },
    'logins, which no message or dump shows' => function () use ($run) {
        $locked = new Server(['--requirepass', 'hunter2']);
        file_put_contents($file = Scratch::directory() . '/password', "hunter2\n");
        $forms = [
            "\"redis://:hunter2@$locked->address\"", "\"$locked->address?auth=hunter2\"",
            "$locked->address\nredis_shard.alias.cache.auth = hunter2",
            "$locked->address\nredis_shard.alias.cache.auth[] = default\nredis_shard.alias.cache.auth[] = hunter2",
            "$locked->address\nredis_shard.alias.cache.auth.user = default\nredis_shard.alias.cache.auth.file = $file",
        ];
        $code = '$redis = Aliases::connect("cache");
            echo json_encode([$redis->set("k", 1), $redis->getAuth()]);
            var_dump($redis, RedisShard::alias("cache"), ini_get_all("redis_shard"));
            phpinfo(INFO_MODULES | INFO_CONFIGURATION);';
        foreach ($forms as $form) {
            $output = $run("redis_shard.alias.cache = $form", $code);
            contains('[true,null]', $output);
            contains("Alias: cache => $locked->address", $output);
            same(false, str_contains($output, 'hunter2'));
        }
    },
    'a program that asks for TLS gets it' => function () use ($run) {
        $certificates = new Certificates();
        [$secured, $address] = $certificates->server();
        $context = var_export(['stream' => ['cafile' => $certificates->authority]], true);
        $code = "echo Aliases::connect('tls://cache', 6379, 0, null, 0, 0, $context)->ping();";
        same('1', $run('redis_shard.alias.cache = ' . substr($address, strlen('rediss://')), $code));
        $plain = 'throws(RedisException::class, "", fn () => Aliases::connect("tls://cache", 6379, 0.3));';
        same('', $run("redis_shard.alias.cache = $secured->address", $plain));
        $lines = "redis_shard.alias.cache = $address\nredis_shard.alias.cache.tls.cafile = $certificates->authority";
        same('1', $run($lines, 'echo Aliases::connect("cache")->ping();'));
    },
    'shards in different dbs of one server' => function () use ($run, $one) {
        $code = '$redis = Aliases::connect("cache");
            $redis->flushAll();
            same([true, true, 50], [$redis->mset(range(1, 50)), $redis->select(0), $redis->dbSize()]);
            throws(RedisException::class, "have different dbs", fn () => $redis->select(1));';
        same('', $run("redis_shard.alias.cache = \"$one:1?name=a, $one:2?name=b\"", $code));
    },
    'a bad alias is named at start-up, and its name is never looked up' => function () use ($run, $one, $servers) {
        // A lookup of this name would find a server.
        $mistakes = [
            " = \"$one, host:port\"" => 'shard 1 ("host:***"): the port',
            ' =' => 'there is no address',
            " = $one\n@.on_failur = miss" => 'did you mean on_failure?',
            " = $one\n@.on_failure = maybe" => 'must be one of throw, miss, ignore',
            '.on_failure = miss' => 'it has no addresses',
            " = \"$one?wieght=2\"" => 'the parameter "wieght"',
            " = \"$one?auth=hun&ter2\"" => 'a parameter is unknown',
            " = \"$one?auth=hun,ter2\"" => 'an entry after a password',
            " = \"redis://:hun,ter2@$one\"" => 'shard 0',
            " = \"seed[]=$one, $one\"" => 'a Cluster must be the only entry',
            " = \"seed[]=$one\"\n@.previous = $one" => 'do not apply to Redis Cluster',
            " = \"sentinel[]=$one\"" => 'the name of a service',
            " = $one\n@.tls.cafile = /no/such" => 'cannot read /no/such',
            " = $one\n@.auth = hunter2\n@.auth.user = app" => 'both whole and by its fields',
        ];
        $port = $servers[0]->port;
        $code = "\$messages = [
                throws(RedisException::class, '', fn () => Aliases::connect('localhost', $port))->getMessage(),
                throws(RedisException::class, '', fn () => new Redis(['host' => 'localhost', 'port' => $port]))
                    ->getMessage(),
                throws(ValueError::class, '', fn () => RedisShard::alias('localhost'))->getMessage(),
            ];
            useSessions('tcp://localhost:$port');
            contains(\$messages[0], warningsOf(fn () => same(null, visit('visitor'))));
            echo 'used: ', implode(array_unique(\$messages)), Aliases::connect('good')->ping();";
        foreach ($mistakes as $lines => $cause) {
            $lines = str_replace("\n@", "\nredis_shard.alias.localhost", "\n@$lines\nredis_shard.alias.good = $one");
            [$logged, $used] = explode('used: ', $run($lines, $code));
            foreach ([$logged, $used] as $text) {
                contains('redis_shard.alias.localhost: ', $text);
                contains($cause, $text);
                same(false, str_contains($text, 'ter2'));
            }
        }
        $code = 'throws(RedisException::class, "an option of the alias redis",
            fn () => Aliases::connect("redis.shop"));';
        $lines = "redis_shard.alias.redis = $one\nredis_shard.alias.redis.shop = $one";
        contains('unknown option "shop"', $run($lines, $code));
        throws(ValueError::class, 'php.ini has no alias "cash"', fn () => RedisShard::alias('cash'));
    },
]);
?>
--EXPECT--
passed
