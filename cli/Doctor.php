<?php

declare(strict_types=1);

namespace RedisShard\Cli;

use RedisShard\Cli\Doctor\Checks;
use RedisShard\Cli\Doctor\Connections;
use RedisShard\Cli\Doctor\Finding;
use RedisShard\Cli\Doctor\Settings;
use RedisShard\Cli\Doctor\Signatures;
use RedisShard\Cli\Doctor\Source;

/** Lists what will differ once the extension takes phpredis's place. It needs no extension but the tokenizer. */
final class Doctor extends Command
{
    public const SYNOPSIS = '[OPTIONS] [PATH...]';
    public const HELP = <<<'TEXT'
        Lists what will differ from phpredis, and how many connections the site will hold.
        It reads the PHP settings, and the code in each PATH or in the current folder. It runs none of that code.

          --ini PATH        also read these settings, such as /etc/php/8.2/fpm with its pools
          --workers N       the workers of one host; by default pm.max_children of php-fpm's pools
          --hosts N         the web hosts; 1 by default
          --server ADDRESS  ask this server for its maxclients; by default those that the settings name
          --json            print JSON

        Exit status: 0 if nothing differs, 1 if something does, 2 on an error.

        TEXT;
    public const OPTIONS = ['--json', '--ini=', '--workers=', '--hosts=', '--server='];
    public const STATUS_ON_ERROR = 2;

    private const PHP_FILE = '/\.(php|phtml|inc|module|install)$/i';
    /** The tokens of a larger file would take gigabytes. */
    private const LARGEST_FILE = 8 << 20;
    /** A file with none of these words is parsed, and not searched. */
    private const RELEVANT = '/redis|redlock|rawcommand|swoole|hook_flags|\bCo(routine)?\\\\run\b/i';

    private Settings $settings;
    /** @var list<Checks\CodeCheck> */
    private array $checks;
    /** @var array<string, string> The reason why a file was skipped, by its path. */
    private array $skipped = [];

    public function run(): int
    {
        if (!extension_loaded('tokenizer')) {
            throw new \RuntimeException("PHP's tokenizer extension is not loaded");
        }
        ini_set('memory_limit', '-1');
        $this->settings = new Settings($this->arguments->all('--ini'));
        $signatures = new Signatures($this->settings->wantsVersion63());
        $this->checks = [
            new Checks\RefusedCommands(), new Checks\CallOrder(), new Checks\OtherVersions($signatures),
            new Checks\Subclasses($signatures), new Checks\ClassNames(), new Checks\Swoole(),
            new Checks\Sharding($this->settings),
        ];
        $files = $this->filesIn($this->arguments->words ?: ['.']);
        $connections = new Connections($this->settings, $this->arguments);
        $findings = [...Checks\IniValues::findings($this->settings), ...$connections->findings()];
        foreach ($files as $path) {
            array_push($findings, ...$this->findingsIn($path));
        }
        $this->show($findings, count($files) - count($this->skipped), $connections);
        return $findings ? 1 : 0;
    }

    /**
     * Follows symbolic links, as Composer's path repositories need, and lists each file once.
     *
     * @param list<string> $paths
     * @return list<string>
     */
    private function filesIn(array $paths): array
    {
        $files = [];
        $seen = [];
        foreach ($paths as $path) {
            if (!file_exists($path)) {
                throw new UsageError("No such file or folder: $path");
            }
        }
        for ($unvisited = array_reverse($paths); ($path = array_pop($unvisited)) !== null;) {
            $realPath = realpath($path);
            if ($realPath === false || isset($seen[$realPath])) {
                continue;
            }
            $seen[$realPath] = true;
            if (is_dir($path)) {
                array_push($unvisited, ...$this->entriesOf($path));
            } elseif (is_file($path) && (self::isCode($path) || in_array($path, $paths, true))) {
                $files[] = $path;
            }
        }
        return $files;
    }

    /** @return list<string> In reverse order. */
    private function entriesOf(string $folder): array
    {
        $names = @scandir($folder, SCANDIR_SORT_DESCENDING);
        if ($names === false) {
            fwrite(STDERR, "redis-shard: cannot read the folder $folder\n");
        }
        $start = $folder === '.' ? '' : rtrim($folder, '/') . '/';
        $names = array_diff($names ?: [], ['.', '..', '.git', 'node_modules']);
        return array_map(fn (string $name): string => $start . $name, array_values($names));
    }

    private static function isCode(string $path): bool
    {
        return preg_match(self::PHP_FILE, $path) === 1 || basename($path) === 'composer.json';
    }

    /** @return list<Finding> */
    private function findingsIn(string $path): array
    {
        $code = filesize($path) > self::LARGEST_FILE ? null : @file_get_contents($path);
        if (!is_string($code)) {
            $this->skipped[$path] = $code === null ? 'it is over 8 MiB' : 'it cannot be read';
            return [];
        }
        if (basename($path) === 'composer.json') {
            return Checks\ComposerConstraint::findings($path, $code, $this->settings);
        }
        try {
            $tokens = @\PhpToken::tokenize($code, TOKEN_PARSE);
        } catch (\CompileError $error) {
            // PHP's message quotes the code, which may hold a password.
            $this->skipped[$path] = "it does not parse, at line {$error->getLine()}";
            return [];
        }
        if (!preg_match(self::RELEVANT, $code)) {
            return [];
        }
        $source = new Source($path, $tokens);
        $findings = [];
        foreach ($this->checks as $check) {
            array_push($findings, ...$check->findings($source));
        }
        usort($findings, fn (Finding $one, Finding $other): int => $one->line <=> $other->line);
        return $findings;
    }

    /** @param list<Finding> $findings */
    private function show(array $findings, int $fileCount, Connections $connections): void
    {
        $setting = 'redis_shard.phpredis = ' . ($this->settings->wantsVersion63() ? '6.3' : 'on');
        if ($this->arguments->has('--json')) {
            Output::json([
                'findings' => $findings, 'skipped' => (object) $this->skipped, 'files' => $fileCount,
                'connections' => $connections->perServer, 'setting' => $setting,
            ]);
            return;
        }
        foreach ($findings as $finding) {
            Output::line("$finding->file:$finding->line: $finding->problem");
            Output::items([$finding->remedy]);
        }
        foreach ($this->skipped as $path => $reason) {
            Output::line("Skipped $path: $reason.");
        }
        foreach ($connections->summary() as $line) {
            Output::line($line);
        }
        $verdict = $findings ? 'Differences: ' . count($findings) . '.' : "Nothing differs. Switch with $setting";
        echo "Files read: $fileCount. $verdict\n";
    }
}
