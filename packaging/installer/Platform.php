<?php

declare(strict_types=1);

namespace RedisShard\Installer;

/** Names the PHP that runs the installer, in the words that end an archive's name. */
final class Platform
{
    /** Gives a name such as `php8.4-x86_64-linux-musl-zts`. */
    public static function name(): string
    {
        $words = ['php' . PHP_MAJOR_VERSION . '.' . PHP_MINOR_VERSION, self::architecture(), strtolower(PHP_OS_FAMILY)];
        if (PHP_OS_FAMILY === 'Linux') {
            $words[] = self::libc();
        }
        if (PHP_DEBUG) {
            $words[] = 'debug';
        }
        $words[] = PHP_ZTS ? 'zts' : 'nts';
        return implode('-', $words);
    }

    private static function architecture(): string
    {
        // A 32-bit PHP may run on a 64-bit kernel.
        if (PHP_INT_SIZE === 4) {
            return '32bit';
        }
        $machine = php_uname('m');
        return $machine === 'aarch64' ? 'arm64' : $machine;
    }

    /** Looks at the libraries of this process, since a machine may have both C libraries. */
    private static function libc(): string
    {
        $hasGlibc = preg_match('#/libc(\.so\.6|-2\.\d+\.so)\b#', file_get_contents('/proc/self/maps'));
        return $hasGlibc ? 'glibc' : 'musl';
    }
}
