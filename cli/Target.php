<?php

declare(strict_types=1);

namespace RedisShard\Cli;

use RedisShard;

/** The servers that a command works on: an alias of php.ini, addresses, or the client that a CONFIG.php returns. */
final class Target
{
    public const OPTIONS = ['--db=', '--prefix='];

    /** @param list<string> $addresses */
    private function __construct(
        public readonly ?string $file,
        public readonly ?string $alias,
        private readonly Arguments $arguments,
        public readonly array $addresses = [],
    ) {
    }

    /** Takes the word that names the target out of the arguments. */
    public static function of(Arguments $arguments, bool $takesAddresses): self
    {
        $word = $arguments->takeWord('/\.php$/') ?? throw new UsageError('The alias or CONFIG.php is missing');
        $aliases = RedisShard::aliases();
        if (!is_file($word) && self::isAlias($word)) {
            return new self(null, $word, $arguments);
        }
        if (!is_file($word) && $takesAddresses && self::isAddress($word)) {
            $words = [$word, ...array_splice($arguments->words, 0)];
            $addresses = preg_split('/\s*,\s*/', implode(',', $words), flags: PREG_SPLIT_NO_EMPTY);
            self::refuseAliasOptions($arguments);
            return new self(null, null, $arguments, $addresses);
        }
        if (!is_file($word)) {
            // An address in its place may hold a password.
            $shown = preg_replace('/.*@/s', '***@', $word);
            $known = $aliases ? 'the aliases ' . implode(', ', $aliases) : 'no alias';
            throw new UsageError("No such file: $shown. The php.ini of this command has $known.");
        }
        self::refuseAliasOptions($arguments);
        return new self(realpath($word), null, $arguments);
    }

    public static function isAlias(string $name): bool
    {
        return in_array(strtolower($name), array_map(strtolower(...), RedisShard::aliases()), true);
    }

    /** A bare word is more likely a misspelt alias than a host. */
    private static function isAddress(string $word): bool
    {
        return !str_ends_with($word, '.php') && preg_match('/[:.]|^localhost$|^\/.*sock/', $word) === 1;
    }

    private static function refuseAliasOptions(Arguments $arguments): void
    {
        if ($arguments->has('--db') || $arguments->has('--prefix')) {
            throw new UsageError('--db and --prefix are for an alias: an address or CONFIG.php has its own');
        }
    }

    /** @return list<int> The dbs that `--db` names. */
    public function chosenDbs(): array
    {
        $dbs = preg_split('/[\s,]+/', implode(',', $this->arguments->all('--db')), flags: PREG_SPLIT_NO_EMPTY);
        if (preg_grep('/^\d+$/', $dbs, PREG_GREP_INVERT) || ($this->arguments->has('--db') && !$dbs)) {
            throw new UsageError('--db takes numbers');
        }
        return array_values(array_unique(array_map(intval(...), $dbs)));
    }

    /** Opens the alias in `$db`, or with null in its own db. */
    public function open(?int $db): RedisShard
    {
        return RedisShard::alias($this->alias, ['db' => $db, 'prefix' => $this->arguments->last('--prefix')]);
    }

    /** @return non-empty-list<int> The dbs that every shard of the alias has. */
    public function existingDbs(): array
    {
        $dbs = [0];
        // A shard that is down for a moment must not pass for the end of the list, so a refusal is tried twice.
        while ($this->hasDb(count($dbs)) || ($this->open(null)->dbSize() !== false && $this->hasDb(count($dbs)))) {
            $dbs[] = count($dbs);
        }
        return $dbs;
    }

    private function hasDb(int $db): bool
    {
        try {
            return $this->open($db)->dbSize() !== false;
        } catch (RedisShard\Exception) {
            return false;
        }
    }
}
