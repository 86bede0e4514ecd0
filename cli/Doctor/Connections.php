<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor;

use RedisShard\Cli\Arguments;

/** How many connections the site will hold to each server, and whether the servers allow that many. */
final class Connections
{
    private const DEFAULT_LIMIT = 10_000;
    private const MOST_SERVERS_ASKED = 16;
    private const TIMEOUT = 1;
    /** A server in a save path, an alias or phpredis's lists, with its scheme and login. Sentinels do not match. */
    private const ADDRESS = '~(?<![^\s,=])(?<!sentinel\[\]=)(?:\w+://(?:[^\s,@]*@)?)?[\w.-]+:\d+(?:[/?][^\s,]*)?~';

    /** Null if the number of workers is unknown. */
    public readonly ?int $perServer;
    private readonly int $workers;
    private readonly int $hosts;
    private readonly int $shared;
    /** @var array<string, int|null> `maxclients` by the server's address; null if the server did not tell. */
    private array $limits = [];

    public function __construct(private readonly Settings $settings, Arguments $arguments)
    {
        $this->workers = (int) $arguments->number('--workers', array_sum($settings->workers));
        $this->hosts = max(1, (int) $arguments->number('--hosts', 1));
        $this->shared = (int) $settings->value('redis_shard.shared_connections');
        $forCalls = $this->shared > 0 ? min($this->shared, $this->workers) : $this->workers;
        $forCache = (float) $settings->value('redis_shard.cache_size') > 0 ? 1 : 0;
        $this->perServer = $this->workers > 0 ? $this->hosts * ($forCalls + $forCache) : null;
        $addresses = $arguments->all('--server') ?: $this->addressesInSettings();
        foreach (array_slice($addresses, 0, self::MOST_SERVERS_ASKED) as $address) {
            $url = parse_url(str_contains($address, '://') ? $address : "tcp://$address");
            if (isset($url['host'])) {
                $server = $url['host'] . ':' . ($url['port'] ?? 6379);
                $this->limits[$server] ??= self::askForLimit($server, $url);
            }
        }
    }

    /** @return list<Finding> */
    public function findings(): array
    {
        $findings = [];
        foreach ($this->limits ?: ['a server' => null] as $server => $limit) {
            if ($this->perServer > ($limit ?? self::DEFAULT_LIMIT)) {
                $allowed = $limit === null ? self::DEFAULT_LIMIT . " by Redis's default" : $limit;
                $findings[] = $this->settings->findingAt(
                    'pm.max_children',
                    "The site will hold up to $this->perServer connections, and $server allows $allowed.",
                    'Raise its maxclients, or ' . ($this->shared ? 'lower' : 'set') . ' redis_shard.shared_connections.'
                );
            }
        }
        return $findings;
    }

    /** @return list<string> */
    public function summary(): array
    {
        $kind = $this->shared ? "that share $this->shared" : 'that each keep one';
        $lines = [$this->perServer === null
            ? 'Connections: one from each worker to each server. No php-fpm pool was found: give --workers or --ini.'
            : "Connections: up to $this->perServer to each server, from $this->hosts x $this->workers workers $kind."];
        foreach ($this->limits as $server => $limit) {
            $lines[] = $limit === null
                ? "$server did not tell its maxclients: give --server redis://user:password@$server"
                : "$server allows $limit.";
        }
        return $lines;
    }

    /** @return list<string> */
    private function addressesInSettings(): array
    {
        $aliases = $this->settings->aliasSettings();
        $names = ['redis.clusters.seeds', 'redis.arrays.hosts', ...preg_grep('/\.auth\b/', $aliases, PREG_GREP_INVERT)];
        if (str_starts_with($this->settings->value('session.save_handler'), 'redis')) {
            $names[] = 'session.save_path';
        }
        preg_match_all(self::ADDRESS, implode(' ', array_map($this->settings->value(...), $names)), $matches);
        $isAlias = fn (string $address): bool => in_array(
            'redis_shard.alias.' . parse_url($address, PHP_URL_HOST),
            $aliases,
            true
        );
        return array_values(array_filter($matches[0], fn (string $address): bool => !$isAlias($address)));
    }

    /** @param array<string, string|int> $url */
    private static function askForLimit(string $server, array $url): ?int
    {
        $transport = in_array($url['scheme'], ['tls', 'ssl', 'rediss', 'valkeys'], true) ? 'tls' : 'tcp';
        $socket = @stream_socket_client("$transport://$server", timeout: self::TIMEOUT);
        if ($socket === false) {
            return null;
        }
        parse_str($url['query'] ?? '', $query);
        $inUrl = array_map(rawurldecode(...), array_filter([$url['user'] ?? '', $url['pass'] ?? '']));
        $login = array_filter((array) ($query['auth'] ?? $inUrl), is_string(...));
        stream_set_timeout($socket, self::TIMEOUT);
        @fwrite($socket, ($login ? self::encode(['AUTH', ...array_values($login)]) : '')
            . self::encode(['INFO', 'clients']) . self::encode(['QUIT']));
        $reply = (string) @stream_get_contents($socket, 1 << 16);
        return preg_match('/^maxclients:(\d+)/m', $reply, $match) ? (int) $match[1] : null;
    }

    /** @param list<string> $words */
    private static function encode(array $words): string
    {
        $bulk = fn (string $word): string => '$' . strlen($word) . "\r\n$word\r\n";
        return '*' . count($words) . "\r\n" . implode(array_map($bulk, $words));
    }
}
