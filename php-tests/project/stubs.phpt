--TEST--
The stubs match the extension
--FILE--
<?php

use Support\Process;
use Support\Scratch;

require __DIR__ . '/../support/bootstrap.php';

$stubs = dirname(__DIR__, 2) . '/stubs';
$classes = (new ReflectionExtension('redis_shard'))->getClassNames();
$describe = 'foreach ($classes as $name) {
    $class = new ReflectionClass($name);
    echo $name, json_encode([$class->isFinal(), get_parent_class($name), $class->getConstants()]), "\n";
    echo json_encode([$class->isInterface(), $class->implementsInterface(RedisShard\Commands::class)]), "\n";
    foreach ($class->getProperties(ReflectionProperty::IS_PUBLIC) as $property) {
        echo $property->name, $property->getType(), $property->isReadOnly(), "\n";
    }
    foreach (array_filter($class->getMethods(), fn ($method) => $method->class === $name) as $method) {
        echo $method->name, " ", $method->getModifiers(), " ", $method->getReturnType(), "\n";
        foreach ($method->getParameters() as $one) {
            echo json_encode([$one->name, (string) $one->getType(), $one->isVariadic(), $one->isPassedByReference(),
                $one->isDefaultValueAvailable() ? var_export($one->getDefaultValue(), true) : null]), "\n";
        }
    }
}';

scenarios([
    'they are not stale' => function () use ($stubs) {
        $rendered = RedisShard\Stubs::render();
        foreach ($rendered as $path => $text) {
            holds($text === @file_get_contents("$stubs/src/$path"), "$path is stale: run scripts/stubs");
        }
        same(count($rendered), count([...glob("$stubs/src/*.php"), ...glob("$stubs/src/*/*.php")]));
    },
    'loaded without the extension, they reflect as it does' => function () use ($stubs, $classes, $describe) {
        $list = '$classes = ' . var_export($classes, true) . ';';
        $load = "spl_autoload_register(fn (\$name) => require '$stubs/src/' . strtr(\$name, '\\\\', '/') . '.php');";
        $ofStubs = explode("\n", (new Process([PHP_BINARY, '-n', '-r', $load . $list . $describe]))->finish());
        $ofExtension = explode("\n", Process::php($list . $describe)->finish());
        same([[], count($ofExtension)], [array_diff_assoc($ofStubs, $ofExtension), count($ofStubs)]);
        between(1000, INF, count($ofStubs));
    },
    'Composer installs them, and loads none' => function () use ($stubs) {
        mkdir($project = Scratch::directory() . '/project');
        file_put_contents("$project/composer.json", json_encode([
            'repositories' => [
                ['type' => 'path', 'url' => $stubs, 'options' => ['symlink' => false]], ['packagist.org' => false],
            ],
            'require-dev' => ['redis-shard/stubs' => '*@dev'],
        ]));
        $environment = ['COMPOSER_HOME' => "$project/home", 'COMPOSER_ALLOW_SUPERUSER' => 1];
        (
            new Process(['env', '-u', 'PHP_INI_SCAN_DIR', 'composer', 'install', '-n', '-d', $project], $environment)
        )->finish();
        same(true, is_file("$project/vendor/redis-shard/stubs/src/RedLock.php"));
        $code = "require '$project/vendor/autoload.php'; var_export(class_exists('RedLock'));";
        same('false', (new Process([PHP_BINARY, '-n', '-r', $code]))->finish());
    },
]);
?>
--EXPECT--
passed
