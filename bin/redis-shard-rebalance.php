#!/usr/bin/env php
<?php

declare(strict_types=1);

$redisShardWords = ['rebalance', ...array_slice($argv, 1)];
$redisShardProgramName = 'redis-shard-rebalance';
require __DIR__ . '/../cli/main.php';
