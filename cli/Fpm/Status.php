<?php

declare(strict_types=1);

namespace RedisShard\Cli\Fpm;

use RedisShard\Cli\Output;

/** `status --fpm`: each server as the workers have found it. */
final class Status extends FpmCommand
{
    public const SYNOPSIS = '[--json] --fpm ADDRESS';
    public const HELP = "Shows each server's breaker, calls and sockets, as a running php-fpm has counted them.\n\n"
        . self::FPM_HELP
        . "\nExit status: 0 when all is well, 2 when a breaker is open, 3 when php-fpm cannot be asked.\n";
    public const STATUS_ON_ERROR = 3;

    private const CRITICAL = 2;

    public function run(): int
    {
        $stats = $this->report()['stats'];
        $isCritical = in_array(true, array_column($stats['servers'], 'breaker_open'), true);
        if ($this->arguments->has('--json')) {
            $verdict = $isCritical ? 'critical' : 'ok';
            Output::json(['status' => $verdict, 'servers' => (object) $stats['servers']] + $stats);
        } elseif (!$stats['servers']) {
            echo "The workers of this pool's Unix user have called no server yet.\n";
        } else {
            $headings = ['SERVER', 'BREAKER', 'CALLS', 'ERRORS', 'TIMEOUTS', 'LATENCY', 'CONNECTS', 'SHARED', 'WAITS'];
            Output::table([$headings, ...array_map(self::row(...), array_keys($stats['servers']), $stats['servers'])]);
        }
        return $isCritical ? self::CRITICAL : 0;
    }

    /**
     * @param array<string, mixed> $server
     * @return list<string|int>
     */
    private static function row(string|int $address, array $server): array
    {
        ['count' => $answered, 'sum' => $seconds] = $server['latency'];
        ['open' => $open, 'idle' => $idle, 'waits' => $waits] = $server['shared'];
        return [
            $address,
            $server['breaker_open'] ? 'OPEN' : 'closed',
            $server['calls'],
            $server['errors'],
            $server['timeouts'],
            $answered ? sprintf('%.2f ms', $seconds / $answered * 1000) : '-',
            $server['connects'],
            $open ? "$open, $idle idle" : '-',
            $waits,
        ];
    }
}
