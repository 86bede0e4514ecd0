<?php

declare(strict_types=1);

namespace Support;

/** A real twemproxy over some servers. */
final class Twemproxy
{
    public readonly string $address;
    private Process $process;

    public function __construct(Server ...$backends)
    {
        $this->address = '127.0.0.1:' . Scratch::port();
        $file = tempnam(Scratch::directory(), 'twemproxy');
        $list = implode('', array_map(fn (Server $server) => "    - $server->address:1\n", $backends));
        file_put_contents($file, "pool:\n  listen: $this->address\n  redis: true\n  hash: md5\n  hash_tag: \"{}\"\n"
            . "  distribution: modula\n  timeout: 5000\n  servers:\n$list");
        $this->process = new Process(['/usr/sbin/nutcracker', '-c', $file, '-a', '127.0.0.1', '-s', Scratch::port()]);
        until('twemproxy listens', fn () => @stream_socket_client("tcp://$this->address"));
    }
}
