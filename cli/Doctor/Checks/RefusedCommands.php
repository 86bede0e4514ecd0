<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor\Checks;

use RedisShard\Cli\Doctor\Call;
use RedisShard\Cli\Doctor\Source;

/** Commands that would change the state of a pooled connection, and so throw. */
final class RefusedCommands implements CodeCheck
{
    /** Each remedy, and the commands that need it. */
    public const COMMANDS = [
        'Use the methods multi(), exec(), discard(), watch() and unwatch().' => [
            'MULTI', 'EXEC', 'DISCARD', 'WATCH', 'UNWATCH',
        ],
        'Use the method of that name.' => [
            'SUBSCRIBE', 'PSUBSCRIBE', 'SSUBSCRIBE', 'UNSUBSCRIBE', 'PUNSUBSCRIBE', 'SUNSUBSCRIBE', 'RESET',
        ],
        'Use close().' => ['QUIT'],
        'Use pipeline() to save the round trips.' => ['CLIENT REPLY'],
        'Drop it: replies are RESP2, and auth() logs in.' => ['HELLO 2', 'HELLO 3'],
        'Drop it: RedisCluster follows redirects itself.' => ['ASKING'],
        'Use redis-cli.' => ['MONITOR', 'SYNC', 'PSYNC', 'REPLCONF', 'SCRIPT DEBUG'],
    ];

    public function findings(Source $source): iterable
    {
        foreach ($source->calls() as $call) {
            $words = self::wordsOf($call);
            foreach ($words ? self::COMMANDS : [] as $remedy => $commands) {
                foreach (array_intersect($commands, [$words[0], implode(' ', $words)]) as $command) {
                    yield $call->finding("$command will throw, since it would change a pooled connection.", $remedy);
                }
            }
        }
    }

    /** @return array{string, string}|null The command that a call sends, and its first argument. */
    private static function wordsOf(Call $call): ?array
    {
        // The first argument of these methods of RedisCluster names a node.
        $first = $call->phpredisClass() === 'RedisCluster' ? 1 : 0;
        $isRaw = $call->method === 'rawcommand' && !$call->isOnOtherClass();
        return match (true) {
            $isRaw => [$call->word($first), $call->word($first + 1)],
            $call->method === 'client' && $call->isLikelyOnPhpredis() => ['CLIENT', $call->word($first)],
            default => null,
        };
    }
}
