<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor\Checks;

use RedisShard\Cli\Doctor\Finding;
use RedisShard\Cli\Doctor\Source;

/** Looks for one kind of difference in a PHP file. */
interface CodeCheck
{
    /** @return iterable<Finding> */
    public function findings(Source $source): iterable;
}
