<?php

declare(strict_types=1);

namespace RedisShard\Cli\Fpm;

use RedisShard\Cli\Output;

final class Cache extends FpmCommand
{
    public const SYNOPSIS = '[--json] --fpm ADDRESS';
    public const HELP = "Shows what a running php-fpm reads and writes by prefix, and which prefixes to cache.\n"
        . "Its php.ini needs redis_shard.cache_advice = on.\n\n" . self::FPM_HELP;

    private const MOST_ROWS = 40;

    public function run(): int
    {
        ['stats' => ['cache' => $totals], 'advice' => $advice] = $this->report();
        if (!$this->arguments->has('--json')) {
            echo self::summary($totals);
        }
        if ($advice === null) {
            throw new \RuntimeException('for advice, set redis_shard.cache_advice = on in php.ini, and reload php-fpm');
        }
        if ($this->arguments->has('--json')) {
            Output::json(array_replace($advice, ['groups' => (object) $advice['groups'], 'cache' => $totals]));
            return 0;
        }
        self::showGroups($advice['groups']);
        if (!$advice['prefixes']) {
            echo "\nNo prefix is worth caching so far. Let the site serve some pages, and ask again.\n";
            return 0;
        }
        echo "\nPut these lines into php.ini:\n\n";
        echo $totals['size'] ? '' : "redis_shard.cache_size = 64M\n";
        Output::line('redis_shard.cache_prefixes = "' . implode(', ', $advice['prefixes']) . '"');
        Output::line('redis_shard.cache_exclude = "' . implode(', ', $advice['exclude']) . '"');
        return 0;
    }

    /** @param array<string, int> $totals */
    private static function summary(array $totals): string
    {
        ['hits' => $hits, 'misses' => $misses] = $totals;
        $uncovered = $totals['uncovered'] ?? 0;
        $reads = $hits + $misses + $uncovered;
        if ($totals['size'] === 0) {
            return "The cache is off.\n";
        }
        $share = round(100 * $hits / max(1, $reads));
        return "The cache answered $share% of $reads reads. $misses missed, and no prefix covered $uncovered.\n";
    }

    /** @param array<string, array<string, int|bool|string>> $groups */
    private static function showGroups(array $groups): void
    {
        $calls = array_map(fn (array $group): int => $group['reads'] + $group['writes'], $groups);
        arsort($calls);
        $rows = [];
        foreach (array_intersect_key($groups, array_slice($calls, 0, self::MOST_ROWS, true)) as $prefix => $group) {
            $advice = ($group['advised'] ? 'cache: ' : 'no: ') . $group['why'];
            $rows[] = [$prefix, $group['reads'], $group['writes'], $group['hits'], $group['bytes'], $advice];
        }
        if ($rows) {
            echo "\n";
            Output::table([['PREFIX', 'READS', 'WRITES', 'HITS', 'BYTES', 'ADVICE'], ...$rows]);
        }
        if (count($groups) > count($rows)) {
            echo '--json lists all ', count($groups), " groups.\n";
        }
    }
}
