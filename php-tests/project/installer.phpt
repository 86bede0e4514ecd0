--TEST--
The installer puts a release's archive into a PHP and takes it out, and a failure leaves every file as it was
--SKIPIF--
<?php

getenv('TEST_OTHER_PHP') && exit('skip the archive is made for the machine\'s own PHP');
?>
--FILE--
<?php

use Support\PhpInstallation;
use Support\Process;
use Support\Release;
use Support\Scratch;

require __DIR__ . '/../support/bootstrap.php';

$release = new Release();
$version = phpversion('redis_shard');
$serve = function (callable $work) use ($release): void {
    $address = '127.0.0.1:' . Scratch::port();
    $router = __DIR__ . '/../support/release_server.php';
    $server = new Process([PHP_BINARY, '-S', $address, '-t', $release->folder, $router]);
    $server->awaitOutput('started');
    $work($address);
};
$failsCleanly = function (string $cause, string $folder, array $words = [], $php = null, array $options = []) {
    $php ??= new PhpInstallation();
    $before = $php->snapshot();
    $output = $php->runInstaller($folder, $words, 1, $options);
    contains($cause, $output);
    contains('Nothing was changed.', $output);
    same($before, $php->snapshot());
    return $output;
};
// Gives a release whose library is compiled from this C.
$releaseOf = function (string $source) use ($release): string {
    $folder = $release->copy();
    file_put_contents("$folder/library.c", $source);
    $steps = 'cd "$0" && clang -shared -fPIC -Wl,-z,now -o redis_shard.so library.c && zip -q *.zip redis_shard.so';
    (new Process(['sh', '-c', $steps, $folder]))->finish();
    Release::writeChecksums($folder);
    return $folder;
};

scenarios([
    'installing, upgrading and removing' => function () use ($release, $version) {
        $php = new PhpInstallation();
        $before = $php->files();
        $install = ['sh', '-c', 'umask 077 && php "$0/install.phar" --prefix "$1/"', $release->folder, $php->root];
        contains("redis_shard $version is enabled", $php->run($install));
        same($version, $php->version());
        contains('Nothing differs', $php->run(['redis-shard', 'doctor', dirname(__DIR__, 2) . '/examples']));
        contains('rebalance', $php->run(['redis-shard-rebalance', '--help']));
        $installed = $php->files();
        same([], preg_grep('/^(644|755|link) /', array_diff_key($installed, $before), PREG_GREP_INVERT));

        // A running php-fpm has the old file mapped, so that file must not be written to.
        $library = fopen("$php->root/extensions/redis_shard.so", 'r');
        $php->runInstaller($release->folder);
        same(0, fstat($library)['nlink']);
        same($installed, $php->files());

        foreach (['Removed', 'is not installed'] as $words) {
            contains($words, $php->runInstaller($release->folder, ['--remove']));
            same($before, $php->files());
        }
    },
    'Debian\'s layout' => function () use ($release, $version) {
        $php = new PhpInstallation('8.2/cli/conf.d');
        mkdir("$php->root/8.2/fpm/conf.d", recursive: true);
        mkdir("$php->root/8.2/mods-available");
        $before = $php->files();
        $php->runInstaller($release->folder);
        same($version, $php->version());
        $ini = dirname(__DIR__, 2) . '/packaging/redis_shard.ini';
        same(file_get_contents($ini), file_get_contents("$php->root/8.2/fpm/conf.d/25-redis_shard.ini"));
        $php->runInstaller($release->folder, ['--remove']);
        same($before, $php->files());
    },
    'a PHP that has only a php.ini' => function () use ($release, $version) {
        $php = new PhpInstallation('');
        file_put_contents("$php->root/php.ini", "[PATH=/srv]\nprecision=5", FILE_APPEND);
        chmod("$php->root/php.ini", 0640);
        $before = $php->files();
        $php->runInstaller($release->folder);
        $php->runInstaller($release->folder);
        same($version, $php->version());
        $php->runInstaller($release->folder, ['--remove']);
        same($before, $php->files());
    },
    'the operator\'s own settings' => function () use ($release, $version, $failsCleanly) {
        $php = new PhpInstallation();
        $php->runInstaller($release->folder);
        file_put_contents($ini = "$php->root/conf.d/25-redis_shard.ini", "redis_shard.max_idle=3\n", FILE_APPEND);
        foreach ([[], ['--remove'], []] as $words) {
            $php->runInstaller($release->folder, $words);
            same($words ? '' : $version, $php->version());
            contains('max_idle=3', file_get_contents($ini));
        }

        unlink($ini);
        file_put_contents($own = "$php->root/conf.d/own.ini", "extension = \"redis_shard.so\"\r\n");
        $php->runInstaller($release->folder);
        same($version, $php->version());
        $failsCleanly("out of $own", $release->folder, ['--remove'], $php);
    },
    'a URL' => fn () => $serve(function (string $address) use ($release, $version, $failsCleanly) {
        $urls = [
            "http://$address/redirect/", " HTTP://me:secret@$address/private", "http://$address/private?token=secret",
        ];
        foreach ($urls as $url) {
            $php = new PhpInstallation();
            $php->runInstaller($release->folder, [$url]);
            same($version, $php->version());
        }
        foreach (["http://me:hidden@$address/private", "http://$address/private?token=hidden"] as $url) {
            same(false, str_contains($failsCleanly('403 Forbidden', $release->folder, [$url]), 'hidden'));
        }
        $failsCleanly('Connection refused', $release->folder, ['http://127.0.0.1:' . Scratch::port()]);
        $failsCleanly('allow_url_fopen=1', $release->folder, ["http://$address/whole"], null, ['-dallow_url_fopen=0']);
    }),
    'a download that is cut or stalls' => fn () => $serve(function (string $address) use ($release, $failsCleanly) {
        $failsCleanly('stopped after 100000 of', $release->folder, ["http://$address/cut"]);
        $failsCleanly('has the checksum', $release->folder, ["http://$address/cut-without-length"]);
        $shortTimeout = ['-ddefault_socket_timeout=3'];
        $failsCleanly('stopped after', $release->folder, ["http://$address/stall"], options: $shortTimeout);
    }),
    'a wrong sum' => function () use ($release, $failsCleanly) {
        $folder = $release->copy();
        file_put_contents("$folder/$release->archive", 'x', FILE_APPEND);
        $failsCleanly('but SHA256SUMS says ' . hash_file('sha256', "$release->folder/$release->archive"), $folder);
    },
    'checksums as other tools write them, with an older version' => function () use ($release, $version) {
        $folder = $release->copy();
        $checksum = strtoupper(hash_file('sha256', "$folder/$release->archive"));
        $older = Release::archiveName('0.9.10');
        file_put_contents("$folder/SHA256SUMS", "\u{feff}$checksum *./$older\r\n\r\n$checksum *$release->archive\r\n");
        contains("$version is enabled", (new PhpInstallation())->runInstaller($folder));
    },
    'no archive for this PHP' => function () use ($release, $failsCleanly) {
        $folder = $release->copy();
        rename("$folder/$release->archive", "$folder/" . str_replace('glibc', 'musl', $release->archive));
        $failsCleanly('No such file', $folder);
        Release::writeChecksums($folder);
        contains('-linux-musl-nts', $failsCleanly('no archive for this PHP, which is php8.', $folder));
        file_put_contents("$folder/SHA256SUMS", '<html>Please log in</html>');
        $failsCleanly('lists no archive', $folder);
        $failsCleanly('neither a folder nor', $folder, ["$folder/none"]);
        $failsCleanly('SHA256SUMS: No such file', $folder, [__DIR__]);
    },
    'a library that does not load, over one that works' => function () use ($release, $releaseOf, $failsCleanly) {
        $php = new PhpInstallation();
        $php->runInstaller($release->folder);
        $lacksImport = $releaseOf('void *_newer_call(void); void *get_module(void) { return _newer_call(); }');
        $failsCleanly('undefined symbol: _newer_call', $lacksImport, [], $php);
        $crashes = $releaseOf('void get_module(void) { __builtin_trap(); }');
        $failsCleanly('A trial start of PHP ended', $crashes, [], $php);
    },
    'a failure in the last step' => function () use ($release, $failsCleanly) {
        $php = new PhpInstallation();
        touch("$php->root/bin");
        $failsCleanly('bin is not a folder', $release->folder, [], $php);

        unlink("$php->root/bin");
        $php->runInstaller($release->folder);
        file_put_contents("$php->root/extensions/redis_shard.so", 'an older library');
        touch("$php->root/share/redis-shard/older.php");
        unlink("$php->root/conf.d/25-redis_shard.ini");
        file_put_contents("$php->root/conf.d/own.ini", "extension=/nowhere/redis_shard.so\n");
        $failsCleanly('would not load redis_shard', $release->folder, [], $php);
    },
    'wrong usage' => function () use ($release) {
        $php = new PhpInstallation();
        foreach ([['--prefx=/usr'], ['a', 'b'], [''], ['--prefix']] as $words) {
            contains('Usage:', $php->runInstaller($release->folder, $words, 2));
        }
        contains('extension phar', $php->runInstaller($release->folder, [], 1, ['-n']));
    },
    'the steps of the Dockerfiles' => function () use ($release, $version) {
        foreach (glob(dirname(__DIR__, 2) . '/packaging/docker/*') as $file) {
            $php = new PhpInstallation();
            $install = "$release->folder/install.phar --prefix=" . escapeshellarg($php->root);
            preg_match_all('/^RUN (?:--mount=\S+ )?(.*)/m', file_get_contents($file), $steps);
            foreach (str_replace('/release/install.phar', $install, $steps[1]) as $step) {
                $php->run(['busybox', 'sh', '-c', $step]);
            }
            same($version, $php->version());
        }
    },
]);
?>
--EXPECT--
passed
