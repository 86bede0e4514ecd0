<?php

declare(strict_types=1);

namespace Support;

/**
 * A log of timed writes and reads that several processes append to, and the check that no read was too old.
 *
 * A write stores the time of its start, so values only rise. One that is not logged may take effect at any time.
 */
final class History
{
    private $file;

    public function __construct(public readonly string $path)
    {
        $this->file = fopen($path, 'a');
    }

    /** For `$lag` seconds after the write, an older value may still be read. A removal has a `$ttl` of 0. */
    public function write(array $keys, float $lag, ?float $ttl, callable $write): void
    {
        $start = hrtime(true);
        $write($start);
        $this->log(array_map(fn ($key) => [$key, 'write', $start, hrtime(true), $lag, $ttl], $keys));
    }

    /** `$read` gives a value for each key. */
    public function read(array $keys, callable $read): void
    {
        $start = hrtime(true);
        $values = $read();
        $end = hrtime(true);
        $this->log(array_map(fn ($key, $value) => [$key, 'read', $start, $end, (int) $value], $keys, $values));
    }

    /** Gives the numbers of reads and of writes, and a line for each read that was too old. */
    public function check(): array
    {
        $events = [];
        $counts = ['read' => 0, 'write' => 0];
        $stale = [];
        foreach (array_filter(array_map('json_decode', file($this->path))) as $event) {
            $events[$event[0]][$event[1]][] = array_slice($event, 2);
            $counts[$event[1]]++;
        }
        foreach ($events as $key => $ofKey) {
            [$valueEnds, $absenceEnds] = self::lastMoments($ofKey['write'] ?? []);
            foreach ($ofKey['read'] ?? [] as [$start, $end, $value]) {
                $last = $value ? $valueEnds[$value] ?? INF : self::lastAbsence($absenceEnds, $end);
                if ($start > $last) {
                    $stale[] = sprintf('%s gave %d at %d, %.3f ms late', $key, $value, $start, ($start - $last) / 1e6);
                }
            }
        }
        return [$counts['read'], $counts['write'], $stale];
    }

    /** The last moment at which a read that ends at `$end` may begin and find no value. */
    private static function lastAbsence(array $absenceEnds, int $end): float
    {
        return max(array_filter($absenceEnds, fn (int $begun) => $begun < $end, ARRAY_FILTER_USE_KEY));
    }

    /** By the start of each write, the last moment at which a read may begin and give its value, or its absence. */
    private static function lastMoments(array $writes): array
    {
        $valueEnds = [];
        $absenceEnds = [];
        foreach ([[0, 0, 0, 0], ...$writes] as [$start, $end, , $ttl]) {
            $replaced = INF;
            foreach ($writes as [$laterStart, $laterEnd, $lag]) {
                $replaced = $laterStart > $end ? min($replaced, $laterEnd + $lag * 1e9) : $replaced;
            }
            // The server counts in whole milliseconds.
            $valueEnds[$start] = min($replaced, $end + ($ttl ?? INF) * 1e9 + 2e6);
            if ($ttl !== null) {
                $absenceEnds[$start] = $replaced;
            }
        }
        return [$valueEnds, $absenceEnds];
    }

    private function log(array $events): void
    {
        // The first line break ends whatever a killed process has left.
        fwrite($this->file, "\n" . implode("\n", array_map('json_encode', $events)));
    }
}
