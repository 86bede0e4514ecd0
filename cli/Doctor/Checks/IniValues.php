<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor\Checks;

use RedisShard\Cli\Doctor\Finding;
use RedisShard\Cli\Doctor\Settings;

/** Settings that will have another effect, or none. */
final class IniValues
{
    /** @return iterable<Finding> */
    public static function findings(Settings $settings): iterable
    {
        if ((int) $settings->value('redis.pconnect.connection_limit') > 0) {
            yield $settings->findingAt(
                'redis.pconnect.connection_limit',
                'redis.pconnect.connection_limit will have no effect.',
                'Set redis_shard.max_connections for a worker, or redis_shard.shared_connections for a host.'
            );
        }
        if ((int) $settings->value('redis.session.locking_enabled') !== 0) {
            yield from self::ofSessionLocks($settings);
        }
        foreach (extension_loaded('redis_shard') ? \RedisShard::aliases() : [] as $alias) {
            try {
                \RedisShard::alias($alias);
            } catch (\ValueError | \RedisShard\Exception $error) {
                $remedy = 'Correct it, or its use throws.';
                yield $settings->findingAt("redis_shard.alias.$alias", $error->getMessage(), $remedy);
            }
        }
    }

    /** @return iterable<Finding> */
    private static function ofSessionLocks(Settings $settings): iterable
    {
        if ($settings->value('redis.session.lock_retries') === '-1') {
            yield $settings->findingAt(
                'redis.session.lock_retries',
                "A request will wait for a session's lock for ten minutes at most, and not for ever.",
                'Check the result of session_start().'
            );
        }
        $isVersion5 = str_starts_with($settings->phpredisVersion() ?? '', '5.');
        if ($isVersion5 && $settings->value('redis.session.lock_failure_readonly') === '') {
            yield $settings->findingAt(
                'redis.session.locking_enabled',
                'session_start() will fail if the lock stays taken. phpredis 5 goes on with a read-only session.',
                'Set redis.session.lock_failure_readonly = 1 to keep that.'
            );
        }
    }
}
