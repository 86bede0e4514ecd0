<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor\Checks;

use RedisShard\Cli\Doctor\Call;
use RedisShard\Cli\Doctor\Finding;
use RedisShard\Cli\Doctor\Signatures;
use RedisShard\Cli\Doctor\Source;

/** Calls that work on some version of phpredis, and not in the same way here. */
final class OtherVersions implements CodeCheck
{
    private const AFTER_6_3 = ['delex', 'digest', 'gcra', 'msetex', 'reconnect', 'xackdel', 'xdelex'];

    public function __construct(private readonly Signatures $signatures)
    {
    }

    public function findings(Source $source): iterable
    {
        foreach ($source->calls() as $call) {
            $class = $call->phpredisClass();
            if ($class !== null) {
                yield from array_filter([self::ofMethod($call, $class), $this->ofArgumentNames($call, $class)]);
            }
        }
    }

    private static function ofMethod(Call $call, string $class): ?Finding
    {
        $first = $call->arguments()[0] ?? '';
        $isFlush = $class === 'Redis' && in_array($call->method, ['flushdb', 'flushall'], true);
        $isPipeline = $call->method === 'multi' && str_ends_with($first, 'PIPELINE');
        $isVersion5 = str_starts_with((string) phpversion('redis'), '5.');
        return match (true) {
            // A subclass may have a method of its own with such a name.
            in_array($call->method, self::AFTER_6_3, true) && $call->receiver !== '$this' => $call->finding(
                "$class has no $call->method(), which came after phpredis 6.3.",
                $call->method === 'reconnect' ? 'Use close(): the next call connects.' : 'Use rawCommand().'
            ),
            $isFlush && strtolower($first) === 'true' && $isVersion5 => $call->finding(
                "$call->method(true) will flush synchronously, as in phpredis 6. In 5 it means ASYNC.",
                "Write rawCommand('" . strtoupper($call->method) . "', 'ASYNC')."
            ),
            $class === 'RedisCluster' && $isPipeline => $call->finding(
                'This will be a real pipeline. phpredis warns, and runs a transaction on each node.',
                'Write multi() if it must be a transaction.'
            ),
            default => null,
        };
    }

    private function ofArgumentNames(Call $call, string $class): ?Finding
    {
        $parameters = $this->signatures->of($class, $call->method)['parameters'] ?? null;
        $given = preg_filter('/^(\w+):(?!:).*/s', '$1', $call->arguments());
        $declared = array_column($parameters ?? [], 'name');
        $unknown = $parameters === null ? [] : array_diff($given, $declared);
        if (!$unknown) {
            return null;
        }
        return $call->finding(
            "$class::$call->method() has no parameter $" . reset($unknown) . ', since it has the names of phpredis 6.',
            'Pass the arguments by position.'
        );
    }
}
