<?php

// This file must also parse in PHP 7, to say that the version is too old.

declare(strict_types=1);

if (PHP_VERSION_ID < 80100) {
    fwrite(STDERR, 'redis_shard needs PHP 8.1 or later, and this is PHP ' . PHP_VERSION . ".\n");
    exit(1);
}

spl_autoload_register(static function (string $class): void {
    require __DIR__ . '/' . basename(strtr($class, '\\', '/')) . '.php';
});
set_error_handler(static function (int $level, string $message): bool {
    throw new ErrorException($message, 0, $level);
}, E_WARNING | E_NOTICE);
// Every user's PHP must be able to read the files.
umask(0022);

exit((new RedisShard\Installer\Program())->run(array_slice($argv, 1)));
