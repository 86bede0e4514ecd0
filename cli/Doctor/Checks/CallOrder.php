<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor\Checks;

use RedisShard\Cli\Doctor\Source;
use RedisShard\Cli\Doctor\Transactions;

/** `auth()` and `select()` at moments when they would have to leave the connection, and so throw. */
final class CallOrder implements CodeCheck
{
    public function findings(Source $source): iterable
    {
        $transactions = new Transactions();
        foreach ($source->calls() as $call) {
            $open = $call->isLikelyOnPhpredis() ? $transactions->follow($call) : [];
            if ($call->method === 'auth' && $open) {
                $start = array_key_last($open);
                yield $call->finding("auth() will throw after $start().", "Call it before $start().");
            } elseif ($call->method === 'select' && isset($open['pipeline']) && count($open) > 1) {
                yield $call->finding(
                    'select() will throw in a pipeline that has a transaction or a watch.',
                    'Call it before pipeline().'
                );
            }
        }
    }
}
