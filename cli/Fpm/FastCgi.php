<?php

declare(strict_types=1);

namespace RedisShard\Cli\Fpm;

/** Sends one FastCGI request. */
final class FastCgi
{
    private const VERSION = 1;
    private const BEGIN_REQUEST = 1;
    private const END_REQUEST = 3;
    private const PARAMS = 4;
    private const STDIN = 5;
    private const STDOUT = 6;
    private const RESPONDER = 1;
    private const HEADER_SIZE = 8;
    private const LARGEST_RESPONSE = 32 << 20;

    /** @var resource */
    private $socket;
    private readonly float $deadline;

    /** @param string $address As php-fpm's `listen` or nginx's `fastcgi_pass` has it. */
    public function __construct(private readonly string $address, private readonly float $timeout)
    {
        $this->deadline = microtime(true) + $timeout;
        $socket = @stream_socket_client(self::urlOf($address), $code, $cause, $timeout);
        if ($socket === false) {
            $remedy = str_contains($cause, 'Permission') ? 'run this as its listen.owner' : "give a pool's listen";
            throw new \RuntimeException("cannot connect to php-fpm at $address: $cause; $remedy");
        }
        $this->socket = $socket;
    }

    /**
     * @param array<string, string> $parameters
     * @return string The response, with its headers.
     */
    public function request(array $parameters): string
    {
        $pairs = '';
        foreach ($parameters as $name => $value) {
            // The highest bit marks a length of four bytes.
            $pairs .= pack('NN', strlen($name) | 1 << 31, strlen($value) | 1 << 31) . $name . $value;
        }
        $request = self::record(self::BEGIN_REQUEST, pack('nx6', self::RESPONDER))
            . self::record(self::PARAMS, $pairs) . self::record(self::PARAMS, '') . self::record(self::STDIN, '');
        @fwrite($this->socket, $request);
        $response = '';
        do {
            $header = unpack('Cversion/Ctype/x2/nlength/Cpadding', $this->read(self::HEADER_SIZE));
            if ($header['version'] !== self::VERSION || strlen($response) > self::LARGEST_RESPONSE) {
                throw new \RuntimeException("$this->address does not speak FastCGI: give a pool's listen");
            }
            $content = substr($this->read($header['length'] + $header['padding']), 0, $header['length']);
            $response .= $header['type'] === self::STDOUT ? $content : '';
        } while ($header['type'] !== self::END_REQUEST);
        return $response;
    }

    private static function urlOf(string $address): string
    {
        $address = preg_replace('~^(unix:(//)?|(tcp|fcgi)://)|;$~i', '', trim($address));
        return match (true) {
            str_contains($address, '/') || str_ends_with($address, '.sock') => "unix://$address",
            preg_match('/^:?\d+$/', $address) === 1 => 'tcp://127.0.0.1:' . ltrim($address, ':'),
            preg_match('/:\d+$/', $address) === 1 => "tcp://$address",
            default => "tcp://$address:9000",
        };
    }

    private static function record(int $type, string $content): string
    {
        return pack('CCnnxx', self::VERSION, $type, 1, strlen($content)) . $content;
    }

    private function read(int $length): string
    {
        $bytes = '';
        while (strlen($bytes) < $length) {
            $left = $this->deadline - microtime(true);
            if ($left <= 0) {
                throw new \RuntimeException("$this->address gave no answer in $this->timeout s: are all workers busy?");
            }
            stream_set_timeout($this->socket, (int) $left, (int) (fmod($left, 1) * 1e6));
            $more = (string) @fread($this->socket, $length - strlen($bytes));
            if ($more === '' && feof($this->socket)) {
                $causes = 'it is not php-fpm, listen.allowed_clients lacks this host, or the worker died';
                throw new \RuntimeException("$this->address hung up: $causes");
            }
            $bytes .= $more;
        }
        return $bytes;
    }
}
