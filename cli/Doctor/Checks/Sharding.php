<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor\Checks;

use RedisShard\Cli\Doctor\Call;
use RedisShard\Cli\Doctor\Settings;
use RedisShard\Cli\Doctor\Source;
use RedisShard\Cli\Doctor\Transactions;

/** Calls whose keys must share a shard. They are reported only if the settings have an alias with several shards. */
final class Sharding implements CodeCheck
{
    private const SEVERAL_KEYS = [
        'bitop', 'blmove', 'brpoplpush', 'geosearchstore', 'lcs', 'lmove', 'msetnx', 'pfmerge', 'rpoplpush', 'sdiff',
        'sdiffstore', 'sinter', 'sintercard', 'sinterstore', 'smove', 'sunion', 'sunionstore', 'zdiff', 'zdiffstore',
        'zinter', 'zinterstore', 'zrangestore', 'zunion', 'zunionstore',
    ];
    private const REMEDY = 'Give the keys a common {tag}';

    private readonly bool $hasShards;
    private readonly bool $allowsTransactions;

    public function __construct(Settings $settings)
    {
        $names = $settings->aliasSettings();
        $values = array_map($settings->value(...), $names);
        $this->hasShards = preg_grep('/:\d+\S*[\s,]+\S+:\d|seed\[/', $values) !== [];
        $this->allowsTransactions = array_filter(
            $names,
            fn (string $name): bool => $settings->value("$name.cross_shard_multi") === 'pipeline'
        ) !== [];
    }

    public function findings(Source $source): iterable
    {
        $transactions = new Transactions();
        $keysByTransaction = [];
        foreach ($this->hasShards ? $source->calls() : [] as $call) {
            if (!$call->isLikelyOnPhpredis() || !in_array($call->phpredisClass(), ['Redis', null], true)) {
                continue;
            }
            $multi = $transactions->follow($call)['multi'] ?? null;
            if (!self::hasKeyWithoutTag($call)) {
                continue;
            }
            if (in_array($call->method, self::SEVERAL_KEYS, true)) {
                yield $call->finding("On an alias, $call->method() throws for keys of two shards.", self::REMEDY . '.');
            } elseif ($multi !== null && !$this->allowsTransactions) {
                $keysBefore = count($keysByTransaction[$multi->index] ?? []);
                $keysByTransaction[$multi->index][$call->arguments()[0]] = true;
                if ($keysBefore === 1 && count($keysByTransaction[$multi->index]) === 2) {
                    yield $multi->finding(
                        'On an alias, a transaction throws for keys of two shards.',
                        self::REMEDY . ", or set the alias's cross_shard_multi = pipeline if it need not be atomic."
                    );
                }
            }
        }
    }

    private static function hasKeyWithoutTag(Call $call): bool
    {
        // In `"{$name}"` the brace is no part of the key.
        return $call->arguments() && !preg_match('/\{(?!\$)/', implode($call->arguments()));
    }
}
