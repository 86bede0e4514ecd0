<?php

// Usage: php -d phar.readonly=0 pack-installer.php FOLDER
// Writes FOLDER/install.phar from the files of packaging/installer.

declare(strict_types=1);

$file = "$argv[1]/install.phar";
if (is_file($file)) {
    unlink($file);
}
$phar = new Phar($file);
$phar->buildFromDirectory(__DIR__ . '/../installer');
$phar->setStub(<<<'PHP'
    <?php
    if (!extension_loaded('phar')) {
        fwrite(STDERR, "The installer needs PHP's extension phar, to unpack the archive.\n");
        exit(1);
    }
    Phar::mapPhar('redis_shard-installer');
    require 'phar://redis_shard-installer/main.php';
    __HALT_COMPILER();
    PHP);
