<?php

declare(strict_types=1);

namespace RedisShard\Laravel;

/** Laravel starts a scan at null or at the string "0", as the version of phpredis has it. The integer 0 is the end. */
trait Scans
{
    public function scan(mixed $cursor, mixed $options = []): array|false
    {
        return $this->page('scan', [], $cursor, $options);
    }

    public function hscan(mixed $key, mixed $cursor, mixed $options = []): array|false
    {
        return $this->page('hScan', [$key], $cursor, $options);
    }

    public function sscan(mixed $key, mixed $cursor, mixed $options = []): array|false
    {
        return $this->page('sScan', [$key], $cursor, $options);
    }

    public function zscan(mixed $key, mixed $cursor, mixed $options = []): array|false
    {
        return $this->page('zScan', [$key], $cursor, $options);
    }

    /**
     * @param list<string> $key
     * @param array{match?: string, count?: int} $options
     * @return array{int|string, array<array-key, mixed>}|false
     */
    private function page(string $method, array $key, mixed $cursor, array $options): array|false
    {
        $cursor = $cursor === '0' ? null : $cursor;
        $items = $this->client->$method(...[...$key, &$cursor, $options['match'] ?? '*', $options['count'] ?? 10]);
        return $cursor === 0 && !$items ? false : [$cursor, $items ?: []];
    }
}
