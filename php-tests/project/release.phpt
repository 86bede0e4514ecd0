--TEST--
A release selects its platforms by name, and refuses a library that the oldest supported system could not load
--SKIPIF--
<?php

getenv('TEST_OTHER_PHP') && exit('skip a release is built with the machine\'s own tools');
?>
--FILE--
<?php

use Support\Process;
use Support\Scratch;

require __DIR__ . '/../support/bootstrap.php';

$root = dirname(__DIR__, 2);
$list = function (string ...$names) use ($root): array {
    $output = (new Process(["$root/scripts/release", '--list', ...$names]))->finish();
    return explode("\n", trim($output));
};
$headers = trim((new Process(['php-config', '--include-dir']))->finish());
$check = fn (string $library, array $libc, int $status) => (new Process([
    "$root/packaging/release/check-imports", $library, $headers, ...$libc,
]))->finish($status);
// Gives a library that imports these functions.
$importing = function (array $functions, string ...$flags): string {
    $stem = tempnam(Scratch::directory(), 'library');
    $lines = array_map(fn ($name) => "void $name(void); void *use_$name = $name;", $functions);
    file_put_contents("$stem.c", implode("\n", $lines));
    (new Process(['clang', '-w', '-shared', '-fPIC', '-o', "$stem.so", "$stem.c", ...$flags]))->finish();
    return "$stem.so";
};

scenarios([
    'platforms' => function () use ($list, $root) {
        same(40, count($list()));
        same(['php8.4-x86_64-linux-musl-zts'], $list('php8.4-x86_64-linux-musl-zts', '8.4 AMD64 alpine zts'));
        same(['php8.1-arm64-linux-glibc-nts', 'php8.1-arm64-linux-glibc-zts'], $list('aarch64-8.1-glibc'));
        contains('no platform matches "8.0"', (new Process(["$root/scripts/release", '8.1', '8.0']))->finish(1));
    },
    'imports from PHP' => function () use ($check, $importing) {
        same('', $check($importing(['_emalloc', 'php_error_docref']), ['glibc', '2.28'], 0));
        contains("lacks: _emalloc_newer\n", $check($importing(['_emalloc', '_emalloc_newer']), ['glibc', '2.28'], 1));
    },
    'imports from glibc' => function () use ($check, $importing) {
        $library = $importing(['getpid', 'pthread_create']);
        same('', $check($library, ['glibc', '2.34'], 0));
        contains("lacks: pthread_create@GLIBC_2.34\n", $check($library, ['glibc', '2.28'], 1));
    },
    'imports from musl' => function () use ($check, $importing) {
        $musl = $importing(['getpid'], '-nostdlib');
        same('', $check($importing(['use_getpid'], '-nostdlib'), ['musl', $musl], 0));
        contains("lacks: getpid\n", $check($importing(['getpid'], '-nostdlib'), ['musl', $musl], 1));
        contains('lacks: getpid@GLIBC', $check($importing(['getpid']), ['musl', $musl], 1));
    },
    'other libraries' => function () use ($check) {
        // The official Alpine image has no libgcc, which an ordinary build needs.
        contains('libgcc_s.so.1', $check(loadedLibrary(), ['glibc', '99'], 1));
    },
]);
?>
--EXPECT--
passed
