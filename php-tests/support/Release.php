<?php

declare(strict_types=1);

namespace Support;

/** A release's folder, with the installer and an archive of the library that the tests have loaded. */
final class Release
{
    public readonly string $folder;
    public readonly string $archive;

    public function __construct()
    {
        $packaging = dirname(__DIR__, 2) . '/packaging/release';
        $this->folder = Scratch::directory() . '/' . uniqid('release');
        $this->archive = self::archiveName(phpversion('redis_shard'));
        mkdir($this->folder);
        (new Process(["$packaging/pack", loadedLibrary(), "$this->folder/$this->archive"]))->finish();
        (new Process([PHP_BINARY, '-dphar.readonly=0', "$packaging/pack-installer.php", $this->folder]))->finish();
        self::writeChecksums($this->folder);
    }

    /** The name that PIE gives an archive for this PHP. */
    public static function archiveName(string $version): string
    {
        $php = PHP_MAJOR_VERSION . '.' . PHP_MINOR_VERSION;
        $architecture = strtr(php_uname('m'), ['aarch64' => 'arm64']);
        return "php_redis_shard-{$version}_php$php-$architecture-linux-glibc-nts.zip";
    }

    public static function writeChecksums(string $folder): void
    {
        (new Process(['sh', '-c', 'cd "$0" && sha256sum *.zip install.phar >SHA256SUMS', $folder]))->finish();
    }

    /** Gives a copy of the folder, for a test to damage. */
    public function copy(): string
    {
        $copy = Scratch::directory() . '/' . uniqid('copy');
        (new Process(['cp', '-r', $this->folder, $copy]))->finish();
        return $copy;
    }
}
