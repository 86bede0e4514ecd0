<?php

declare(strict_types=1);

namespace Support;

/** Tests in which the extension stands in for phpredis. The real one is loaded by the second directory of INI files. */
final class StandIn
{
    /** Starts this test again in a PHP that has our classes in place of phpredis's, as will its children. */
    public static function enter(): void
    {
        if (getenv('TEST_PHPREDIS_INI') === false) {
            putenv('TEST_PHPREDIS_INI=' . getenv('PHP_INI_SCAN_DIR'));
            putenv('PHP_INI_SCAN_DIR=' . self::environment()['PHP_INI_SCAN_DIR']);
            pcntl_exec(PHP_BINARY, array_slice(explode("\0", file_get_contents('/proc/self/cmdline')), 1, -1));
        }
    }

    /** The environment of a child that has our classes. */
    public static function environment(): array
    {
        [$common] = explode(':', (string) getenv('PHP_INI_SCAN_DIR'));
        return ['PHP_INI_SCAN_DIR' => "$common:" . __DIR__ . '/stand-in'];
    }

    /** The environment of a child that has the real phpredis. */
    public static function realEnvironment(): array
    {
        return ['PHP_INI_SCAN_DIR' => getenv('TEST_PHPREDIS_INI') ?: getenv('PHP_INI_SCAN_DIR')];
    }

    /**
     * Runs each script here and on the real phpredis, and compares all that they `see()`. `$setUp` gives the servers,
     * which are emptied before each run, and then the scripts' arguments. `$peer` has PHP's options for loading another
     * phpredis than 6.2.
     */
    public static function compare(callable $setUp, array $scripts, array $otherScenarios = [], array $peer = []): void
    {
        $order = getenv('TEST_SCRIPT');
        if ($order) {
            [$name, $arguments] = unserialize($order);
            exit(serialize(self::transcript($scripts[$name], $arguments)));
        }
        self::enter();
        [$servers, $arguments] = $setUp();
        $empty = fn () => array_map(function (Server $server): void {
            array_map(fn ($words) => $server->call(...$words), [
                ['FLUSHALL'], ['SCRIPT', 'FLUSH'], ['FUNCTION', 'FLUSH'],
            ]);
        }, $servers);
        $scenario = fn (string $name) => function () use ($name, $scripts, $arguments, $empty, $peer): void {
            $environment = ['TEST_SCRIPT' => serialize([$name, $arguments])] + self::realEnvironment();
            $empty();
            $output = (new Process([PHP_BINARY, ...$peer, get_included_files()[0]], $environment))->finish();
            $real = @unserialize($output) ?: throw new \RuntimeException("phpredis gave: $output");
            $empty();
            $ours = self::transcript($scripts[$name], $arguments);
            $differences = array_keys(array_diff_assoc($real, $ours) + array_diff_assoc($ours, $real));
            $describe = fn ($label) => "\n$label\n  phpredis: " . ($real[$label] ?? '')
                . "\n  ours: " . ($ours[$label] ?? '');
            holds($differences === [], implode('', array_map($describe, $differences)));
        };
        $others = array_map(fn ($other) => function () use ($other, $arguments, $empty): void {
            $empty();
            $other(...$arguments);
        }, $otherScenarios);
        scenarios(array_combine(array_keys($scripts), array_map($scenario, array_keys($scripts))) + $others);
    }

    /** A script gets a function that notes what some work gives, throws and warns of. */
    private static function transcript(callable $script, array $arguments): array
    {
        $seen = [];
        $see = function (callable $work, string $label = '') use (&$seen): void {
            $warnings = noticesOf(function () use ($work, &$outcome): void {
                try {
                    $outcome = self::plain($work());
                } catch (\Throwable $error) {
                    $outcome = $error::class . ': ' . $error->getMessage();
                }
            });
            $line = debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS, 1)[0]['line'];
            $seen['#' . count($seen) . " line $line $label"] = shown($outcome) . ' ' . json_encode($warnings)
                . ' ' . crc32(serialize($outcome));
        };
        $script($see, ...$arguments);
        return $seen;
    }

    private static function plain(mixed $value): mixed
    {
        return match (true) {
            is_array($value) => array_map(self::plain(...), $value),
            is_object($value) => [$value::class => self::plain(get_object_vars($value))],
            default => $value,
        };
    }

    /** Sees the examples on a client, in each mode and state that `$applies`. `$inspector` places keys as it does. */
    public static function seeExamples(callable $see, object $client, \RedisShard $inspector, callable $applies): void
    {
        $version = current($inspector->info())['redis_version'];
        foreach (require __DIR__ . '/examples.php' as $number => $example) {
            // A save in the background would go on into the other client's turn.
            if (str_starts_with($example->method, 'bg')) {
                continue;
            }
            if (version_compare($version, $example->since, '<') || $example->tripsPhpredis) {
                continue;
            }
            $modes = $example->isDirectOnly || $client instanceof \RedisArray ? [null] : [null, \Redis::MULTI];
            $modes = count($modes) > 1 && $client instanceof \Redis ? [...$modes, \Redis::PIPELINE] : $modes;
            $states = $example->needsFixtures || !$example->fixtures() ? ['full'] : ['full', 'missing', 'wrong type'];
            foreach ($modes as $mode) {
                foreach (array_filter($states, fn ($state) => $applies($example, $mode, $state)) as $state) {
                    $keys = self::seed($inspector, $example, $state, "{{$number}}$mode$state");
                    $see(fn () => self::run($client, $example, $mode, $keys), "$example->method, $mode, $state");
                    $snapshot = fn ($key) => $inspector->rawCommand('EVAL', Differential::SNAPSHOT, 1, $key);
                    $see(fn () => array_map($snapshot, $keys), "the data after $example->method");
                    $inspector->flushAll();
                }
            }
        }
    }

    private static function seed(\RedisShard $inspector, Example $example, string $state, string $stem): array
    {
        $keys = [];
        foreach ($example->fixtures() as $name) {
            $keys[$name] = "$stem:$name";
            $wrong = str_starts_with($name, 'set') ? 'hash' : 'set1';
            if ($state !== 'missing') {
                Example::seed($inspector, $state === 'full' ? $name : $wrong, $keys[$name]);
            }
        }
        return $keys;
    }

    private static function run(object $client, Example $example, ?int $mode, array $keys): mixed
    {
        if ($mode) {
            $client->multi($mode);
        }
        try {
            $result = call_user_func_array([$client, $example->method], Example::resolve($example->arguments, $keys));
        } finally {
            $results = $mode ? $client->exec() : null;
        }
        // Such a result differs from run to run.
        if (($example->expected[0] ?? null) instanceof \Closure) {
            return get_debug_type($mode ? $results[0] ?? null : $result);
        }
        return [$result, $results];
    }
}
