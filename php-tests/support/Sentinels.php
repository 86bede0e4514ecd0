<?php

declare(strict_types=1);

namespace Support;

/** A primary and a replica, watched by three Sentinels that know each other. */
final class Sentinels
{
    public readonly Server $primary;
    public readonly Server $replica;
    /** @var list<Server> */
    public readonly array $sentinels;
    public readonly array $address;

    public function __construct(string ...$arguments)
    {
        $arguments = [...$arguments, '--repl-diskless-sync-delay', '0'];
        $this->primary = new Server($arguments);
        $this->replica = new Server([...$arguments, '--replicaof', '127.0.0.1', (string) $this->primary->port]);
        until('the replica is in step', fn () => $this->replica->info('master_link_status') === 'up');
        $configuration = "sentinel monitor main 127.0.0.1 {$this->primary->port} 2\n";
        $this->sentinels = array_map(fn () => new Server([], $configuration), [1, 2, 3]);
        foreach ($this->sentinels as $sentinel) {
            until('the sentinels meet', fn () => str_ends_with($sentinel->info('master0'), 'slaves=1,sentinels=3'));
        }
        $this->address = ['sentinels' => addresses($this->sentinels), 'service' => 'main'];
    }

    /** Promotes the replica. The old primary goes on calling itself one for some seconds. */
    public function failOver(): void
    {
        $leader = $this->sentinels[2];
        until('a failover starts', fn () => $leader->call('SENTINEL', 'FAILOVER', 'main') === 'OK');
        // One may stall as it saves its configuration.
        foreach ([$leader, $this->sentinels[1]] as $sentinel) {
            $named = fn () => (int) $sentinel->call('SENTINEL', 'get-master-addr-by-name', 'main')[1];
            until('it names the replica', fn () => $named() === $this->replica->port);
        }
        $this->replica->connect();
    }
}
