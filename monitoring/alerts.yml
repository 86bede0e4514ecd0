# Prometheus alert rules for the metrics of redis_shard. An instance is one php-fpm master.
groups:
  - name: redis_shard
    rules:
      - alert: RedisShardBreakerOpen
        # A breaker lapses while no call confirms the failure, so any open moment of the last minute counts.
        expr: max by (job, server) (max_over_time(redis_shard_breaker_open[1m])) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.server }} does not answer, and calls to it are refused."

      - alert: RedisShardErrors
        expr: |
          sum by (job, server) (rate(redis_shard_errors_total[5m]))
            / sum by (job, server) (rate(redis_shard_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "More than 5% of the calls to {{ $labels.server }} fail."

      - alert: RedisShardTimeouts
        expr: sum by (job, server) (rate(redis_shard_timeouts_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.server }} keep timing out. See its SLOWLOG."

      - alert: RedisShardSlow
        expr: |
          histogram_quantile(0.99, sum by (job, server, le) (rate(redis_shard_latency_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "More than 1% of the calls to {{ $labels.server }} take over 100 ms."

      - alert: RedisShardManyConnects
        expr: |
          sum by (job, server) (rate(redis_shard_connects_total[5m])) > 1
            and sum by (job, server) (rate(redis_shard_connects_total[5m]))
              / sum by (job, server) (rate(redis_shard_calls_total[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.server }} often connect. Raise redis_shard.max_idle, or share the sockets."

      - alert: RedisShardWaitsForSockets
        expr: |
          sum by (job, server) (rate(redis_shard_shared_waits_total[5m]))
            / sum by (job, server) (rate(redis_shard_calls_total[5m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.server }} often wait for a socket. Raise redis_shard.shared_connections."

      - alert: RedisShardCacheCoversLittle
        expr: |
          sum by (job) (rate(redis_shard_cache_uncovered_total[15m])) > 10
            and sum by (job) (rate(redis_shard_cache_uncovered_total[15m]))
              > sum by (job) (rate(redis_shard_cache_hits_total[15m]) + rate(redis_shard_cache_misses_total[15m]))
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "No cached prefix covers most reads. Run redis-shard cache."

      - alert: RedisShardCacheMisses
        expr: |
          sum by (job) (rate(redis_shard_cache_misses_total[15m])) > 10
            and sum by (job) (rate(redis_shard_cache_misses_total[15m]))
              > sum by (job) (rate(redis_shard_cache_hits_total[15m]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Most cached reads miss. See PHP's error log, and run redis-shard cache."
