<?php

declare(strict_types=1);

namespace RedisShard\Installer;

/** A reason to stop, whose message is written for the operator. */
final class Failure extends \RuntimeException
{
}
