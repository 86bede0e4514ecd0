<?php

declare(strict_types=1);

use Support\Process;
use Support\Scratch;
use Support\Server;

function slowdown(): float
{
    return (float) (getenv('TEST_SLOWDOWN') ?: 1);
}

/** Waits for a true value and returns it. */
function until(string $what, callable $condition, float $seconds = 30.0): mixed
{
    for ($end = microtime(true) + $seconds * slowdown(); microtime(true) < $end; usleep(5000)) {
        $value = $condition();
        if ($value) {
            return $value;
        }
    }
    throw new RuntimeException("gave up waiting until $what");
}

/** @return list<Server> */
function servers(int $count, string ...$arguments): array
{
    return array_map(fn () => new Server($arguments), range(1, $count));
}

/** @return list<string> */
function addresses(array $servers): array
{
    return array_map(fn (Server $server) => $server->address, $servers);
}

/** The first name of the form "<stem><number>" that belongs to this shard. */
function keyOn(RedisShard $redis, int $shard, string $stem = 'key'): string
{
    for ($number = 0; $redis->shardOf("$stem$number") !== $shard; $number++) {
    }
    return "$stem$number";
}

/**
 * The words of a raw command that decide its shard, found with no server. Each word in turn gets a tag that
 * disagrees with the transaction's first key: only a key makes that a CrossShardException which names it.
 */
function keysThatPlace(array $words): array
{
    $redis = new RedisShard(['127.0.0.1:1', '127.0.0.1:2'], ['hash_tags' => true]);
    $here = '{' . keyOn($redis, 0) . '}';
    $there = '{' . keyOn($redis, 1) . '}';
    // Counts and keywords must stay as they are, for the command to keep its form.
    $isName = fn ($word) => preg_match('/^P:|^new$|^name\d+$/', (string) $word);
    $keys = [];
    foreach (array_filter($words, $isName) as $position => $name) {
        $tagged = array_map(fn ($word) => $isName($word) ? $here . $word : $word, $words);
        try {
            $redis->multi()->get($here)->rawCommand(...array_replace($tagged, [$position => $there]))->exec();
        } catch (RedisShard\Exception $error) {
            if ($error instanceof RedisShard\CrossShardException && str_contains($error->getMessage(), $there)) {
                $keys[] = $name;
            }
        }
    }
    return $keys;
}

/** The result of some work, or the extension's exception. */
function outcomeOf(callable $work): mixed
{
    try {
        return $work();
    } catch (RedisShard\Exception $error) {
        return $error;
    }
}

/** Collects the notices and warnings that some work raises. */
function noticesOf(callable $work): array
{
    $notices = [];
    set_error_handler(function (int $level, string $message) use (&$notices): bool {
        $notices[] = [$level, $message];
        return true;
    });
    try {
        $work();
    } finally {
        restore_error_handler();
    }
    return $notices;
}

/** The lines that PHP code, run in a process of its own, writes to the error log. */
function loggedBy(string $code, array $variables = [], array $settings = []): array
{
    $log = tempnam(Scratch::directory(), 'errors');
    same('', Process::php($code, $variables, ['error_log' => $log] + $settings)->finish());
    return file($log, FILE_IGNORE_NEW_LINES);
}

/** The path of the extension's library in this process. */
function loadedLibrary(): string
{
    preg_match('~/\S*redis_shard\.so$~m', file_get_contents('/proc/self/maps'), $match);
    return $match[0];
}

/** Whether this PHP runs under qemu. */
function isEmulated(): bool
{
    return (bool) getenv('TEST_EMULATED');
}

function isUnderValgrind(): bool
{
    return (bool) getenv('VALGRIND_OPTS');
}

function runsOnMusl(): bool
{
    return str_contains(file_get_contents('/proc/self/maps'), 'linux-musl');
}

/** For SKIPIF. Only the matrix's other PHP builds may lack an extension: anywhere else the test runs and fails. */
function needs(string ...$extensions): void
{
    foreach (array_filter($extensions, fn ($name) => getenv('TEST_OTHER_PHP') && !extension_loaded($name)) as $name) {
        exit("skip this PHP build has no $name");
    }
}

/** For SKIPIF. The installed frameworks are made for Debian's own PHP. */
function needsFrameworks(): void
{
    if (getenv('TEST_OTHER_PHP') && !getenv('TEST_PHP_LIBRARIES')) {
        exit('skip the installed frameworks do not run on this PHP');
    }
}
