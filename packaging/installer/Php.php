<?php

declare(strict_types=1);

namespace RedisShard\Installer;

/** What a new process of this PHP finds when it starts. */
final class Php
{
    private const MARKER = '==redis_shard installer==';
    private const REPORT = 'echo "' . self::MARKER . '", serialize([phpversion("redis_shard") ?: null,'
        . ' ini_get("extension_dir"), php_ini_loaded_file() ?: null, (string) php_ini_scanned_files()]);';

    /**
     * @param ?string $version The version of redis_shard, or null if PHP has not loaded it.
     * @param list<string> $scannedFiles The ini files besides php.ini.
     * @param string $messages The warnings of PHP's start.
     */
    private function __construct(
        public readonly ?string $version,
        public readonly string $extensionFolder,
        public readonly ?string $phpIni,
        public readonly array $scannedFiles,
        public readonly string $messages,
    ) {
    }

    /** Starts PHP with its ini files. */
    public static function asConfigured(): self
    {
        $phpIni = php_ini_loaded_file();
        return self::start($phpIni === false ? [] : ['-c', $phpIni]);
    }

    /** Starts PHP with this library and nothing else. */
    public static function withOnly(string $library): self
    {
        return self::start(['-n', '-d', "extension=\"$library\""]);
    }

    /** Cleans a path that is compiled into PHP. conda moves a PHP by padding such paths with NUL bytes. */
    public static function builtInPath(string $path): string
    {
        return rtrim($path, "\0");
    }

    /** @param list<string> $options */
    private static function start(array $options): self
    {
        if (!function_exists('proc_open')) {
            throw new Failure('This PHP may not start a process. Run it with -d disable_functions= .');
        }
        $settings = ['-ddisplay_startup_errors=1', '-ddisplay_errors=1', '-dlog_errors=0', '-dhtml_errors=0'];
        $streams = [['null'], ['pipe', 'w'], ['redirect', 1]];
        $process = proc_open([PHP_BINARY, ...$options, ...$settings, '-r', self::REPORT], $streams, $pipes);
        $output = stream_get_contents($pipes[1]);
        $status = proc_close($process);
        [$messages, $report] = explode(self::MARKER, $output) + [1 => null];
        if ($status !== 0 || $report === null) {
            throw new Failure(trim("A trial start of PHP ended with status $status.\n$messages"));
        }
        [$version, $extensionFolder, $phpIni, $scanned] = unserialize($report);
        $scannedFiles = preg_split('/,?\n/', $scanned, flags: PREG_SPLIT_NO_EMPTY);
        return new self($version, self::builtInPath($extensionFolder), $phpIni, $scannedFiles, trim($messages));
    }
}
