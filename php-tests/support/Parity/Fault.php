<?php

declare(strict_types=1);

namespace Support\Parity;

/** One fault of a schedule. `startedAt` and `endedAt` are the Unix times at which it really happened. */
final class Fault
{
    public const STALL = 'stall';
    public const RESTART = 'restart';
    public const PLANNED_FAILOVER = 'planned failover';
    public const CRASH_FAILOVER = 'failover after a crash';
    public const STALL_FAILOVER = 'failover after a stall';

    public float $startedAt = INF;
    public float $endedAt = INF;

    /** `$target` is "plain", or the kind of failover, since each of those has a Sentinel group of its own. */
    public function __construct(
        public readonly string $kind,
        public readonly string $target,
        public readonly float $dueAfter,
        public readonly float $seconds,
    ) {
    }

    public function overlaps(Call $call): bool
    {
        return $call->target === $this->target && $call->endedAt >= $this->startedAt
            && $call->startedAt <= $this->endedAt;
    }
}
