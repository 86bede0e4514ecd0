<?php

declare(strict_types=1);

namespace RedisShard\Cli;

/** @phpstan-type DeadJob array{payload: string, attempts: int, error: string, failed_at: float} */
final class Queue extends ClientCommand
{
    public const SYNOPSIS = '[--json] TARGET NAME [list | replay JOBS | forget JOBS]';
    public const HELP = <<<'TEXT'
        Counts a queue's jobs, or lists, replays or forgets its dead ones.

          list    show the dead jobs, oldest first; --limit=100 and --offset=0 choose which
          replay  make dead jobs ready again
          forget  delete dead jobs

        JOBS is ids that list shows, or --all. If an id is unknown, no job is touched.
        Exit status: 0 when done, 1 on an error, 2 on wrong usage.

        TEXT;
    public const OPTIONS = ['--json', '--all', '--limit=', '--offset='];

    private const PAGE = 500;
    private const LONGEST_CELL = 60;

    public function run(): int
    {
        [$name, $action] = $this->arguments->words + [null, 'counts'];
        if ($name === null) {
            throw new UsageError("The queue's name is missing");
        }
        $queue = $this->redis->queue($name);
        match (strtolower($action)) {
            'counts' => $this->count($queue),
            'list', 'dead' => $this->list($queue),
            'replay' => $this->take($queue, $queue->requeueDead(...), 'replayed'),
            'forget' => $this->take($queue, $queue->forgetDead(...), 'forgotten'),
            default => throw new UsageError("No such action: $action"),
        };
        return 0;
    }

    /** @param array<string, int|float|null> $figures */
    private function show(array $figures): void
    {
        if ($this->arguments->has('--json')) {
            Output::json($figures);
            return;
        }
        foreach ($figures as $name => $figure) {
            echo ucfirst($name), ': ', is_float($figure) ? sprintf('%.1f s', $figure) : $figure ?? 'unknown', "\n";
        }
    }

    private function count(\RedisShard\Queue $queue): void
    {
        $this->arguments->refuseWordsAfter(2);
        $this->show($queue->stats() + ['oldest' => $queue->oldest()]);
    }

    private function list(\RedisShard\Queue $queue): void
    {
        $this->arguments->refuseWordsAfter(2);
        $limit = (int) $this->arguments->number('--limit', 100);
        $jobs = $queue->dead($limit, (int) $this->arguments->number('--offset', 0));
        if ($this->arguments->has('--json')) {
            Output::json(array_map(fn (array $job): array => ['id' => self::id($job)] + $job, $jobs));
            return;
        }
        $cut = fn (string $text): string => substr($text, 0, self::LONGEST_CELL)
            . (strlen($text) > self::LONGEST_CELL ? '...' : '');
        $row = fn (array $job): array => [
            self::id($job), gmdate('Y-m-d\TH:i:s\Z', (int) $job['failed_at']), $job['attempts'], $cut($job['payload']),
            $cut($job['error']),
        ];
        Output::table([['ID', 'FAILED', 'ATTEMPTS', 'PAYLOAD', 'ERROR'], ...array_map($row, $jobs)]);
    }

    /** @param callable(list<DeadJob>|null): int $take */
    private function take(\RedisShard\Queue $queue, callable $take, string $done): void
    {
        $listed = implode(' ', array_slice($this->arguments->words, 2));
        $ids = preg_split('/[\s,]+/', $listed, flags: PREG_SPLIT_NO_EMPTY);
        if ($this->arguments->has('--all') === (bool) $ids) {
            throw new UsageError('Give either the ids of jobs or --all');
        }
        if ($this->arguments->has('--limit') || $this->arguments->has('--offset')) {
            throw new UsageError('Only list takes --limit and --offset');
        }
        $this->show([$done => $take($ids ? self::find($queue, array_map(strtolower(...), $ids)) : null)]);
    }

    /**
     * @param list<string> $ids
     * @return list<DeadJob>
     */
    private static function find(\RedisShard\Queue $queue, array $ids): array
    {
        $found = [];
        $missing = array_flip($ids);
        for ($offset = 0; $missing; $offset += self::PAGE) {
            $page = $queue->dead(self::PAGE, $offset);
            if (!$page) {
                break;
            }
            foreach ($page as $job) {
                $id = self::id($job);
                if (isset($missing[$id])) {
                    $found[] = $job;
                    unset($missing[$id]);
                }
            }
        }
        if ($missing) {
            throw new \RuntimeException('no dead job has the id ' . implode(', ', array_keys($missing)));
        }
        return $found;
    }

    /**
     * It comes from the job itself, since a position changes when others are taken.
     *
     * @param DeadJob $job
     */
    private static function id(array $job): string
    {
        return substr(hash('sha256', serialize($job)), 0, 12);
    }
}
