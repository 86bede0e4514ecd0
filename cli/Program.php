<?php

declare(strict_types=1);

namespace RedisShard\Cli;

/** Picks the command, and turns its failures into a message and an exit status. */
final class Program
{
    private const WRONG_USAGE = 2;
    private const COMMANDS = [
        'doctor' => Doctor::class, 'status' => Status::class, 'metrics' => Fpm\Metrics::class,
        'cache' => Fpm\Cache::class, 'queue' => Queue::class, 'recover' => Recover::class,
        'rebalance' => Rebalance::class,
    ];

    private readonly string $name;
    /** @var class-string<Command>|null */
    private readonly ?string $command;
    private readonly Arguments $arguments;
    private ?Target $target = null;

    /**
     * @param list<string> $words
     * @param string|null $programName The name of a program that is only this one command.
     */
    public function __construct(private array $words, private readonly ?string $programName)
    {
        // The command is the first word that is no option.
        $at = array_key_first(preg_grep('/^-|^help$/', $words, PREG_GREP_INVERT));
        $this->name = $at === null ? '' : array_splice($this->words, $at, 1)[0];
        $command = self::COMMANDS[strtolower($this->name)] ?? null;
        $asksFpm = preg_grep('/^--fpm(=|$)/', $words) !== [];
        $this->command = $command === Status::class && $asksFpm ? Fpm\Status::class : $command;
    }

    public function wantsHelp(): bool
    {
        return array_intersect($this->words, ['-h', '--help']) || $this->words === ['help'];
    }

    /** Like the others that end the program, it gives the exit status. */
    public function help(): int
    {
        echo $this->usage();
        return 0;
    }

    /** Gives the CONFIG.php that the command needs, if it needs one. */
    public function readArguments(): ?string
    {
        if ($this->command === null) {
            throw new UsageError($this->name === '' ? 'No command is given' : "No such command: $this->name");
        }
        if (!is_subclass_of($this->command, ClientCommand::class)) {
            $this->arguments = new Arguments($this->words, $this->command::OPTIONS);
            return null;
        }
        $this->arguments = new Arguments($this->words, [...$this->command::OPTIONS, ...Target::OPTIONS]);
        if (!extension_loaded('redis_shard')) {
            throw new \RuntimeException('the redis_shard extension is not loaded');
        }
        $this->target = Target::of($this->arguments, $this->command::TAKES_ADDRESSES);
        return $this->target->file;
    }

    /** @param mixed $configured What CONFIG.php returned. */
    public function run(mixed $configured): int
    {
        $command = $this->target === null
            ? new $this->command($this->arguments)
            : new $this->command($this->arguments, $this->target, $configured);
        return $command->run();
    }

    public function fail(\Throwable $error): int
    {
        if ($error instanceof UsageError) {
            fwrite(STDERR, "{$error->getMessage()}\n\n{$this->usage()}");
            return self::WRONG_USAGE;
        }
        fwrite(STDERR, "\n" . ($this->programName ?? 'redis-shard') . ": {$error->getMessage()}\n");
        return $this->command::STATUS_ON_ERROR;
    }

    private function usage(): string
    {
        $call = $this->programName ?? "redis-shard $this->name";
        return $this->command === null
            ? self::overview()
            : "Usage: $call " . $this->command::SYNOPSIS . "\n\n" . $this->command::HELP;
    }

    private static function overview(): string
    {
        $lines = '';
        foreach (self::COMMANDS as $name => $command) {
            $lines .= sprintf("  %-10s %s\n", $name, strtok($command::HELP, "\n"));
        }
        return "Usage: redis-shard COMMAND [TARGET]\n\n$lines\n"
            . "TARGET is an alias of php.ini, or a CONFIG.php that returns the site's RedisShard.\n"
            . "With an alias, --db N and --prefix TEXT take the place of its own.\n"
            . "redis-shard COMMAND --help says more.\n";
    }
}
