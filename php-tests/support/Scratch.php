<?php

declare(strict_types=1);

namespace Support;

/** This process's temporary directory and loopback ports. */
final class Scratch
{
    private static ?self $instance = null;
    private string $path;
    private int $owner;
    private array $reservations = [];
    private array $plannedPorts = [];

    private function __construct()
    {
        $this->owner = getmypid();
        $this->path = sys_get_temp_dir() . '/redis_shard-' . bin2hex(random_bytes(6));
        mkdir($this->path);
    }

    public static function directory(): string
    {
        self::$instance ??= new self();
        return self::$instance->path;
    }

    /** Takes over what this process has made before an exec. The next calls of `port` give these ports. */
    public static function resume(string $directory, array $ports): void
    {
        rename($directory, self::directory() . '/earlier');
        self::$instance->plannedPorts = $ports;
    }

    /**
     * Below the ephemeral range, so that a stopped server can have its port back. The port 10000 above it is
     * free too, for a cluster bus. An abstract socket keeps other test processes off both.
     */
    public static function port(): int
    {
        self::directory();
        if (self::$instance->plannedPorts) {
            return array_shift(self::$instance->plannedPorts);
        }
        while (true) {
            $port = random_int(10000, 19999);
            $names = ["unix://\0redis_shard-$port", "tcp://127.0.0.1:$port", 'tcp://127.0.0.1:' . $port + 10000];
            $sockets = array_map(fn ($name) => @stream_socket_server($name), $names);
            if (!in_array(false, $sockets, true)) {
                self::$instance->reservations[] = $sockets[0];
                return $port;
            }
        }
    }

    public function __destruct()
    {
        if ($this->owner === getmypid()) {
            proc_close(proc_open(['rm', '-rf', $this->path], [2 => ['null']], $pipes));
        }
    }
}
