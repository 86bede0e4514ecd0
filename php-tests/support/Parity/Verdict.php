<?php

declare(strict_types=1);

namespace Support\Parity;

/** Holds a run against the promises in docs/migrating.md and docs/topologies.md. */
final class Verdict
{
    /** The documented fifth of a second, with as much again for a busy machine. */
    private const LOSS_WINDOW = 0.4;
    /** How long a breaker remembers a silence. */
    private const BREAKER_MEMORY = 10.0;

    /** @var list<string> */
    public array $violations = [];
    /** @var array<string, int> The calls that only phpredis completed, by their documented reason. */
    public array $refusals = [];
    /** @var array<string, int> By client. */
    public array $completed = [];
    /** @var array<string, int> By client. */
    public array $lost = [];

    public function __construct(private Run $run)
    {
        foreach ($run->calls as $client => $calls) {
            $this->completed[$client] = count(array_filter($calls, fn (Call $call) => $call->isCompleted()));
            $this->lost[$client] = count($this->lostWrites($client));
        }
        array_map($this->checkLoss(...), $this->lostWrites('ours'));
        array_map($this->checkRefusal(...), $run->calls['ours'], $run->calls['phpredis']);
        array_map($this->checkFreshness(...), $run->calls['ours']);
        $silent = array_filter($run->calls['ours'], fn (Call $call) => !$call->hasResponse);
        if (count($silent) > count($run->schedule->kills)) {
            $this->violations[] = count($silent) . ' requests got no response, which is more than were killed';
        }
    }

    /** @return list<Call> Acknowledged writes that are missing in the end, or whose count was given out again. */
    private function lostWrites(string $client): array
    {
        $writes = array_filter($this->run->calls[$client], fn (Call $call) => $call->isCompleted());
        $isLost = function (Call $call) use ($client, $writes): bool {
            $server = $this->run->finalServer($call->target);
            $key = "$client-$call->key";
            $repeats = fn (Call $other) => $other->endedAt > $call->endedAt && $other->result === $call->result
                && [$other->target, $other->work, $other->key] === [$call->target, $call->work, $call->key];
            $session = fn () => (string) $server->call('GET', "PHPREDIS_SESSION:$key");
            return match ($call->work) {
                'read' => false,
                'add' => $server->call('SISMEMBER', $key, $call->number) !== 1,
                'increment' => array_filter($writes, $repeats) || (int) $server->call('GET', $key) < $call->result,
                'visit' => array_filter($writes, $repeats) || (int) substr($session(), 8) < $call->result,
            };
        };
        return array_values(array_filter($writes, $isLost));
    }

    private function checkLoss(Call $call): void
    {
        $isInWindow = fn (Fault $fault) => $fault->target === $call->target && $call->target !== 'plain'
            && abs($call->endedAt - $fault->startedAt) <= self::LOSS_WINDOW * slowdown();
        if (!array_filter($this->run->schedule->faults, $isInWindow)) {
            $this->violations[] = "$call was acknowledged and lost";
        }
    }

    /** No read may miss a write that was acknowledged before it began. A failover may lose that write. */
    private function checkFreshness(Call $read): void
    {
        if ($read->work !== 'read' || $read->target !== 'plain' || !$read->isCompleted()) {
            return;
        }
        $isMissed = fn (Call $write) => $write->target === 'plain' && $write->work === 'increment'
            && $write->key === $read->key
            && $write->isCompleted() && $write->endedAt < $read->startedAt && $write->result > $read->result;
        if (array_filter($this->run->calls['ours'], $isMissed)) {
            $this->violations[] = "$read gave the old value $read->result";
        }
    }

    private function checkRefusal(Call $ours, Call $theirs): void
    {
        if ($ours->error === null || !$theirs->isCompleted()) {
            return;
        }
        $reason = $this->reasonFor($ours, $theirs);
        if ($reason === null) {
            $this->violations[] = "$ours was completed by phpredis, and refused by us: $ours->error";
        } else {
            $this->refusals[$reason] = ($this->refusals[$reason] ?? 0) + 1;
        }
    }

    /** Null for a refusal that docs/migrating.md does not list. */
    private function reasonFor(Call $ours, Call $theirs): ?string
    {
        $faults = array_filter($this->run->schedule->faults, fn (Fault $fault) => $fault->overlaps($ours));
        $isDuring = fn (string ...$kinds) => (bool) array_intersect(array_column($faults, 'kind'), $kinds);
        $says = fn (string $words) => str_contains($ours->error, $words);
        $isShort = $ours->timeout === Schedule::SHORT_TIMEOUT;
        return match (true) {
            $says('circuit breaker') && $this->followsTimeout($ours) => 'the breaker',
            $isShort && $ours->hasUsedItsTimeout() => 'its own timeout',
            $isShort && $says('no socket came free') && $ours->hasUsedHalfItsTimeout() => 'no shared socket',
            $isShort && $says('lookup limit') && $ours->hasUsedHalfItsTimeout() => 'a slow sentinel',
            $says('may have been applied') && $isDuring(Fault::RESTART, Fault::CRASH_FAILOVER) => 'a lost link',
            $says('a failover has replaced') && $ours->target !== 'plain' => 'a failover',
            $says('a failover is under way') && $isShort && $isDuring(...Schedule::FAILOVERS) => 'a failover',
            $says("lost the session's lock") && $isDuring(...Schedule::FAILOVERS) => 'a failover',
            // The two requests had to wait for a worker, or the server died or came back between them.
            $isDuring(Fault::RESTART) && !$this->isWithin($theirs, current($faults)) => 'only ours met the outage',
            $isShort && $isDuring(Fault::CRASH_FAILOVER) && !$this->isWithin($theirs, current($faults))
                => 'only ours met the outage',
            default => null,
        };
    }

    /** Whether a call with no shorter timeout had lately waited in vain for the same server. */
    private function followsTimeout(Call $refused): bool
    {
        $hasTimedOut = fn (Call $call) => $call->target === $refused->target && $call->timeout >= $refused->timeout
            && $call->error !== null && $call->hasUsedItsTimeout()
            && $call->startedAt < $refused->endedAt && $call->endedAt > $refused->startedAt - self::BREAKER_MEMORY;
        return (bool) array_filter($this->run->calls['ours'], $hasTimedOut);
    }

    /** The fault's ends are noted a moment before and after they happen. */
    private function isWithin(Call $call, Fault $fault): bool
    {
        $margin = 0.3 * slowdown();
        return $call->startedAt > $fault->startedAt + $margin && $call->startedAt < $fault->endedAt - $margin;
    }
}
