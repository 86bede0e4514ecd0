<?php

declare(strict_types=1);

namespace Support;

/** A primary and a replica, watched by Sentinels that know each other. */
final class Sentinels
{
    public readonly Server $primary;
    public readonly Server $replica;
    /** @var list<Server> */
    public readonly array $sentinels;
    public readonly array $address;

    /** One Sentinel is ready at once, where several take two seconds to meet. */
    public function __construct(int $count = 3, float $downAfter = 30.0)
    {
        $arguments = ['--repl-diskless-sync-delay', '0'];
        $this->primary = new Server($arguments);
        $this->replica = new Server([...$arguments, '--replicaof', '127.0.0.1', (string) $this->primary->port]);
        until('the replica is in step', fn () => $this->replica->info('master_link_status') === 'up');
        // A new replica gets no writes until it has first reported its progress, which can take a second.
        until('the replica takes writes', fn () => $this->replicate() === 1);
        $quorum = intdiv($count, 2) + 1;
        $configuration = "sentinel monitor main 127.0.0.1 {$this->primary->port} $quorum\n"
            . 'sentinel down-after-milliseconds main ' . (int) ($downAfter * 1000) . "\n";
        $this->sentinels = array_map(fn () => new Server([], $configuration), range(1, $count));
        $allKnown = "slaves=1,sentinels=$count";
        foreach ($this->sentinels as $sentinel) {
            until('the sentinels meet', fn () => str_ends_with($sentinel->info('master0'), $allKnown));
        }
        $this->address = ['sentinels' => addresses($this->sentinels), 'service' => 'main'];
    }

    /** Waits up to a second for the replica to have all the primary's writes. Gives 1 if it has. */
    public function replicate(): int
    {
        $this->primary->call('PUBLISH', 'progress', '');
        return $this->primary->call('WAIT', 1, 1000);
    }

    /** Promotes the replica. The old primary goes on calling itself one for some seconds. */
    public function failOver(): void
    {
        $this->startFailover();
        $this->awaitFailover();
    }

    public function startFailover(): void
    {
        $leader = $this->sentinels[count($this->sentinels) - 1];
        until('a failover starts', fn () => $leader->call('SENTINEL', 'FAILOVER', 'main') === 'OK');
    }

    public function awaitFailover(): void
    {
        // One may stall as it saves its configuration.
        foreach (array_slice($this->sentinels, -2) as $sentinel) {
            $named = fn () => (int) $sentinel->call('SENTINEL', 'get-master-addr-by-name', 'main')[1];
            until('it names the replica', fn () => $named() === $this->replica->port);
        }
        $this->replica->connect();
    }
}
