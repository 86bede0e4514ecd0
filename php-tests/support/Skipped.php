<?php

declare(strict_types=1);

namespace Support;

/** Ends a scenario that cannot run on this platform. The message says why. */
final class Skipped extends \Exception
{
}
