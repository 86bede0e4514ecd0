<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor;

/** One thing that will differ from phpredis. */
final class Finding
{
    public function __construct(
        public readonly string $file,
        public readonly int $line,
        public readonly string $problem,
        public readonly string $remedy,
    ) {
    }
}
