<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor;

use RedisShard\Cli\UsageError;

/** The site's PHP settings and php-fpm pools, each with the file and line that set it. */
final class Settings
{
    /** Where Debian, the official images, Fedora and Alpine keep the pools. */
    private const POOLS = [
        '/etc/php/' . PHP_MAJOR_VERSION . '.' . PHP_MINOR_VERSION . '/fpm/pool.d', '/usr/local/etc/php-fpm.d',
        '/etc/php-fpm.d', '/etc/php' . PHP_MAJOR_VERSION . PHP_MINOR_VERSION . '/php-fpm.d',
    ];

    /** @var array<string, int> `pm.max_children` by the pool's name. */
    public array $workers = [];
    /** @var array<string, string> */
    private array $values = [];
    /** @var array<string, array{string, int}> The file and line, by the setting's name. */
    private array $places = [];

    /** @param list<string> $paths Files or folders, whose settings come before those of this PHP. */
    public function __construct(array $paths)
    {
        $scanned = preg_split('/,\s*/', trim((string) php_ini_scanned_files()));
        foreach (array_filter([php_ini_loaded_file(), ...$scanned]) as $file) {
            $this->read($file);
        }
        // Of these files only the places are needed. PHP has their values, and those of `php -d`.
        $this->values = [];
        $given = array_merge(...array_map(self::filesIn(...), $paths));
        $usualPools = array_merge(...array_map(fn (string $folder): array => glob("$folder/*.conf"), self::POOLS));
        foreach ([...(preg_grep('/\.conf$/', $given) ? [] : $usualPools), ...$given] as $file) {
            $this->read($file);
        }
    }

    public function value(string $name): string
    {
        $configured = get_cfg_var($name);
        return $this->values[$name] ?? (is_array($configured) ? implode(',', $configured) : (string) $configured);
    }

    /** @return list<string> The names of the aliases, and of their options. */
    public function aliasSettings(): array
    {
        $loaded = extension_loaded('redis_shard') ? \RedisShard::aliases() : [];
        $inFiles = preg_grep('/^redis_shard\.alias\./', array_keys($this->places));
        return array_values(array_unique([...$inFiles, ...preg_replace('/^/', 'redis_shard.alias.', $loaded)]));
    }

    /** Gives the version of the real phpredis, or null if that is not loaded. */
    public function phpredisVersion(): ?string
    {
        $isStandIn = class_exists('RedisShard\UndeclaredOfRedis', false);
        return $isStandIn ? null : (phpversion('redis') ?: null);
    }

    public function wantsVersion63(): bool
    {
        return str_starts_with($this->value('redis_shard.phpredis'), '6.3')
            || version_compare($this->phpredisVersion() ?? '0', '6.3.0-dev', '>=');
    }

    public function findingAt(string $name, string $problem, string $remedy): Finding
    {
        [$file, $line] = $this->places[$name] ?? ['command line', 1];
        return new Finding($file, $line, $problem, $remedy);
    }

    /** @return list<string> */
    private static function filesIn(string $path): array
    {
        if (!is_dir($path)) {
            return is_file($path) ? [$path] : throw new UsageError("No such file or folder: $path");
        }
        $patterns = ['*.ini', '*/*.ini', '*.conf', '*/*.conf'];
        return array_merge(...array_map(fn (string $pattern): array => glob("$path/$pattern"), $patterns));
    }

    /** Parses each line by itself, since PHP's parser gives no line numbers and refuses some of php-fpm's lines. */
    private function read(string $file): void
    {
        $pool = '';
        foreach (@file($file) ?: [] as $number => $line) {
            $pool = preg_match('/^\s*\[(.+)\]/', $line, $match) ? $match[1] : $pool;
            $line = preg_replace('/^\s*php_(?:admin_)?(?:value|flag)\[(.+?)\]/', '$1', $line);
            foreach (@parse_ini_string($line) ?: [] as $name => $value) {
                $earlier = $this->values[$name] ?? '';
                $this->values[$name] = is_array($value) ? ltrim("$earlier," . implode(',', $value), ',') : $value;
                $this->places[$name] = [$file, $number + 1];
                if ($name === 'pm.max_children') {
                    $this->workers[$pool] = (int) $value;
                }
            }
        }
    }
}
