<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor\Checks;

use RedisShard\Cli\Doctor\Finding;
use RedisShard\Cli\Doctor\Settings;

/** A composer.json that requires a version of `ext-redis` which the extension will not report. */
final class ComposerConstraint
{
    /** @return list<Finding> */
    public static function findings(string $path, string $text, Settings $settings): array
    {
        $constraint = json_decode($text, true)['require']['ext-redis'] ?? null;
        $version = $settings->wantsVersion63() ? '6.3.0' : '6.2.0';
        if (!is_string($constraint) || self::allows($constraint, $version)) {
            return [];
        }
        return [new Finding(
            $path,
            1 + substr_count((string) strstr($text, '"ext-redis"', true), "\n"),
            "Composer will refuse to install this: it needs ext-redis $constraint, and the extension reports $version.",
            self::allows($constraint, '6.3.0')
                ? 'Set redis_shard.phpredis = 6.3.'
                : 'Allow ^6.0 too. Calls for phpredis 5 keep working.'
        )];
    }

    private static function allows(string $constraint, string $version): bool
    {
        foreach (preg_split('/\s*\|\|?\s*/', trim($constraint)) as $alternative) {
            $range = preg_replace('/(\S+) - (\S+)/', '>=$1 <=$2.999', $alternative);
            preg_match_all('/([<>=!^~]*)\s*v?(\d[\d.]*\*?|\*)/', $range, $bounds, PREG_SET_ORDER);
            if (!array_filter($bounds, fn (array $bound): bool => !self::holds($version, $bound[1], $bound[2]))) {
                return true;
            }
        }
        return false;
    }

    private static function holds(string $version, string $operator, string $number): bool
    {
        if (str_ends_with($number, '*')) {
            return str_starts_with($version, rtrim($number, '*'));
        }
        $parts = explode('.', rtrim($number, '.'));
        $full = implode('.', $parts + [0, 0, 0]);
        // `^` keeps the first number, and `~` all but the last one that is given.
        $kept = array_slice($parts, 0, $operator === '^' ? 1 : max(1, count($parts) - 1));
        return match ($operator) {
            '^', '~' => version_compare($version, $full, '>=') && str_starts_with($version, implode('.', $kept) . '.'),
            '<', '<=', '>', '>=', '!=' => version_compare($version, $full, $operator),
            default => version_compare($version, $full, '=='),
        };
    }
}
