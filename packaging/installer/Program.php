<?php

declare(strict_types=1);

namespace RedisShard\Installer;

/** Reads the command line, runs the installer in a transaction, and reports the outcome. */
final class Program
{
    private const USAGE = <<<'TEXT'
        Usage: php install.phar [FOLDER or URL] [--prefix=FOLDER]   installs redis_shard for this PHP
               php install.phar --remove [--prefix=FOLDER]          removes it

        The folder or URL has a release's archives and its SHA256SUMS. The default is the installer's own folder.
        The redis-shard command goes into the prefix's bin and share. The default is PHP's own prefix.

        TEXT;

    private ?string $source = null;
    private ?string $prefix = null;
    private bool $removes = false;

    /**
     * Gives the exit status: 0, 1 for a failure, or 2 for a wrong command line.
     *
     * @param list<string> $words
     */
    public function run(array $words): int
    {
        if (array_intersect($words, ['-h', '--help'])) {
            echo self::USAGE;
            return 0;
        }
        try {
            $this->parse($words);
        } catch (Failure $failure) {
            fwrite(STDERR, $failure->getMessage() . "\n" . self::USAGE);
            return 2;
        }
        $transaction = new Transaction();
        try {
            $installer = new Installer($transaction, $this->prefix ?? Php::builtInPath(PHP_PREFIX));
            $closingMessage = $this->change($installer);
        } catch (\Throwable $failure) {
            $transaction->rollBack();
            fwrite(STDERR, $failure->getMessage() . "\nNothing was changed.\n");
            return 1;
        }
        echo implode("\n", [...$transaction->commit(), $closingMessage]), "\n";
        return 0;
    }

    private function change(Installer $installer): string
    {
        if ($this->removes) {
            return $installer->remove();
        }
        return $installer->install(new Source($this->source ?? dirname(get_included_files()[0])));
    }

    /** @param list<string> $words */
    private function parse(array $words): void
    {
        while ($words !== []) {
            $word = array_shift($words);
            [$name, $value] = explode('=', $word, 2) + [1 => null];
            if ($word === '--remove' || $word === '--uninstall') {
                $this->removes = true;
            } elseif ($name === '--prefix') {
                $this->prefix = self::parsePrefix($value ?? array_shift($words) ?? '');
            } elseif (str_starts_with($word, '-')) {
                throw new Failure("No such option: $name");
            } elseif ($this->source !== null) {
                throw new Failure('Give only one folder or URL.');
            } elseif (trim($word) === '') {
                throw new Failure('The folder or URL is empty.');
            } else {
                $this->source = $word;
            }
        }
    }

    private static function parsePrefix(string $folder): string
    {
        if ($folder === '') {
            throw new Failure('--prefix needs a folder.');
        }
        // A shell does not expand the tilde in --prefix=~/.local.
        return rtrim(str_starts_with($folder, '~/') ? getenv('HOME') . substr($folder, 1) : $folder, '/');
    }
}
