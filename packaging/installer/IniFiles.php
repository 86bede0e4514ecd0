<?php

declare(strict_types=1);

namespace RedisShard\Installer;

/**
 * Enables and disables the extension, in one of three layouts.
 *
 * - Debian and Ubuntu have one file in mods-available, and a link to it for the CLI, php-fpm and each other SAPI.
 * - The official images and most other systems have one folder of ini files.
 * - A PHP that scans no folder has only php.ini.
 */
final class IniFiles
{
    private const NAME = '25-redis_shard.ini';
    private const LINE = "extension=redis_shard\n";
    private const CONTENT = "; priority=25\n" . self::LINE;
    private const ENABLING_LINE = '#^\h*extension\h*=[^;\n]*\bredis_shard\b#mi';

    /** The file that the installer writes, or null if PHP scans no folder. */
    private ?string $ownFile = null;
    /** @var list<string> */
    private array $links = [];

    public function __construct(private Php $php)
    {
        $folder = self::scannedFolder();
        $debianRoot = dirname($folder, 2);
        if (str_ends_with($folder, '/cli/conf.d') && is_dir("$debianRoot/mods-available")) {
            $this->ownFile = "$debianRoot/mods-available/redis_shard.ini";
            foreach (glob("$debianRoot/*/conf.d") as $folderOfSapi) {
                $this->links[] = "$folderOfSapi/" . self::NAME;
            }
        } elseif ($folder !== '') {
            $this->ownFile = "$folder/" . self::NAME;
        }
    }

    /** @return list<string> The files that enable the extension and that the installer did not write. */
    public function foreignFiles(): array
    {
        $files = array_filter([$this->php->phpIni, ...$this->php->scannedFiles]);
        $files = array_diff($files, [$this->ownFile, ...$this->links]);
        return array_values(array_filter($files, self::enables(...)));
    }

    public function enable(Transaction $transaction): void
    {
        // A second line would make PHP warn at each start.
        if ($this->foreignFiles() !== []) {
            return;
        }
        if ($this->ownFile === null) {
            self::addLine($transaction, $this->php->phpIni ?? Php::builtInPath(PHP_CONFIG_FILE_PATH) . '/php.ini');
        } elseif (!is_file($this->ownFile)) {
            self::write($transaction, $this->ownFile, self::CONTENT);
        } elseif (!self::enables($this->ownFile)) {
            self::addLine($transaction, $this->ownFile);
        }
        foreach ($this->links as $link) {
            if (!file_exists($link)) {
                $transaction->put($link, fn (string $path) => symlink($this->ownFile, $path));
            }
        }
    }

    public function disable(Transaction $transaction): void
    {
        foreach (array_filter($this->links, is_link(...)) as $link) {
            $transaction->remove($link);
        }
        $file = $this->ownFile ?? $this->php->phpIni;
        if ($file === null || !is_file($file)) {
            return;
        }
        $content = file_get_contents($file);
        // The operator's own settings stay.
        $rest = preg_replace('/^' . self::LINE . '/m', '', $content);
        if ($content === self::CONTENT) {
            $transaction->remove($file);
        } elseif ($rest !== $content) {
            self::write($transaction, $file, $rest);
        }
    }

    /** Gives the first folder that PHP scans, or the empty string. */
    private static function scannedFolder(): string
    {
        $list = getenv('PHP_INI_SCAN_DIR');
        if ($list === '') {
            return '';
        }
        // An empty entry stands for the folder that PHP was built with.
        $first = explode(':', (string) $list)[0];
        return rtrim($first ?: Php::builtInPath(PHP_CONFIG_FILE_SCAN_DIR), '/');
    }

    private static function enables(string $file): bool
    {
        return (bool) preg_match(self::ENABLING_LINE, file_get_contents($file));
    }

    private static function addLine(Transaction $transaction, string $file): void
    {
        $content = is_file($file) ? file_get_contents($file) : '';
        // At the end of the file, the line could be in a section such as [PATH=…], where it would not count.
        self::write($transaction, $file, self::LINE . $content);
    }

    /** Keeps the owner and the mode of a file that exists, since it may hold a password. */
    private static function write(Transaction $transaction, string $file, string $content): void
    {
        $old = is_file($file) ? stat($file) : null;
        $transaction->put(realpath($file) ?: $file, function (string $path) use ($old, $content): void {
            touch($path);
            if ($old !== null) {
                chmod($path, $old['mode'] & 0777);
                chown($path, $old['uid']);
                chgrp($path, $old['gid']);
            }
            file_put_contents($path, $content);
        });
    }
}
