<?php

declare(strict_types=1);

use Support\Certificates;
use Support\Fpm;
use Support\Scratch;
use Support\StandIn;

require __DIR__ . '/../php-tests/support/bootstrap.php';

$requests = (int) ($argv[1] ?? 1_000_000);
$tokenFile = Scratch::directory() . '/token';
$aclFile = Scratch::directory() . '/users.acl';
$tokenCount = 0;
// The servers accept the new token and the one before it. A server that restarts reads them from the ACL file.
$changeToken = function (array $servers) use ($tokenFile, $aclFile, &$tokenCount): void {
    $old = 'token' . $tokenCount;
    $new = 'token' . ++$tokenCount;
    file_put_contents($aclFile, "user default on nopass ~* &* +@all\nuser app on >$old >$new ~* &* +@all\n");
    setPasswords($servers, $old, $new);
    file_put_contents("$tokenFile.new", $new);
    rename("$tokenFile.new", $tokenFile);
};
$changeToken([]);

$certificates = new Certificates();
$serversWithAddresses = array_map(fn (): array => $certificates->server('no', '--aclfile', $aclFile), range(1, 5));
$servers = array_column($serversWithAddresses, 0);
$tlsAddresses = array_column($serversWithAddresses, 1);
$query = "timeout=0.05&read_timeout=0.1&auth[user]=app&auth[file]=$tokenFile&stream[cafile]=$certificates->authority";
$savePath = array_map(fn (string $address): string => "$address?$query", $tlsAddresses);
$fpm = new Fpm(4, [
    'redis_shard.alias.cache' => '"' . implode(',', $tlsAddresses) . '"',
    'redis_shard.alias.cache.tls.cafile' => $certificates->authority,
    'redis_shard.max_connections' => 4, 'redis_shard.shared_connections' => 2,
    'redis_shard.cache_size' => '4M', 'redis_shard.cache_prefixes' => '"a,hot"',
    'session.save_handler' => 'redis_shard', 'session.save_path' => '"' . implode(',', $savePath) . '"',
    'session.use_cookies' => 0, 'session.gc_maxlifetime' => 5, 'redis_shard.session.lock_wait' => 1,
], StandIn::environment());
// A restart empties a server, so a missing key is no wrong reply. Another request's value is, and so is an old one.
$page = $fpm->page('
    $id = $_SERVER["QUERY_STRING"];
    $secured = ["auth" => ["app", ["file" => $tokenFile]], "tls" => ["cafile" => $authority]];
    $redis = new RedisShard($tlsAddresses, ["read_timeout" => 0.1, "connect_timeout" => 0.05] + $secured);
    $check = function (array $got, array $wanted): void {
        if (array_filter($got) !== array_intersect_key($wanted, array_filter($got))) {
            exit("wrong reply");
        }
    };
    try {
        $redis->pipeline()->setex("a$id", 5, "A$id")->setex("b$id", 5, "B$id")->exec();
        $check([$redis->get("a$id"), ...$redis->mget(["b$id", "a$id"])], ["A$id", "B$id", "A$id"]);
        $check([$redis->incr("n$id"), $redis->del("n$id")], [1, 1]);
        $hot = "hot" . $id % 50;
        $check([$redis->get($hot) ?: !$redis->set($hot, $hot)], [$hot]);
        if ($id % 10 === 0) {
            $redis->watch("a$id");
            $check($redis->multi()->get("a$id")->exec() ?: [], ["A$id"]);
            $redis->rename("a$id", "c$id");
            $check([$redis->get("c$id"), $redis->get("a$id"), $redis->expire("c$id", 5)], ["A$id", false, true]);
            $locks = new RedLock($tlsAddresses, 0, 1, ["timeout" => 0.05] + $secured);
            $lock = $locks->lock("lock$id", 1000);
            if ($lock) {
                $locks->unlock($lock);
            }
        } elseif ($id % 10 === 1) {
            $one = new Redis();
            $one->pconnect("127.0.0.1", (int) substr($list[$id % 3], 10), 0.05, null, 0, 0.1);
            $one->select(1 + $id % 7);
            $check([$one->setex("a", 5, $one->getDbNum()), (int) $one->get("a")], [true, 1 + $id % 7]);
            $array = new RedisArray($list, ["connect_timeout" => 0.05, "read_timeout" => 0.1]);
            $check([$array->setex("array$id", 5, $id), ...$array->mget(["array$id"])], [true, $id]);
        } elseif ($id % 10 === 2) {
            $visitor = "visitor" . $id % 1000;
            session_id($visitor);
            if (!@session_start()) {
                exit("no session");
            }
            $check([$_SESSION["owner"] ?? false], [$visitor]);
            $_SESSION = ["owner" => $visitor, "last" => $id];
            @session_write_close();
        } elseif ($id % 10 === 3 || $id % 10 === 4) {
            $alias = new Redis();
            $alias->pconnect("cache", 6379, 0.05, null, 0, 0.1);
            $alias->auth(["app", file_get_contents($tokenFile)]);
            $alias->select(8);
            $check($alias->pipeline()->setex("a$id", 5, "C$id")->setex("b$id", 5, "D$id")->exec(), [true, true]);
            $check([...$alias->mget(["b$id", "a$id"]), $alias->get("a$id")], ["D$id", "C$id", "C$id"]);
            $check([$alias->setex("a$id", 5, "E$id"), $alias->get("a$id")], [true, "E$id"]);
        }
        echo "served";
    } catch (RedisShard\Exception | RedisException $error) {
        echo str_contains($error->getMessage(), "WRONGPASS") ? "refused login" : $error::class;
    }
', ['list' => addresses($servers), 'authority' => $certificates->authority] + compact('tlsAddresses', 'tokenFile'));
$usage = static function () use ($fpm): array {
    $memory = fn (int $pid): int => (int) (explode('RssAnon:', file_get_contents("/proc/$pid/status"))[1] ?? 0);
    $descriptors = fn (int $pid): int => count(scandir("/proc/$pid/fd")) - 2;
    return [max(array_map($memory, $fpm->workers())), max(array_map($descriptors, $fpm->workers()))];
};

mt_srand(1);
$outcomes = [];
$samples = [];
$mend = null;
$mendAt = 0.0;
$faults = 0;
$killed = [];
$seen = $fpm->workers();
// It is never killed, so that a leak has time to show.
$survivor = $seen[0];
foreach ($fpm->getMany($page, $requests, 4) as $number => $outcome) {
    $outcomes[$outcome] = ($outcomes[$outcome] ?? 0) + 1;
    if ($mend && microtime(true) > $mendAt) {
        $mend();
        $mend = null;
    } elseif (!$mend && $number % 2000 === 1000) {
        $victim = $servers[mt_rand(0, 4)];
        [$break, $mend] = ++$faults % 2 ? [$victim->stop(...), $victim->start(...)] : [
            $victim->freeze(...), $victim->thaw(...),
        ];
        $break();
        $mendAt = microtime(true) + 0.3;
    } elseif (!$mend && $number % 500 === 250) {
        $changeToken($servers);
    }
    if (($number + 1) % max(1, intdiv($requests, 10)) === 0) {
        $sample = $usage();
        $samples[] = $sample;
        vprintf("%7d requests: at most %d kB and %d descriptors a worker\n", [$number + 1, ...$sample]);
    } elseif ($number % 1900 === 950) {
        $workers = array_diff($fpm->workers(), [$survivor]);
        $seen = array_unique([...$seen, ...$workers]);
        $worker = $workers[array_rand($workers)];
        $killed[] = $worker;
        $fpm->killUnderLoad($worker);
    }
}
$hits = (int) $fpm->get($fpm->page('echo RedisShard::stats()["cache"]["hits"];'));
printf("%d server faults, %d workers killed, %d tokens, %d cache hits\n", $faults, count($killed), $tokenCount, $hits);
echo urldecode(http_build_query($outcomes, '', ', ')), "\n";

$failures = 'RedisShard.(Connection|OutcomeUnknown|PoolExhausted|)Exception|RedisException|no session';
same([], preg_grep("/^(served|$failures|the worker gave no response)$/", array_keys($outcomes), PREG_GREP_INVERT));
same([], array_diff($seen, $killed, $fpm->workers()), 'workers that died by themselves:');
between(0, count($killed), $outcomes['the worker gave no response'] ?? 0, 'requests with no response:');
between(0, $samples[0][0] + 1024, end($samples)[0], 'memory in kB:');
// A worker may come to hold all 20 tracking connections, with two descriptors each.
between(0, $samples[0][1] + 45, max(array_column($samples, 1)), 'descriptors:');
between($requests / 2, $requests, $outcomes['served'], 'requests served:');
between($requests / 4, INF, $hits, 'cache hits:');
echo "passed\n";
