<?php

declare(strict_types=1);

namespace RedisShard\Installer;

/** Installs and removes the library, its ini file and the command. The caller commits or undoes the transaction. */
final class Installer
{
    private const COMMANDS = ['redis-shard', 'redis-shard-rebalance'];

    private string $library;
    private IniFiles $iniFiles;

    /** @param string $prefix The command goes into its folders bin and share. */
    public function __construct(private Transaction $transaction, private string $prefix)
    {
        $php = Php::asConfigured();
        if (!str_starts_with($php->extensionFolder, '/')) {
            throw new Failure("extension_dir is \"$php->extensionFolder\". Set it to an absolute path in php.ini.");
        }
        $this->library = rtrim($php->extensionFolder, '/') . '/redis_shard.so';
        $this->iniFiles = new IniFiles($php);
    }

    /** Gives the closing message for the operator. */
    public function install(Source $source): string
    {
        $archive = Archive::find($source, Platform::name());
        $unpacked = sys_get_temp_dir() . '/redis_shard-installer-' . bin2hex(random_bytes(8));
        mkdir($unpacked, 0700);
        try {
            $archive->unpack($unpacked);
            $this->installLibrary($archive, "$unpacked/redis_shard.so");
            $this->iniFiles->enable($this->transaction);
            $this->installCommand("$unpacked/command");
        } finally {
            Files::delete($unpacked);
        }
        $php = Php::asConfigured();
        if ($php->version !== $archive->version) {
            throw $this->wrongConfiguration("PHP would not load redis_shard $archive->version.", $php);
        }
        $outcome = "redis_shard $php->version is enabled. Reload php-fpm for its workers to have it.";
        return ltrim("$php->messages\n$outcome");
    }

    /** Gives the closing message for the operator. */
    public function remove(): string
    {
        $this->iniFiles->disable($this->transaction);
        $php = Php::asConfigured();
        if ($php->version !== null) {
            throw $this->wrongConfiguration('PHP would still load redis_shard.', $php);
        }
        $this->transaction->remove($this->library);
        foreach (self::COMMANDS as $name) {
            $this->transaction->remove("$this->prefix/bin/$name");
        }
        $this->transaction->remove("$this->prefix/share/redis-shard");
        return 'redis_shard is not installed. Reload php-fpm if its workers still have it.';
    }

    /** The trial runs in the extension folder, since the temporary folder may forbid executable files. */
    private function installLibrary(Archive $archive, string $file): void
    {
        $this->transaction->put($this->library, function (string $staged) use ($archive, $file): void {
            copy($file, $staged);
            $php = Php::withOnly($staged);
            if ($php->version === null) {
                $needs = 'It needs OpenSSL 3, and glibc 2.28 or musl 1.2.3.';
                throw new Failure("The library of $archive->name does not load. $needs PHP says:\n$php->messages");
            }
            if ($php->version !== $archive->version) {
                throw new Failure("$archive->name holds version $php->version of the library.");
            }
        });
    }

    private function installCommand(string $folder): void
    {
        $this->transaction->put("$this->prefix/share/redis-shard", function (string $staged) use ($folder): void {
            Files::copy($folder, $staged);
            foreach (self::COMMANDS as $name) {
                chmod("$staged/bin/$name.php", 0755);
            }
        });
        foreach (self::COMMANDS as $name) {
            $script = "../share/redis-shard/bin/$name.php";
            $this->transaction->put("$this->prefix/bin/$name", fn (string $staged) => symlink($script, $staged));
        }
    }

    private function wrongConfiguration(string $problem, Php $php): Failure
    {
        foreach ((new IniFiles($php))->foreignFiles() as $file) {
            $problem .= " Take the line extension=redis_shard out of $file.";
        }
        return new Failure(trim("$problem\n$php->messages"));
    }
}
