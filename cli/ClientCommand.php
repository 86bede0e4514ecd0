<?php

declare(strict_types=1);

namespace RedisShard\Cli;

use RedisShard;

/** A command that works on the servers of a `Target`. */
abstract class ClientCommand extends Command
{
    public const TAKES_ADDRESSES = false;
    protected const TAKES_SEVERAL_DBS = false;

    protected readonly RedisShard $redis;
    /** For `rebalance()`. */
    protected readonly mixed $placedBy;

    /** @param mixed $configured What the target's CONFIG.php has returned. */
    public function __construct(Arguments $arguments, protected readonly Target $target, mixed $configured)
    {
        parent::__construct($arguments);
        if ($target->alias !== null) {
            $dbs = $target->chosenDbs();
            if (count($dbs) > 1 && !static::TAKES_SEVERAL_DBS) {
                throw new UsageError('This command takes one db');
            }
            $configured = $target->open($dbs[0] ?? null);
        }
        [$redis, $this->placedBy] = (is_array($configured) ? $configured : [$configured]) + [null, null];
        if (!$redis instanceof RedisShard) {
            throw new \RuntimeException("$target->file must return a RedisShard");
        }
        $this->redis = $redis;
    }
}
