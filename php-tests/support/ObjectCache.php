<?php

declare(strict_types=1);

namespace Support;

/** A site's object cache that knows one host, and makes the calls that WordPress's Redis plugin makes. */
final class ObjectCache
{
    private const DELETE_GROUP = 'local cursor, deleted = 0, 0
        repeat
            local page = redis.call("SCAN", cursor, "MATCH", ARGV[1])
            cursor = tonumber(page[1])
            for _, key in ipairs(page[2]) do deleted = deleted + redis.call("DEL", key) end
        until cursor == 0
        return deleted';

    public readonly \Redis $redis;

    public function __construct(int $db = 0, float $timeout = 20)
    {
        $this->redis = new \Redis();
        $this->redis->connect('cache', 6379, $timeout, '', 0, $timeout);
        if ($db !== 0) {
            $this->redis->select($db);
        }
        if ($this->redis->ping() !== true || !isset($this->redis->info()['redis_version'])) {
            throw new \RuntimeException('the server is not ready');
        }
    }

    /** Gives the group's values by name. `$load` gives a missing value, which is then added. */
    public function remember(string $group, array $names, callable $load): array
    {
        $values = array_combine($names, $this->redis->mget(preg_replace('/^/', "wp:$group:", $names)));
        $this->redis->pipeline();
        foreach (array_keys($values, false, true) as $name) {
            $values[$name] = $load($name);
            $this->redis->set("wp:$group:$name", $values[$name], ['nx']);
        }
        $this->redis->exec();
        return $values;
    }

    public function flushGroup(string $group): int|false
    {
        $timeout = $this->redis->getOption(\Redis::OPT_READ_TIMEOUT);
        $this->redis->setOption(\Redis::OPT_READ_TIMEOUT, 5 * $timeout);
        $deleted = $this->redis->eval(self::DELETE_GROUP, ["wp:$group:*"]);
        $this->redis->setOption(\Redis::OPT_READ_TIMEOUT, $timeout);
        return $deleted;
    }
}
