<?php

declare(strict_types=1);

namespace Support\Parity;

/** One request of the workload, and what came of it on one client. */
final class Call
{
    /** A wait that takes this share of a limit counts as having reached the limit. */
    private const SHARE_OF_LIMIT = 0.9;

    public float $startedAt = 0.0;
    public float $endedAt = 0.0;
    public mixed $result = null;
    /** Null if the call was completed. */
    public ?string $error = null;
    public bool $hasResponse = false;

    /** `$work` is "add", "increment", "read" or "visit". */
    public function __construct(
        public readonly int $number,
        public readonly float $dueAfter,
        public readonly string $target,
        public readonly string $work,
        public readonly string $key,
        public readonly float $timeout,
    ) {
    }

    public function receive(string $response): void
    {
        $this->hasResponse = $response !== 'the worker gave no response';
        if ($this->hasResponse) {
            $fields = json_decode($response, true) ?? throw new \RuntimeException("the page gave: $response");
            [$this->startedAt, $this->endedAt, $this->result, $this->error] = $fields;
        }
    }

    public function isCompleted(): bool
    {
        return $this->hasResponse && $this->error === null;
    }

    public function hasUsedItsTimeout(): bool
    {
        return $this->endedAt - $this->startedAt >= $this->timeout * self::SHARE_OF_LIMIT;
    }

    public function hasUsedHalfItsTimeout(): bool
    {
        return $this->endedAt - $this->startedAt >= $this->timeout / 2 * self::SHARE_OF_LIMIT;
    }

    public function __toString(): string
    {
        return "call $this->number ($this->work on $this->target, timeout $this->timeout)";
    }
}
