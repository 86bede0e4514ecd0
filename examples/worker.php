<?php

declare(strict_types=1);

use RedisShard\Job;

$redis = new RedisShard(require __DIR__ . '/shards.php', ['prefix' => 'redis_shard_example:']);
$queue = $redis->queue('mail', ['visibility_timeout' => 60, 'max_attempts' => 5, 'backoff' => 0.2]);

// In a real site other programs push, and max_jobs is in the thousands.
$queue->push('welcome');
$queue->push('invoice');

if (extension_loaded('pcntl')) {
    pcntl_async_signals(true);
    pcntl_signal(SIGTERM, fn (): mixed => $queue->stop());
}

$send = function (Job $job): void {
    if ($job->payload === 'invoice' && $job->attempts === 1) {
        throw new RuntimeException('the mail server is busy');
    }
    echo "Sent $job->payload on attempt $job->attempts\n";
};
$handled = $queue->work($send, [
    'max_jobs' => 3,
    'max_seconds' => 3600,
    'on_error' => fn (Throwable $error): int => printf("Will retry: %s\n", $error->getMessage()),
]);
printf("Handled %d deliveries; left: %s\n", $handled, json_encode($queue->stats()));
