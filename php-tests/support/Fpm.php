<?php

declare(strict_types=1);

namespace Support;

/** A real php-fpm and a FastCGI client for it. PHP builds without php-fpm name their php-cgi instead. */
final class Fpm
{
    private Process $process;
    private ?Process $killer = null;
    /** The start of its files' paths. It listens on Unix sockets, since a benchmark would run out of ports. */
    private string $stem;

    /** Each of `$users` gets a further pool of as many workers, which takes root. `$pool` has a pool's directives. */
    public function __construct(
        int $workers = 1,
        array $settings = [],
        array $environment = [],
        array $users = [],
        string $pool = 'pm = static',
    ) {
        $this->stem = tempnam(Scratch::directory(), 'fpm');
        $poolOf = fn ($user) => "[pool$user]\nlisten = $this->stem-$user\npm.max_children = $workers\n$pool\n";
        $pools = $poolOf('') . implode('', array_map(fn ($user) => $poolOf($user) . "user = $user\n", $users));
        $atStart = str_contains($pool, 'ondemand') ? 0 : $workers * (1 + count($users));
        $settings += ['display_errors' => 1, 'html_errors' => 0, 'log_errors' => 0];
        $settings += ['opcache.file_update_protection' => 0];
        $options = array_map(fn ($name) => "-d$name=$settings[$name]", array_keys($settings));
        $configuration = "$this->stem.conf";
        file_put_contents($configuration, "[global]\nerror_log = $configuration.log\n$pools");
        $debians = '/usr/sbin/php-fpm' . PHP_MAJOR_VERSION . '.' . PHP_MINOR_VERSION;
        $command = getenv('TEST_PHP_CGI')
            ? ['setsid', getenv('TEST_PHP_CGI'), '-b', "$this->stem-"]
            : [getenv('TEST_PHP_FPM') ?: $debians, '-FR', '-y', $configuration];
        $environment += ['PHP_FCGI_CHILDREN' => $workers, 'PHP_FCGI_MAX_REQUESTS' => 1_000_000];
        $this->process = new Process([...$command, ...$options], $environment, Process::TERM);
        until('php-fpm has its workers', function () use ($atStart): bool {
            if (!$this->process->isRunning()) {
                throw new \RuntimeException('php-fpm: ' . $this->process->output());
            }
            return count($this->workers()) === $atStart && file_exists("$this->stem-");
        });
    }

    /** The socket of its first pool. */
    public function socketPath(): string
    {
        return "$this->stem-";
    }

    /** @return list<int> */
    public function workers(): array
    {
        $pid = $this->process->pid();
        $isChild = fn ($file) => preg_match("/\) \S $pid /", (string) @file_get_contents($file)) === 1;
        return array_map(fn ($file) => (int) substr($file, 6), [...array_filter(glob('/proc/[0-9]*/stat'), $isChild)]);
    }

    /** As `systemctl reload` does. */
    public function reload(): void
    {
        $old = $this->workers();
        $this->process->signal(Process::USR2);
        until('php-fpm has new workers', fn () => count(array_diff($this->workers(), $old)) === count($old));
    }

    public function kill(int $worker): void
    {
        if (in_array($worker, $this->workers(), true)) {
            (new Process(['sh', '-c', 'kill -KILL "$0"', $worker]))->finish(null);
        }
    }

    /** Does not wait, so that the caller's requests go on, and the worker is likely to be in the middle of one. */
    public function killUnderLoad(int $worker): void
    {
        $this->awaitKill();
        if (in_array($worker, $this->workers(), true)) {
            $this->killer = new Process(['sh', '-c', 'sleep 0.003; kill -KILL "$0"', $worker]);
        }
    }

    public function awaitKill(): void
    {
        $this->killer?->finish(null);
    }

    /** Writes a page of code that has the given variables, and gives its path. */
    public function page(string $code, array $variables = []): string
    {
        $file = Scratch::directory() . '/page-' . md5(serialize([$code, $variables])) . '.php';
        file_put_contents($file, '<?php extract(' . var_export($variables, true) . ");\n$code");
        return $file;
    }

    public function get(string $page, string $query = '', string $user = ''): string
    {
        return $this->receive($this->send($page, $query, $user));
    }

    /** Makes many requests, some at a time, each with its number as the query. */
    public function getMany(string $page, int $count, int $atOnce): \Generator
    {
        $open = [];
        for ($number = 0; $number < $count + $atOnce; $number++) {
            if (isset($open[$number - $atOnce])) {
                yield $number - $atOnce => $this->receive($open[$number - $atOnce]);
                unset($open[$number - $atOnce]);
            }
            if ($number < $count) {
                $open[$number] = $this->send($page, (string) $number);
            }
        }
    }

    /** Keeps some requests under way for a time, and gives each answer as it comes, by its request's number. */
    public function getFor(string $page, float $seconds, int $atOnce): \Generator
    {
        $open = [];
        $number = 0;
        $end = microtime(true) + $seconds;
        do {
            for (; count($open) < $atOnce && microtime(true) < $end; $number++) {
                $open[$number] = $this->send($page, (string) $number);
            }
            $ready = $open;
            $none = null;
            if ($ready) {
                stream_select($ready, $none, $none, null);
            }
            foreach ($ready as $answered => $socket) {
                unset($open[$answered]);
                yield $answered => $this->receive($socket);
            }
        } while ($open || microtime(true) < $end);
    }

    /** Starts a request, for `receive` to finish. */
    public function send(string $page, string $query = '', string $user = '')
    {
        $record = fn (int $type, string $body) => pack('CCnnxx', 1, $type, 1, strlen($body)) . $body;
        $parameters = '';
        foreach (['SCRIPT_FILENAME' => $page, 'REQUEST_METHOD' => 'GET', 'QUERY_STRING' => $query] as $name => $value) {
            $parameters .= pack('NN', strlen($name) | 1 << 31, strlen($value) | 1 << 31) . $name . $value;
        }
        $socket = stream_socket_client("unix://$this->stem-$user");
        // A worker may be killed between its accept and this.
        @fwrite($socket, $record(1, pack('nx6', 1)) . $record(4, $parameters) . $record(4, '') . $record(5, ''));
        // The worker waits for this, and a server started meanwhile inherits the socket and would keep it open.
        stream_socket_shutdown($socket, STREAM_SHUT_WR);
        return $socket;
    }

    public function receive($socket): string
    {
        $bytes = (string) @stream_get_contents($socket);
        $output = '';
        for ($at = 0; $at < strlen($bytes); $at += 8 + $head['length'] + $head['padding']) {
            $head = unpack('x/Ctype/x2/nlength/Cpadding', $bytes, $at);
            $output .= $head['type'] === 6 ? substr($bytes, $at + 8, $head['length']) : '';
        }
        return explode("\r\n\r\n", $output, 2)[1] ?? 'the worker gave no response';
    }
}
