<?php

declare(strict_types=1);

namespace Support;

/** Steers the resolver of `resolver.c`, which answers for the names that end in ".test". */
final class Resolver
{
    /** Runs this test again in a child that has that resolver, and ends with the child's output. */
    public static function enter(): void
    {
        if (getenv('TEST_RESOLVER') !== false) {
            return;
        }
        $environment = Preload::environment(__DIR__ . '/resolver.c');
        $environment['TEST_RESOLVER'] = Scratch::directory() . '/resolver';
        $arguments = array_slice(explode("\0", file_get_contents('/proc/self/cmdline')), 1, -1);
        $test = new Process([PHP_BINARY, ...$arguments], $environment);
        exit($test->finish(seconds: 150));
    }

    /** Sets the answer: an IP address, "silent", "failing" or "unknown". */
    public static function answer(string $answer): void
    {
        $file = getenv('TEST_RESOLVER');
        file_put_contents("$file.new", $answer);
        rename("$file.new", $file);
    }

    /** How many lookups have begun. */
    public static function lookups(): int
    {
        return strlen((string) @file_get_contents(getenv('TEST_RESOLVER') . '.log'));
    }
}
