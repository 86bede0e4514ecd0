<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor\Checks;

use RedisShard\Cli\Doctor\Source;

/** Code that turns on Swoole's hooks, which make phpredis yield to other coroutines and do not reach our sockets. */
final class Swoole implements CodeCheck
{
    public function findings(Source $source): iterable
    {
        foreach ($source->indexesOf(T_CONSTANT_ENCAPSED_STRING, ...Source::NAMES) as $index) {
            if (self::turnsOnHooks($source, $index)) {
                yield $source->findingAt(
                    $index,
                    "Swoole's hooks do not reach the extension's sockets, so each Redis call will stop all coroutines.",
                    'Keep phpredis for this program.'
                );
                // Once for a file is enough.
                return;
            }
        }
    }

    private static function turnsOnHooks(Source $source, int $index): bool
    {
        $text = strtolower(trim($source->text($index), '\\\'"'));
        $isOff = in_array(strtolower($source->text($index + 2)), ['false', '0'], true);
        $isCalled = $source->is($index + 1, '(') && !$source->is($index - 1, T_FUNCTION);
        $isArrayKey = $source->is($index - 1, '[', '(', ',') && $source->is($index + 1, T_DOUBLE_ARROW);
        return match (true) {
            $text === 'hook_flags' => $isArrayKey && !$isOff,
            $text === 'enablecoroutine' => $isCalled && $source->is($index - 1, T_DOUBLE_COLON) && !$isOff,
            // These functions turn all hooks on by themselves.
            default => preg_match('/^(co|(open)?swoole\\\\coroutine)\\\\run$/', $text) === 1,
        };
    }
}
