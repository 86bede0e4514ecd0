--TEST--
What cannot be shared still works, and says so
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';

needs('posix');
?>
--FILE--
<?php

use Support\Certificates;
use Support\Process;

require __DIR__ . '/../support/bootstrap.php';

$servers = servers(3);
$list = addresses($servers);
$run = fn (string $code, array $settings = [], array $variables = []) => Process::php(
    'function shared() {
        return json_encode([RedisShard::stats()["shared"]["open"], RedisShard::poolStats()["open"]]);
    }' . $code,
    $variables + ['list' => $list],
    $settings + ['redis_shard.shared_connections' => 4, 'log_errors' => 1, 'error_log' => '/dev/stderr']
)->finish();

scenarios([
    'more servers than lots, and a lot that is used again' => function () use ($run) {
        $settings = ['redis_shard.shared_servers' => 2, 'redis_shard.idle_timeout' => 1];
        $output = $run('
            $redis = new RedisShard($list);
            $redis->ping();
            echo shared();
            unset($redis);
            while (shared() !== "[1,0]") {
                usleep(100_000);
                (new RedisShard([$list[2]]))->ping();
            }
            echo RedisShard::stats()["servers"][$list[2]]["shared"]["open"];
        ', $settings);
        contains('raise redis_shard.shared_servers from 2', $output);
        contains('[2,1]1', $output);
    },
    'a worker that is out of descriptors loses no budget' => function () use ($run) {
        $output = $run('
            $redis = new RedisShard($list);
            $redis->ping();
            $limit = posix_getrlimit()["hard openfiles"];
            posix_setrlimit(POSIX_RLIMIT_NOFILE, 4, $limit);
            try {
                $redis->ping();
            } catch (RedisShard\ConnectionException $error) {
                echo $error->getMessage();
            }
            posix_setrlimit(POSIX_RLIMIT_NOFILE, $limit, $limit);
            echo $redis->ping(), shared();
        ');
        contains(runsOnMusl() ? 'No file descriptors' : 'Too many open files', $output);
        contains('1[3,0]', $output);
    },
    'a pool with a low rlimit_files is served' => function () use ($list) {
        $settings = ['redis_shard.shared_connections' => 2, 'redis_shard.cache_size' => '1M'];
        $fpm = new Support\Fpm(1, $settings, pool: "pm = static\nrlimit_files = 128");
        $code = '(new RedisShard($list))->ping(); echo RedisShard::stats()["shared"]["open"];';
        $request = $fpm->send($fpm->page($code, ['list' => $list]));
        stream_set_timeout($request, 10);
        same('3', $fpm->receive($request));
    },
    'stream_select() works beside many lots, under any limit on open files' => function () use ($list) {
        $code = '(new RedisShard(' . var_export($list, true) . '))->ping();
            $pair = stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0);
            $none = null;
            echo stream_select($none, $pair, $none, 0), " ", RedisShard::stats()["shared"]["open"],
                " ", posix_getrlimit()["soft openfiles"];';
        $settings = ['-dredis_shard.shared_connections=2', '-dredis_shard.shared_servers=512'];
        foreach (['1024:4096' => '', '4096:4096' => '', '1024:1024' => 'room for 120 of the 512'] as $limit => $log) {
            $output = (new Process(['prlimit', "--nofile=$limit", PHP_BINARY, ...$settings, '-r', $code]))->finish();
            contains('2 3 ' . (int) $limit, $output);
            if ($log) {
                contains($log, $output);
            } else {
                same(1, substr_count("$output\n", "\n"));
            }
        }
    },
    'a cap below the number of servers' => function () use ($run) {
        same('1[3,0]', $run('echo (new RedisShard($list))->ping(), shared();', ['redis_shard.max_connections' => 1]));
    },
    'the setting is checked, and read only at start-up' => function () use ($run) {
        $code = '
            $redis = new RedisShard($list);
            $redis->ping();
            echo shared();
        ';
        same('[0,3]', $run($code, ['redis_shard.shared_connections' => 'off']));
        same('[3,0]', $run('ini_set("redis_shard.shared_connections", "0");' . $code));
        $output = $run($code, ['redis_shard.shared_connections' => 257]);
        contains('256', $output);
        contains('[0,3]', $output);
    },
    'a path that leads to another server by now' => function () use ($run, $servers) {
        $code = '
            $link = "$paths[0].link";
            symlink($paths[0], $link);
            $redis = new RedisShard([$link]);
            $redis->watch("key");
            unlink($link);
            symlink($paths[1], $link);
            $redis->unwatch();
            unset($redis);
            echo (new RedisShard([$link]))->config("GET", "port")["port"];
        ';
        same("{$servers[1]->port}", $run($code, [], ['paths' => array_column($servers, 'socketPath')]));
    },
    'TLS stays in the process with shared_tls off' => function () use ($run) {
        $certificates = new Certificates();
        [$server, $address] = $certificates->server();
        $code = '
            $redis = new RedisShard([$address, $list[0]], ["tls" => ["cafile" => $authority]]);
            $redis->ping();
            echo shared();
        ';
        $variables = ['address' => $address, 'authority' => $certificates->authority];
        same('[1,1]', $run($code, ['redis_shard.shared_tls' => 'off'], $variables));
        same('[2,0]', $run($code, [], $variables));
    },
    'a cipher that is not AEAD stays in the process, where it is reused' => function () use ($run) {
        $certificates = new Certificates();
        $cipher = 'ECDHE-ECDSA-AES128-SHA256';
        [$server, $address] = $certificates->server('no', '--tls-protocols', 'TLSv1.2', '--tls-ciphers', $cipher);
        $code = '
            foreach ([1, 2, 3] as $round) {
                (new RedisShard([$address], ["tls" => ["cafile" => $authority], "persistent" => true]))->ping();
            }
            echo shared(), RedisShard::poolStats()["connects"];
        ';
        $output = $run($code, [], ['address' => $address, 'authority' => $certificates->authority]);
        same(1, substr_count($output, "TLS sockets with the cipher $cipher are not shared"));
        contains('[0,1]1', $output);
    },
]);
?>
--EXPECT--
passed
