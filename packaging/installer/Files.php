<?php

declare(strict_types=1);

namespace RedisShard\Installer;

/** Operations on a file, a link or a whole folder. A failure is an ErrorException, as main.php arranges. */
final class Files
{
    /** Unlike file_exists, this counts a link whose target is missing. */
    public static function exists(string $path): bool
    {
        clearstatcache();
        return is_link($path) || file_exists($path);
    }

    public static function copy(string $from, string $to): void
    {
        if (!is_dir($from)) {
            copy($from, $to);
            return;
        }
        mkdir($to);
        foreach (self::namesIn($from) as $name) {
            self::copy("$from/$name", "$to/$name");
        }
    }

    /** Does nothing if the path does not exist. */
    public static function delete(string $path): void
    {
        if (!self::exists($path)) {
            return;
        }
        if (is_link($path) || !is_dir($path)) {
            unlink($path);
            return;
        }
        foreach (self::namesIn($path) as $name) {
            self::delete("$path/$name");
        }
        rmdir($path);
    }

    /** @return list<string> */
    private static function namesIn(string $folder): array
    {
        return array_values(array_diff(scandir($folder), ['.', '..']));
    }
}
