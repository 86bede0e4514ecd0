<?php

declare(strict_types=1);

namespace RedisShard\Cli;

use RedisShard;

final class Rebalance extends ClientCommand
{
    public const SYNOPSIS = '[OPTIONS] TARGET';
    public const HELP = <<<'TEXT'
        Moves every key from the previous layout to the current one. It can be stopped and run again.
        TARGET has the option "previous". It is an alias, or a CONFIG.php that returns the site's RedisShard
        or [$redis, $placedBy].
        With the option "handover" it first checks the shards, asks for a yes, and switches all clients.

          --dry-run            check, and count the keys that would move, by shard; change nothing
          --yes                do not ask whether every client has the new configuration
          --exclude PATTERN    leave the keys that match, such as 'lock:*'; it can be given several times
          --keys-per-second N  move no faster than this
          --db N,N...          only these dbs of an alias; by default all, since programs select their own
          --prefix TEXT        only the keys of an alias that have this prefix; by default the alias's own

        Exit status: 0 when done, 1 on an error, 2 on wrong usage, 3 when done with conflicts,
        4 when keys were left behind.

        TEXT;
    public const OPTIONS = ['--dry-run', '--yes', '--exclude=', '--keys-per-second='];

    protected const TAKES_SEVERAL_DBS = true;

    private const LISTS = [
        'skipped' => 'skipped_count', 'conflicts' => 'conflict_count', 'left_behind' => 'left_behind_count',
    ];

    /** @var array{int, int}|null */
    private ?array $shownStep = null;

    public function run(): int
    {
        $this->arguments->refuseWordsAfter(0);
        $isDryRun = $this->arguments->has('--dry-run');
        // An empty db is handed over too, or the keys that it gets before the last deploy would be left behind.
        $dbs = $this->target->alias === null ? [null] : ($this->target->chosenDbs() ?: $this->target->existingDbs());
        $pending = array_filter($dbs, fn (?int $db): bool => $this->client($db)->needsHandOver());
        $plans = array_map($this->check(...), $pending);
        if ($isDryRun) {
            $others = array_map(fn (?int $db): array => $this->rebalance($db, true), array_diff_key($dbs, $pending));
            return self::statusOf([...$plans, ...$others]);
        }
        if ($pending) {
            $this->handOver($pending);
        }
        return self::statusOf(array_map(fn (?int $db): array => $this->rebalance($db, false), $dbs));
    }

    /** @param int|null $db Null for the client of a CONFIG.php. */
    private function client(?int $db): RedisShard
    {
        return $db === null ? $this->redis : $this->target->open($db);
    }

    /**
     * Makes a dry run, and throws if the db must not be handed over.
     *
     * @return array<string, mixed>
     */
    private function check(?int $db): array
    {
        $plan = $this->rebalance($db, true);
        if ($plan['problems']) {
            throw new \RuntimeException('the check found problems, and nothing was handed over');
        }
        $isGuessed = !$this->isFirstChoice($db) && !$this->arguments->has('--db');
        if ($isGuessed && $plan['skipped_count'] > $plan['moved']) {
            throw new \RuntimeException("db $db has keys that the alias did not place, so another program may use it. "
                . "Nothing was handed over: name the alias's dbs with --db");
        }
        return $plan;
    }

    /** Tells whether this is the db that the target itself names, or the first one of `--db`. */
    private function isFirstChoice(?int $db): bool
    {
        return $db === null || $db === $this->redis->nodes()[0]->getDBNum();
    }

    /** @param list<int|null> $dbs */
    private function handOver(array $dbs): void
    {
        if (!$this->arguments->has('--yes')) {
            self::confirm();
        }
        foreach ($dbs as $db) {
            $this->client($db)->handOver();
        }
        echo count($dbs) > 1 ? 'Handed over the dbs ' . implode(', ', $dbs) . "\n" : "Handed over\n";
    }

    private static function confirm(): void
    {
        echo "A client that still has the old configuration would lose data from now on.\n",
            'Does every web host, cron job and daemon have the new one? [y/N] ';
        if (!in_array(strtolower(trim((string) fgets(STDIN))), ['y', 'yes'], true)) {
            throw new \RuntimeException('nothing was handed over: answer yes, or give --yes');
        }
    }

    /** @param list<array<string, mixed>> $reports */
    private static function statusOf(array $reports): int
    {
        $has = fn (string $list): bool => array_filter(array_column($reports, $list)) !== [];
        return $has('conflicts') ? 3 : ($has('left_behind') ? 4 : 0);
    }

    /**
     * Also prints the report, unless nothing has happened in a db that nobody has named.
     *
     * @return array<string, mixed>
     */
    private function rebalance(?int $db, bool $isDryRun): array
    {
        $exclude = $this->arguments->all('--exclude');
        $rate = (int) ceil(min($this->arguments->number('--keys-per-second', 0), 1e9));
        $redis = $this->client($db);
        $this->shownStep = null;
        $report = $redis->rebalance($this->showProgress(...), $this->placedBy, $isDryRun, $exclude, $rate);
        if (array_filter($report) || $this->isFirstChoice($db)) {
            fwrite(STDERR, "\n");
            $prefix = $redis->getOption(RedisShard::OPT_PREFIX);
            echo $db === null ? '' : "db $db" . ($prefix === null ? '' : ", the keys that start with $prefix") . ":\n";
            self::show($report, $isDryRun);
        }
        return $report;
    }

    /** @param array<string, mixed> $report */
    private static function show(array $report, bool $isDryRun): void
    {
        foreach ($report['routes'] as $route) {
            printf("%s -> %s: %d\n", $route['from'], $route['to'], $route['keys']);
        }
        printf("%s %d keys\n", $isDryRun ? 'Would move' : 'Moved', $report['moved']);
        foreach (self::LISTS as $list => $count) {
            printf("%s: %d\n", ucfirst(strtr($list, '_', ' ')), $report[$count]);
            Output::items($report[$list]);
        }
        foreach ($report['problems'] as $problem) {
            echo "Problem: $problem\n";
        }
    }

    /** @param array{moved: int, scanned: int, total: int, pass: int} $progress */
    private function showProgress(array $progress): void
    {
        $percent = min(100, intdiv(100 * $progress['scanned'], max(1, $progress['total'])));
        $isTerminal = stream_isatty(STDERR);
        // A log gets a line for each tenth.
        $step = [$progress['pass'], $isTerminal ? $progress['scanned'] : intdiv($percent, 10)];
        if ($step !== $this->shownStep) {
            $this->shownStep = $step;
            $bar = str_pad(str_repeat('#', intdiv($percent * 30, 100)), 30, '.');
            $line = sprintf('pass %d [%s] %3d%%, %d keys', $progress['pass'], $bar, $percent, $progress['moved']);
            fwrite(STDERR, $line . ($isTerminal ? "\r" : "\n"));
        }
    }
}
