<?php

declare(strict_types=1);

namespace Support;

/** Does something awkward when it is unserialized. */
final class Waker
{
    public function __construct(private string $deed)
    {
    }

    public function __wakeup(): void
    {
        match ($this->deed) {
            'warns' => [trigger_error('x'), $none],
            'suspends' => \Fiber::suspend(),
            'sets' => set_error_handler(function (int $level): void {
                $GLOBALS['heard'] = $level;
            }),
        };
    }
}
