<?php

declare(strict_types=1);

namespace RedisShard\Cli;

/** One command of `redis-shard`. */
abstract class Command
{
    /** What follows its name on the command line. */
    public const SYNOPSIS = '';
    public const HELP = '';
    /** Its options. Those that take a value end in "=". */
    public const OPTIONS = [];
    public const STATUS_ON_ERROR = 1;

    public function __construct(protected readonly Arguments $arguments)
    {
    }

    /** Gives the exit status. */
    abstract public function run(): int;
}
