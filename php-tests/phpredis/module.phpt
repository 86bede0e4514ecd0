--TEST--
The module redis is there when it is asked for, and declares what phpredis does
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';
needs('redis');
?>
--FILE--
<?php

use Support\Process;
use Support\Scratch;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

StandIn::compare(fn () => [[], []], [
    'classes, constants, signatures and settings' => function ($see) {
        $module = new ReflectionExtension('redis');
        $sorted = function (array $items): array {
            ksort($items);
            return $items;
        };
        $see(fn () => [$module->getVersion(), array_keys($sorted($module->getClasses()))]);
        // five.phpt and six_three.phpt cover what comes from other versions.
        $see(fn () => array_diff_key($sorted($module->getINIEntries()), ['redis.session.lock_failure_readonly' => 0]));
        foreach ($sorted($module->getClasses()) as $name => $class) {
            $methods = $sorted(array_column($class->getMethods(), null, 'name'));
            $see(fn () => [$class->getParentClass(), $class->isFinal(), array_keys($methods)], $name);
            $added = $name === 'RedisCluster' ? $module->getClasses()['Redis']->getConstants() : [];
            $constants = array_diff_key($class->getConstants(), $added, ['REDIS_VECTORSET' => 7]);
            $see(fn () => $sorted($constants), "$name's constants");
            foreach ($methods as $method) {
                $see(fn () => preg_replace('/\s+/', ' ', (string) $method), "$name::$method->name");
            }
        }
    },
], [
    'with the setting off there is no such module' => function () {
        $code = 'echo json_encode([extension_loaded("redis"), class_exists("Redis"), ini_get("redis.arrays.names")]);';
        same('[false,false,false]', Process::php($code, [], ['redis_shard.phpredis' => 'off'])->finish());
        same(false, ini_set('redis_shard.phpredis', '0'));
    },
    'a real phpredis stays, and start-up says so once' => function () {
        $log = Scratch::directory() . '/errors';
        $command = [PHP_BINARY, '-dredis_shard.phpredis=on', "-derror_log=$log", '--ri', 'redis'];
        $info = (new Process($command, StandIn::realEnvironment()))->finish();
        same([true, false], [str_contains($info, 'Redis Version'), str_contains($info, 'redis_shard')]);
        same(1, count(file($log)));
        contains('phpredis is loaded, so its classes stay', file_get_contents($log));
    },
    'Composer takes it for ext-redis' => function () {
        if (getenv('TEST_OTHER_PHP') && PHP_VERSION_ID >= 80400) {
            throw new Support\Skipped('the installed Composer does not run on this PHP');
        }
        $project = Scratch::directory() . '/project';
        mkdir($project);
        $manifest = ['require' => ['ext-redis' => '^6.0'], 'repositories' => [['packagist.org' => false]]];
        file_put_contents("$project/composer.json", json_encode($manifest));
        $environment = ['COMPOSER_HOME' => "$project/home", 'COMPOSER_ALLOW_SUPERUSER' => 1];
        $composer = fn (string $switch) => new Process(
            [PHP_BINARY, "-dredis_shard.phpredis=$switch", '/usr/bin/composer', 'update', '-n', '-d', $project],
            $environment
        );
        contains('ext-redis', $composer('off')->finish(2));
        contains('Generating autoload files', $composer('on')->finish());
    },
]);
?>
--EXPECT--
passed
