<?php

declare(strict_types=1);

// The examples' servers: the command's arguments, or REDIS_SHARDS with commas between the addresses.
return array_slice($_SERVER['argv'] ?? [], 1) ?: explode(',', getenv('REDIS_SHARDS') ?: '127.0.0.1:6379');
