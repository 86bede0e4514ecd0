<?php

declare(strict_types=1);

namespace Support;

/** Tests of aliases. PHP reads those at start-up, before a test can start its servers. */
final class Aliases
{
    private const SERVERS = 16;

    /**
     * Starts this test again with our classes in phpredis's place, and with these lines in its php.ini and in that of
     * its children. `%1` stands for the address of the first server that the test will start, and so on.
     */
    public static function enter(string $lines): void
    {
        StandIn::enter();
        $earlier = getenv('TEST_BEFORE_ALIASES');
        if ($earlier === false) {
            $ports = array_map(fn () => Scratch::port(), range(1, self::SERVERS));
            $text = preg_replace_callback('/%(\d+)/', fn ($match) => '127.0.0.1:' . $ports[$match[1] - 1], $lines);
            file_put_contents(Scratch::directory() . '/aliases.ini', $text);
            putenv('TEST_BEFORE_ALIASES=' . serialize([Scratch::directory(), $ports]));
            putenv('PHP_INI_SCAN_DIR=' . getenv('PHP_INI_SCAN_DIR') . ':' . Scratch::directory());
            pcntl_exec(PHP_BINARY, array_slice(explode("\0", file_get_contents('/proc/self/cmdline')), 1, -1));
        }
        Scratch::resume(...unserialize($earlier));
        $aliasFolder = Scratch::directory() . '/earlier';
        putenv('PHP_INI_SCAN_DIR=' . StandIn::environment()['PHP_INI_SCAN_DIR'] . ":$aliasFolder");
    }

    /** The environment of a child that has our classes, and these lines in its php.ini. */
    public static function environment(string $lines): array
    {
        $directory = tempnam(Scratch::directory(), 'ini') . '.d';
        mkdir($directory);
        file_put_contents("$directory/aliases.ini", $lines);
        return ['PHP_INI_SCAN_DIR' => StandIn::environment()['PHP_INI_SCAN_DIR'] . ":$directory"];
    }

    public static function connect(string $host, mixed ...$arguments): \Redis
    {
        $redis = new \Redis();
        $redis->connect($host, ...$arguments);
        return $redis;
    }
}
