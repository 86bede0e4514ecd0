<?php

declare(strict_types=1);

namespace RedisShard\Cli\Fpm;

use RedisShard\Cli\Command;
use RedisShard\Cli\UsageError;

/** A command that asks a running php-fpm, whose counts no other process can see. It needs no extension itself. */
abstract class FpmCommand extends Command
{
    public const OPTIONS = ['--json', '--fpm=', '--script=', '--timeout='];
    protected const FPM_HELP = <<<'TEXT'
          --fpm ADDRESS      a pool's listen, such as /run/php/php8.2-fpm.sock or 127.0.0.1:9000
          --script PATH      where that pool sees this command's file cli/Fpm/report.php, if not at the same path
          --timeout SECONDS  how long to wait for a worker; 5 by default

        TEXT;

    private const MARKER = 'redis_shard report:';

    /** @return array{stats: array<string, mixed>, metrics: string, advice: array<string, mixed>|null} */
    protected function report(): array
    {
        $this->arguments->refuseWordsAfter(0);
        $address = $this->arguments->last('--fpm') ?: throw new UsageError('--fpm ADDRESS is missing');
        $script = $this->arguments->last('--script') ?? __DIR__ . '/report.php';
        $response = (new FastCgi($address, $this->arguments->number('--timeout', 5)))->request([
            'REQUEST_METHOD' => 'GET', 'SCRIPT_FILENAME' => $script, 'SCRIPT_NAME' => '/report.php',
            'REDIS_SHARD_REPORT' => self::MARKER,
        ]);
        $line = strstr($response, "\n" . self::MARKER);
        $report = $line === false ? null : json_decode(strtok(substr($line, 1 + strlen(self::MARKER)), "\n"), true);
        if (!is_array($report)) {
            throw new \RuntimeException("php-fpm at $address " . self::whyNoReport($response, $script));
        }
        return $report ?: throw new \RuntimeException("php-fpm at $address has not loaded the redis_shard extension");
    }

    private static function whyNoReport(string $response, string $script): string
    {
        if (preg_match('/^Status: 40[34]/m', $response)) {
            return "cannot open $script. Its permissions, open_basedir, a chroot or another container may be the cause:"
                . ' copy that file to where the pool can read it, and give --script';
        }
        return "did not run $script to its end: see its error log, and its auto_prepend_file";
    }
}
