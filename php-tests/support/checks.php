<?php

declare(strict_types=1);

/**
 * Runs named scenarios and prints "passed", or what failed. A scenario that checks nothing fails. With TEST_SCENARIO
 * set, only those run whose name contains that text.
 */
function scenarios(array $scenarios): void
{
    $isChosen = fn (string $name) => str_contains($name, (string) getenv('TEST_SCENARIO'));
    $chosen = array_filter($scenarios, $isChosen, ARRAY_FILTER_USE_KEY) ?: exit("no scenario has that name\n");
    $failed = false;
    foreach ($chosen as $name => $scenario) {
        $before = $GLOBALS['checks'] ?? 0;
        try {
            $scenario();
            if (($GLOBALS['checks'] ?? 0) === $before) {
                throw new LogicException('nothing was checked');
            }
        } catch (Support\Skipped $skipped) {
            noteForSummary("SKIPPED $name: {$skipped->getMessage()}\n");
        } catch (Throwable $error) {
            $frames = [['file' => $error->getFile(), 'line' => $error->getLine()], ...$error->getTrace()];
            $own = array_filter($frames, fn ($frame) => ($frame['file'] ?? '') === get_included_files()[0]);
            $lines = implode(', ', array_map(fn ($frame) => $frame['line'] + 3, array_slice($own, 0, 3)));
            $report = sprintf("FAILED %s (line %s): %s: %s\n", $name, $lines, $error::class, $error->getMessage());
            echo $report;
            noteForSummary($report);
            $failed = true;
        }
    }
    // At exit PHP would leave the tests' own cycles for valgrind to find.
    gc_collect_cycles();
    echo $failed ? '' : "passed\n";
}

/** scripts/test prints these notes at its end. run-tests.php tries some tests twice, and shows only the second try. */
function noteForSummary(string $note): void
{
    if (getenv('TEST_SUMMARY')) {
        $test = basename(get_included_files()[0], '.php');
        file_put_contents(getenv('TEST_SUMMARY'), "$test: $note", FILE_APPEND);
    }
}

function holds(bool $condition, string $what): void
{
    $GLOBALS['checks'] = ($GLOBALS['checks'] ?? 0) + 1;
    if (!$condition) {
        throw new AssertionError($what);
    }
}

function shown(mixed $value): string
{
    return substr(addcslashes(preg_replace('/\s+/', ' ', var_export($value, true)), "\0..\37\177..\377"), 0, 900);
}

function same(mixed $expected, mixed $actual, string $what = ''): void
{
    $equal = $expected === $actual;
    holds($equal, $equal ? '' : "$what expected " . shown($expected) . ', got ' . shown($actual));
}

function sameItems(array $expected, array $actual, string $what = ''): void
{
    sort($expected);
    sort($actual);
    same($expected, $actual, $what);
}

function between(int|float $least, int|float $most, mixed $actual, string $what = ''): void
{
    $fits = (is_int($actual) || is_float($actual)) && $actual >= $least && $actual <= $most;
    holds($fits, "$what expected $least to $most, got " . shown($actual));
}

function contains(string $part, ?string $text): void
{
    holds(str_contains($text ?? '', $part), 'expected ' . shown($part) . ' in ' . shown($text));
}

/** The class must be exactly this one, since the exceptions' hierarchy tells callers what they may do. */
function throws(string $class, string $part, callable $work): Throwable
{
    try {
        $result = $work();
    } catch (Throwable $error) {
        same($class, $error::class, $error->getMessage());
        contains($part, $error->getMessage());
        return $error;
    }
    throw new AssertionError("expected $class, got " . shown($result));
}

/**
 * The upper limit is given room, but too little for a doubled wait to pass. "At once" gets a twentieth of a second, and
 * up to half a second only while processes on this machine wait for a core. Time that this process spent waiting for a
 * core never counts against it.
 */
function takes(float $least, float $most, callable $work): mixed
{
    $ownWait = fn () => (int) (explode(' ', (string) @file_get_contents('/proc/self/schedstat'))[1] ?? 0) / 1e9;
    $ownWaitBefore = $ownWait();
    $contentionBefore = contention();
    $start = hrtime(true);
    $result = $work();
    $seconds = (hrtime(true) - $start) / 1e9;
    $room = min(0.5, $least > 0 ? 0.8 * $most : 0.05 + contention() - $contentionBefore);
    between($least, ($most + $room + $ownWait() - $ownWaitBefore) * slowdown(), $seconds, 'seconds:');
    return $result;
}

/** The seconds for which some process has waited for a core. Where the kernel does not tell, all time counts. */
function contention(): float
{
    $isKnown = preg_match('/^some .* total=(\d+)/', (string) @file_get_contents('/proc/pressure/cpu'), $match);
    return $isKnown ? $match[1] / 1e6 : hrtime(true) / 1e9;
}

function poolHas(int $open, ?int $idle = null): void
{
    $stats = RedisShard::poolStats();
    same([$open, $idle ?? $stats['idle']], [$stats['open'], $stats['idle']], 'open and idle sockets:');
}
