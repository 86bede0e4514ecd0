<?php

declare(strict_types=1);

namespace RedisShard\Cli\Fpm;

final class Metrics extends FpmCommand
{
    public const SYNOPSIS = '--fpm ADDRESS';
    public const HELP = "Prints the metrics of a running php-fpm in Prometheus's text format.\n\n" . self::FPM_HELP;
    public const OPTIONS = ['--fpm=', '--script=', '--timeout='];

    public function run(): int
    {
        echo $this->report()['metrics'];
        return 0;
    }
}
