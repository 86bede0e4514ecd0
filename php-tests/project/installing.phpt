--TEST--
configure prints no error, make installs the command, pecl packs the source, and a missing Rust is named
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';

getenv('TEST_OTHER_PHP') && exit('skip phpize is run with the machine\'s own PHP');
?>
--FILE--
<?php

use Support\Process;
use Support\Scratch;

require __DIR__ . '/../support/bootstrap.php';

$root = dirname(__DIR__, 2);

scenarios([
    'configure' => function () use ($root) {
        $steps = 'cd "$0" && cp -r config.m4 Cargo.* build.rs packaging bin cli src "$1"'
            . ' && cd "$1" && phpize >/dev/null 2>&1 && ./configure';
        $output = (new Process(['sh', '-c', $steps, $root, Scratch::directory()]))->finish();
        same([], preg_grep('/error|warning/i', preg_grep('/^checking/', explode("\n", $output), PREG_GREP_INVERT)));
        contains('redis_shard.so', file_get_contents(Scratch::directory() . '/Makefile'));
    },
    'make install' => function () use ($root) {
        // A library that is there already is not built again.
        $steps = 'cd "$0" && touch modules/redis_shard.so'
            . ' && make -s install INSTALL_ROOT="$0/root"';
        (new Process(['sh', '-c', $steps, Scratch::directory()]))->finish();
        same(true, is_file(Scratch::directory() . '/root' . PHP_EXTENSION_DIR . '/redis_shard.so'));
        foreach (['redis-shard', 'redis-shard-rebalance'] as $name) {
            $command = Scratch::directory() . '/root' . PHP_PREFIX . "/bin/$name";
            contains('rebalance', (new Process([$command, '--help']))->finish());
        }
        $doctor = [Scratch::directory() . '/root' . PHP_PREFIX . '/bin/redis-shard', 'doctor', "$root/examples"];
        contains('Nothing differs', (new Process($doctor))->finish());
    },
    'BusyBox, as on Alpine' => function () use ($root) {
        $folder = Scratch::directory() . '/busybox';
        mkdir($folder);
        (new Process(['busybox', '--install', '-s', $folder]))->finish();
        $shell = ['env', "PATH=$folder:" . getenv('PATH'), 'sh'];
        same('', (new Process([...$shell, "$root/packaging/check-tools"]))->finish());
        (new Process([...$shell, "$root/packaging/install-command", "$folder/prefix"]))->finish();
        $doctor = ["$folder/prefix/bin/redis-shard", 'doctor', "$root/examples"];
        contains('Nothing differs', (new Process($doctor))->finish());
    },
    'the package for pecl' => function () use ($root) {
        $steps = 'cd "$1" && pecl package "$0/package.xml" && tar -xf redis_shard-*.tgz && cd redis_shard-*/'
            . ' && cargo metadata --locked --no-deps --format-version 1';
        $output = (new Process(['sh', '-c', $steps, $root, Scratch::directory()]))->finish();
        contains('Package redis_shard-' . phpversion('redis_shard') . '.tgz done', $output);
        contains('"crate_types":["cdylib"', $output);
    },
    'a Rust that is too old, or does not run' => function () use ($root) {
        foreach (['echo cargo 1.65.0', 'exit 127'] as $body) {
            $cargo = Scratch::directory() . '/cargo';
            file_put_contents($cargo, "#!/bin/sh\n$body");
            chmod($cargo, 0755);
            $check = new Process(["$root/packaging/check-tools"], ['PATH' => dirname($cargo) . ':' . getenv('PATH')]);
            contains('https://sh.rustup.rs', $check->finish(1));
        }
    },
]);
?>
--EXPECT--
passed
