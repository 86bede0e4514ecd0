<?php

declare(strict_types=1);

namespace Support;

/** One call of a command. In its arguments and its expected result, "@name" stands for a fixture's key. */
final class Example
{
    public const FIXTURES = [
        'str' => ['SET', 'hello'], 'str2' => ['SET', 'yellow'], 'num' => ['SET', '10'], 'hll' => ['PFADD', 'a', 'b'],
        'temp' => ['SET', 'v', 'EXAT', 4000000000], 'hash' => ['HSET', 'f', 'v', '7', "\0\xff", 'n', '5'],
        'hash1' => ['HSET', 'f', 'v'], 'list' => ['RPUSH', 'a', 'b', '', 'a'], 'nums' => ['RPUSH', 3, 1, 2],
        'set' => ['SADD', 1, 2, 3], 'set2' => ['SADD', 3, 4], 'set1' => ['SADD', 'only'],
        'zset' => ['ZADD', 1, 'a', 2.5, 'b', 3, '7'], 'zset2' => ['ZADD', 10, 'b', 20, 'd'],
        'zset1' => ['ZADD', 1, 'm'],
        'lex' => ['ZADD', 0, 'a', 0, 'b', 0, 'c'], 'geo' => ['GEOADD', 4.9, 52.37, 'ams', 4.48, 51.92, 'rtm'],
        'stream' => ['EVAL', "for _, id in ipairs{'1-1', '2-1'} do redis.call('XADD', KEYS[1], id, 'f', id) end
            redis.call('XGROUP', 'CREATE', KEYS[1], 'g', 0)
            redis.call('XREADGROUP', 'GROUP', 'g', 'c', 'COUNT', 1, 'STREAMS', KEYS[1], '>')"],
        'vectors' => ['EVAL', "redis.call('VADD', KEYS[1], 'VALUES', 2, 0, 1, 'b', 'NOQUANT')
            redis.call('VADD', KEYS[1], 'VALUES', 2, 1, 0, 'a', 'NOQUANT', 'SETATTR', cjson.encode{size = 2})"],
        'new' => [],
    ];

    public readonly array $arguments;
    /** The result, or a closure that accepts it. Otherwise phpredis is the judge. */
    public ?array $expected = null;
    public string $since = '6.2';
    public bool $isForNode = false;
    public bool $isDirectOnly = false;
    public bool $needsFixtures = false;
    public bool $tripsPhpredis = false;

    public function __construct(public readonly string $method, mixed ...$arguments)
    {
        $this->arguments = $arguments;
    }

    public static function __callStatic(string $method, array $arguments): self
    {
        return new self($method, ...$arguments);
    }

    public function gives(mixed $result): self
    {
        $this->expected = [$result];
        return $this;
    }

    public function since(string $version): self
    {
        $this->since = $version;
        return $this;
    }

    public function onNode(): self
    {
        $this->isForNode = true;
        return $this;
    }

    public function directOnly(): self
    {
        $this->isDirectOnly = true;
        return $this;
    }

    /** It is not also tried on missing keys and on keys of the wrong type. */
    public function withFixturesOnly(): self
    {
        $this->needsFixtures = true;
        return $this;
    }

    /** phpredis sends it wrongly, or misreads its reply. */
    public function trippingPhpredis(): self
    {
        $this->tripsPhpredis = true;
        return $this;
    }

    /** @return list<string> */
    public function fixtures(): array
    {
        preg_match_all('/"@(\w+)"/', json_encode($this->arguments, JSON_INVALID_UTF8_IGNORE), $names);
        return array_values(array_unique($names[1]));
    }

    public static function resolve(mixed $value, array $keys): mixed
    {
        if (!is_array($value)) {
            return is_string($value) && str_starts_with($value, '@') ? $keys[substr($value, 1)] : $value;
        }
        $each = fn (array $items) => array_map(fn ($item) => self::resolve($item, $keys), $items);
        return array_combine($each(array_keys($value)), $each($value));
    }

    public static function seed(Server|\RedisShard|\Redis $server, string $fixture, string|int $key): void
    {
        $verb = self::FIXTURES[$fixture][0] ?? null;
        $rest = array_slice(self::FIXTURES[$fixture], 1);
        $send = $server instanceof Server ? $server->call(...) : $server->rawCommand(...);
        if ($verb) {
            $send($verb, ...($verb === 'EVAL' ? [$rest[0], 1, $key] : [$key, ...$rest]));
        }
    }
}
