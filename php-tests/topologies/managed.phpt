--TEST--
The manual's configurations work on imitations of the managed services
--FILE--
<?php

use Support\Certificates;
use Support\Cluster;
use Support\Manual;
use Support\Process;
use Support\Scratch;
use Support\Server;

require __DIR__ . '/../support/bootstrap.php';

const REFUSED_BY_ALL = ['acl', 'config', 'debug', 'migrate', 'monitor', 'replicaof', 'save', 'bgsave', 'shutdown'];

// Uses each feature once, changes the token, and does so again.
const TOUR = <<<'PHP'
    $results = [];
    foreach ([1, 2] as $round) {
        $open();
        $redis->mset(["c:a$tag" => 1, "c:b$tag" => 2]);
        $redis->hSet('c:hash', 'field', 3);
        $redis->rename("c:b$tag", "renamed$tag");
        $queue = $redis->queue("mail$tag");
        $queue->push('job');
        $job = null;
        $queue->work(function (RedisShard\Job $taken) use (&$job) {
            $job = $taken->payload;
        }, ['max_jobs' => 1]);
        visit('id', ['round' => $round]);
        $results[] = [
            $redis->pipeline()->get("c:a$tag")->mget(["renamed$tag", "c:b$tag"])->hGet('c:hash', 'field')->exec(),
            $job,
            visit('id'),
            array_unique(array_column($redis->health(), 'up')),
            $redis->id('order', 1000) > 0,
        ];
        $isHit = function (callable $read): bool {
            $hits = RedisShard::stats()['cache']['hits'];
            return $read() && RedisShard::stats()['cache']['hits'] > $hits;
        };
        foreach ($isCached ? [fn () => $redis->get("c:a$tag"), fn () => $redis->hGetAll('c:hash')] : [] as $read) {
            while (!$isHit($read)) {
                usleep(1000);
            }
        }
        if ($round === 1) {
            touch("$tokenFile.waits");
            fgets(STDIN);
        }
    }
    echo json_encode($results);
    PHP;

/** Lets the user log in with this token alone, and run all but the refused commands. */
function grant(array $servers, string $user, string $token, array $refused): void
{
    foreach ($servers as $server) {
        // The test's own connection is `default` too, so it changes to another user.
        $server->call('ACL', 'SETUSER', 'test', 'on', 'nopass', '~*', '&*', '+@all');
        $server->call('AUTH', 'test', 'any');
        $server->call('ACL', 'SETUSER', 'default', 'off');
        same('OK', $server->call('ACL', 'SETUSER', $user, 'on', '~*', '&*', '+@all', 'resetpass', ">$token"));
        foreach ([...REFUSED_BY_ALL, ...$refused] as $command) {
            // An older server does not know all the commands.
            $server->call('ACL', 'SETUSER', $user, "-$command");
        }
    }
}

/** One node that has every slot, as a serverless service shows itself. */
function serverless(Certificates $certificates): Server
{
    [$server] = $certificates->server('no', '--cluster-enabled', 'yes', '--tls-cluster', 'yes');
    $server->call('CLUSTER', 'ADDSLOTS', ...range(0, 16383));
    $server->call('CONFIG', 'SET', 'cluster-announce-ip', '127.0.0.1');
    until('it is up', fn () => str_contains($server->call('CLUSTER', 'INFO'), 'cluster_state:ok'));
    return $server;
}

/**
 * Runs the tour with the page's example that has the first of `$hosts`. Each of them is replaced by one of the servers.
 * `$tag` is added to the names of keys. Gives the lines of the log.
 */
function tour(array $hosts, array $servers, string $user, array $refused, string $tag = ''): array
{
    global $certificates;
    $isCached = !in_array('client', $refused, true);
    $tokenFile = tempnam(Scratch::directory(), 'token');
    $log = "$tokenFile.log";
    touch($log);
    $addresses = array_map(fn (Server $server) => "127.0.0.1:{$server->tlsPort()}", $servers);
    $hasHost = fn (string $code) => str_contains($code, $hosts[0]);
    $examples = array_filter(Manual::blocks('docs/managed.md', 'php', []), $hasHost);
    $example = strtr(current($examples), array_combine($hosts, array_slice($addresses, 0, count($hosts))) + [
        '/run/redis/token' => $tokenFile,
        '/etc/ssl/redis-ca.pem' => $certificates->authority,
    ]);
    $isCluster = str_contains($example, '::cluster');
    $path = $isCluster ? "seed[]=$addresses[0]&stream[verify_peer]=1&" : "tls://$addresses[0]?";
    $code = sessionCode("{$path}auth[user]=$user&auth[file]=$tokenFile")
        . "\$open = function () use (&\$redis) { $example };" . TOUR;

    grant($servers, $user, 'first', $refused);
    file_put_contents($tokenFile, "first\n");
    $script = Process::php($code, compact('tokenFile', 'isCached', 'tag'), [
        'openssl.cafile' => $certificates->authority,
        'error_log' => $log,
        // The first connection loads the system's certificates, which is slow on a busy machine.
        'redis_shard.connect_timeout' => 20,
        'redis_shard.read_timeout' => 40,
        'redis_shard.shared_connections' => 2,
        'redis_shard.cache_size' => '4M',
        'redis_shard.cache_prefixes' => 'c:',
    ]);
    until('the first round has ended', fn () => file_exists("$tokenFile.waits") || !$script->isRunning());
    grant($servers, $user, 'second', $refused);
    file_put_contents($tokenFile, "second\n");
    $script->write("\n");
    $expected = fn (int $round) => [['1', ['2', false], '3'], 'job', ['round' => $round], [true], true];
    same(json_encode([$expected(1), $expected(2)]), $script->finish());
    return file($log, FILE_IGNORE_NEW_LINES);
}

$certificates = new Certificates();

scenarios([
    'ElastiCache with a reader endpoint' => function () use ($certificates) {
        // The reader endpoint leads to the primary, as it does while a cache has no replica.
        [$primary] = $certificates->server();
        $hosts = ['master.shop.cache.amazonaws.com:6379', 'replica.shop.cache.amazonaws.com:6379'];
        same([], tour($hosts, [$primary, $primary], 'app', []));
    },
    'serverless ElastiCache' => function () use ($certificates) {
        $refused = ['client', 'keys', 'wait', 'object', 'memory', 'psubscribe', 'function', 'fcall', 'role', 'info'];
        $log = tour(['shop.serverless.cache.amazonaws.com:6379'], [serverless($certificates)], 'app', $refused);
        same(1, count($log), shown($log));
        contains('are not cached: it refused CLIENT TRACKING', $log[0]);
    },
    "Azure's OSS policy, and Memorystore" => function () use ($certificates) {
        $cluster = new Cluster(false, '--tls-cluster', 'yes', ...$certificates->arguments());
        same([], tour(['shop.westeurope.redis.azure.net:10000'], $cluster->primaries, 'OBJECT-ID', ['wait']));
        array_map(fn (Server $server) => $server->call('FLUSHALL'), $cluster->primaries);
        same([], tour(['10.128.0.2:6379'], $cluster->primaries, 'default', ['command', 'object']));
    },
    "Azure's Enterprise policy" => function () use ($certificates) {
        $hosts = ['shop.northeurope.redis.azure.net:10000'];
        same([], tour($hosts, [serverless($certificates)], 'OBJECT-ID', ['cluster'], '{tag}'));
    },
    'a plain address of a service with slots says what to set' => function () use ($certificates) {
        $server = serverless($certificates);
        $redis = new RedisShard([$server->address], ['errors' => 'throw']);
        throws(RedisShard\ServerException::class, 'RedisShard::cluster()', fn () => $redis->mget(['a', 'b']));
        $redis = new RedisShard(["$server->address:1"]);
        throws(RedisShard\ConnectionException::class, 'cannot select db 1', fn () => $redis->get('a'));
        $cluster = new Cluster(false);
        $redis = new RedisShard([$cluster->primaries[0]->address]);
        throws(RedisShard\ServerException::class, 'RedisShard::cluster()', fn () => $redis->get('a'));
    },
]);
?>
--EXPECT--
passed
