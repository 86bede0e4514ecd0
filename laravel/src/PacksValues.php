<?php

declare(strict_types=1);

namespace RedisShard\Laravel;

use RedisShard;

/** Laravel's own methods of these names need phpredis's constants, and answer wrongly without them. */
trait PacksValues
{
    /**
     * @param array<array-key, mixed> $values
     * @return array<array-key, string>
     */
    public function pack(array $values): array
    {
        return array_map($this->client->_pack(...), $values);
    }

    public function serialized(): bool
    {
        return $this->client->getOption(RedisShard::OPT_SERIALIZER) !== RedisShard::SERIALIZER_NONE;
    }

    public function compressed(): bool
    {
        return $this->client->getOption(RedisShard::OPT_COMPRESSION) !== RedisShard::COMPRESSION_NONE;
    }

    public function withoutSerializationOrCompression(callable $callback): mixed
    {
        $before = [];
        foreach ([RedisShard::OPT_SERIALIZER, RedisShard::OPT_COMPRESSION] as $option) {
            $before[$option] = $this->client->getOption($option);
            $this->client->setOption($option, 0);
        }
        try {
            return $callback();
        } finally {
            array_map($this->client->setOption(...), array_keys($before), $before);
        }
    }
}
