<?php

declare(strict_types=1);

namespace Support;

/** This machine's PHP with a php.ini, an extension folder and a prefix of its own, in which nothing is installed. */
final class PhpInstallation
{
    public readonly string $root;
    private array $environment;

    /** `$scanned` is the folder of ini files, below the root. With the empty string, PHP scans none. */
    public function __construct(string $scanned = 'conf.d')
    {
        $this->root = Scratch::directory() . '/' . uniqid('a php ');
        mkdir("$this->root/$scanned", recursive: true);
        $builtIn = PHP_EXTENSION_DIR;
        $settings = "extension_dir=\"$this->root/extensions\"\n";
        $settings .= "extension=$builtIn/phar.so\nextension=$builtIn/tokenizer.so\n";
        file_put_contents("$this->root/php.ini", $settings);
        $this->environment = [
            'PHPRC' => "$this->root/php.ini",
            'PHP_INI_SCAN_DIR' => $scanned ? "$this->root/$scanned" : '',
            'PATH' => "$this->root/bin:" . getenv('PATH'),
        ];
    }

    /** Gives the output of a command, which must end with that status. */
    public function run(array $command, int $status = 0): string
    {
        // proc_open() drops a variable whose value is empty.
        $variables = array_map(fn ($name) => "$name={$this->environment[$name]}", array_keys($this->environment));
        return (new Process(['env', ...$variables, ...$command]))->finish($status);
    }

    public function runInstaller(string $folder, array $words = [], int $status = 0, array $options = []): string
    {
        $command = [PHP_BINARY, ...$options, "$folder/install.phar", "--prefix=$this->root", ...$words];
        return $this->run($command, $status);
    }

    /** Gives the version of the extension in a new PHP, after any warning of its start. */
    public function version(): string
    {
        return $this->run([PHP_BINARY, '-ddisplay_errors=1', '-r', 'echo phpversion("redis_shard");']);
    }

    /** Describes each file, link and folder, by its path below the root. */
    public function snapshot(): array
    {
        $folder = new \RecursiveDirectoryIterator($this->root, \FilesystemIterator::SKIP_DOTS);
        $entries = [];
        clearstatcache();
        foreach (new \RecursiveIteratorIterator($folder, \RecursiveIteratorIterator::SELF_FIRST) as $path => $entry) {
            $entries[substr($path, strlen("$this->root/"))] = match (true) {
                $entry->isLink() => 'link to ' . $entry->getLinkTarget(),
                $entry->isDir() => 'folder',
                default => sprintf('%o %s', $entry->getPerms() & 0777, hash_file('crc32b', $path)),
            };
        }
        ksort($entries);
        return $entries;
    }

    /** The snapshot without its folders. */
    public function files(): array
    {
        return array_diff($this->snapshot(), ['folder']);
    }
}
