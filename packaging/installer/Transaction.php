<?php

declare(strict_types=1);

namespace RedisShard\Installer;

/**
 * Changes to files that are all kept or all undone.
 *
 * A file is written under a hidden name and then renamed. So a PHP that starts meanwhile never reads half a file, and a
 * running php-fpm keeps the library that it has mapped.
 */
final class Transaction
{
    /** @var list<\Closure(): void> */
    private array $undoSteps = [];
    /** @var list<string> The hidden copies of what was replaced or removed. */
    private array $backups = [];
    /** @var list<string> */
    private array $report = [];

    /**
     * Creates or replaces a file, a link or a folder.
     *
     * @param \Closure(string): void $create Creates the new content at the given path, in the final folder.
     */
    public function put(string $path, \Closure $create): void
    {
        $this->makeWritableFolder(dirname($path));
        $staged = self::hiddenName($path, 'new');
        $this->undoSteps[] = fn () => Files::delete($staged);
        $create($staged);
        if (!Files::exists($path)) {
            $this->undoSteps[] = fn () => Files::delete($path);
        } elseif (is_file($path) && !is_link($path)) {
            $this->backUpByLink($path);
        } else {
            $this->moveAside($path);
        }
        rename($staged, $path);
        $this->report[] = "Wrote $path";
    }

    /** Does nothing if the path does not exist. */
    public function remove(string $path): void
    {
        if (Files::exists($path)) {
            $this->makeWritableFolder(dirname($path));
            $this->moveAside($path);
            $this->report[] = "Removed $path";
        }
    }

    /** @return list<string> A line for each change. */
    public function commit(): array
    {
        $this->undoSteps = [];
        foreach ($this->backups as $backup) {
            Files::delete($backup);
        }
        return $this->report;
    }

    public function rollBack(): void
    {
        while ($undo = array_pop($this->undoSteps)) {
            $undo();
        }
    }

    private function makeWritableFolder(string $folder): void
    {
        if (!is_dir($folder)) {
            $this->makeWritableFolder(dirname($folder));
            if (Files::exists($folder)) {
                throw new Failure("$folder is not a folder.");
            }
            mkdir($folder);
            $this->undoSteps[] = fn () => rmdir($folder);
        } elseif (!is_writable($folder)) {
            throw new Failure("$folder is not writable. Run the installer as root.");
        }
    }

    /** Keeps the old file under a second name, so that its own name never ceases to exist. */
    private function backUpByLink(string $path): void
    {
        $backup = self::hiddenName($path, 'old');
        link($path, $backup);
        $this->backups[] = $backup;
        $this->undoSteps[] = function () use ($path, $backup): void {
            rename($backup, $path);
            // rename() does nothing if the two names are still links to one file.
            Files::delete($backup);
        };
    }

    private function moveAside(string $path): void
    {
        $backup = self::hiddenName($path, 'old');
        rename($path, $backup);
        $this->backups[] = $backup;
        $this->undoSteps[] = function () use ($path, $backup): void {
            Files::delete($path);
            rename($backup, $path);
        };
    }

    /** The name does not end with .ini, so PHP does not read the file. */
    private static function hiddenName(string $path, string $kind): string
    {
        return dirname($path) . '/.' . basename($path) . ".$kind-" . bin2hex(random_bytes(4));
    }
}
