<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor;

/** Follows a file's calls in their order, and tells which pipelines, transactions and watches are open. */
final class Transactions
{
    /** @var array<string, array<string, Call>> For each client of a function, the calls that have opened something. */
    private array $open = [];

    /** @return array<string, Call> What is open when `$call` is made, by `watch`, `pipeline` or `multi`. */
    public function follow(Call $call): array
    {
        $client = "$call->function $call->receiver";
        $before = $this->open[$client] ?? [];
        $isPipeline = $call->method === 'multi' && preg_match('/PIPELINE$|^2$/', $call->arguments()[0] ?? '');
        $endedByExec = isset($before['multi']) ? ['multi' => 0, 'watch' => 0] : ['pipeline' => 0];
        $this->open[$client] = match ($isPipeline ? 'pipeline' : $call->method) {
            // With an argument it is a framework's method, which also ends the pipeline.
            'pipeline' => $call->arguments() && !$isPipeline ? $before : $before + ['pipeline' => $call],
            'multi', 'watch' => $before + [$call->method => $call],
            'unwatch' => array_diff_key($before, ['watch' => 0]),
            'exec' => array_diff_key($before, $endedByExec),
            'discard', 'close', 'connect', 'pconnect', 'reset' => [],
            default => $before,
        };
        return $before;
    }
}
