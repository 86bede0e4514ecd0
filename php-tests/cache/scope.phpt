--TEST--
Entries stay with their server, db and login, and the cache stays off where it cannot be right
--INI--
redis_shard.cache_size=4M
error_log=/dev/null
--FILE--
<?php

use Support\Server;
use Support\Twemproxy;

require __DIR__ . '/../support/bootstrap.php';

$logOfReads = fn (string $address, array $options = []) => loggedBy('
    $read = function () use ($address, $options) {
        $redis = new RedisShard([$address], $options + ["cache" => ["prefixes" => ["c:"]]]);
        foreach (range(1, 20) as $number) {
            $redis->set("c:key", $number);
            echo $redis->mget(["c:key"]) == [$number] && $redis->get("c:key") == $number ? "" : "wrong";
        }
    };
    $read();
    $read();
    echo RedisShard::stats()["cache"]["hits"] ?: "";
', compact('address', 'options'), ['redis_shard.cache_size' => '1M']);

scenarios([
    'servers and dbs' => function () {
        [$first, $second] = servers(2);
        $places = ["redis://$first->address/0", "redis://$first->address/1", "redis://$second->address/0"];
        $clients = array_map(fn ($place) => caching([$place]), $places);
        array_map(fn ($redis, $place) => $redis->set('c:key', $place), $clients, $places);
        same($places, fromCache(fn () => array_map(fn ($redis) => $redis->get('c:key'), $clients)));
    },
    'logins' => function () {
        $server = new Server(['--requirepass', 'secret']);
        $server->call('ACL', 'SETUSER', 'ann', 'on', '>hers', '~c:ann:*', '+@all');
        $owner = caching(["redis://:secret@$server->address"]);
        $owner->mset(['c:key' => 'private', 'c:ann:key' => 'hers']);
        same('private', fromCache(fn () => $owner->get('c:key')));
        $nobody = caching([$server->address]);
        $stranger = caching(["redis://:wrong@$server->address"]);
        throws(RedisShard\ServerException::class, 'NOAUTH', fn () => $nobody->get('c:key'));
        throws(RedisShard\AuthException::class, '', fn () => $stranger->get('c:key'));
        $ann = caching(["redis://ann:hers@$server->address"]);
        same('hers', fromCache(fn () => $ann->get('c:ann:key')));
        throws(RedisShard\ServerException::class, 'NOPERM', fn () => $ann->get('c:key'));
    },
    'proxies' => function () use ($logOfReads) {
        $server = new Server();
        $proxy = new Twemproxy($server);
        foreach ([['proxy' => true], []] as $options) {
            $lines = $logOfReads($proxy->address, $options);
            same(1, count($lines));
            contains("reads from $proxy->address are not cached", $lines[0]);
            contains('proxy', $lines[0]);
        }
    },
    'users who may not track, or ask for a time to live' => function () use ($logOfReads) {
        $server = new Server();
        foreach (['-client' => 'CLIENT TRACKING', '-pttl' => 'when they expire'] as $denial => $reason) {
            $server->call('ACL', 'SETUSER', 'ann', 'reset', 'on', '>hers', '~*', '+@all', $denial);
            $lines = $logOfReads("redis://ann:hers@$server->address");
            same(1, count($lines));
            contains($reason, $lines[0]);
            holds(!str_contains($lines[0], 'hers'), 'the password is in the log');
        }
    },
    'a user with no more than it needs' => function () {
        $server = new Server();
        $server->call('ACL', 'SETUSER', 'ann', 'on', '>hers', '~c:*', '+get', '+pttl', '+client|tracking');
        $redis = caching(["redis://ann:hers@$server->address"]);
        fromCache(fn () => $redis->get('c:key'));
        $server->call('SET', 'c:key', 'new');
        same('new', until('the write is seen', fn () => $redis->get('c:key')));
    },
    'a shard that is down leaves the others cached, and its own failure is the usual one' => function () {
        $servers = servers(2);
        $redis = caching(addresses($servers));
        $keys = [keyOn($redis, 0, 'c:'), keyOn($redis, 1, 'c:')];
        $redis->mset(array_fill_keys($keys, 'value'));
        fromCache(fn () => $redis->mget($keys));
        $servers[1]->stop();
        $error = until('it fails', function () use ($redis, $keys) {
            $outcome = outcomeOf(fn () => $redis->mget($keys));
            return is_object($outcome) ? $outcome : null;
        });
        [$kept, $lost] = array_values($error->getResults());
        same(['value', RedisShard\ConnectionException::class], [$kept, $lost::class]);
        same(['value', false], caching(addresses($servers), ['on_failure' => 'miss'])->mget($keys));
        same('value', fromCache(fn () => $redis->get($keys[0])));
    },
    'opening many links leaves the call its time' => function () {
        $servers = servers(8);
        $proxy = new Support\Proxy(...$servers);
        $proxy->set(delay: 0.1);
        $redis = caching($proxy->addresses, ['read_timeout' => 1.5 * slowdown(), 'connect_timeout' => slowdown()]);
        $keys = array_map(fn ($shard) => keyOn($redis, $shard, 'c:'), range(0, 7));
        same(array_fill(0, 8, false), fromCache(fn () => $redis->mget($keys)));
    },
    'a link that is too slow to open does not make its server sick' => function () {
        $server = new Server();
        $proxy = new Support\Proxy($server);
        $proxy->set(at: 1, action: 'hold');
        same(false, caching($proxy->addresses, ['read_timeout' => 4, 'connect_timeout' => 20])->get('c:key'));
        same(true, $proxy->hasTriggered());
    },
    'a stall while there is no link fails no call' => function () {
        $server = new Server();
        $fpm = new Support\Fpm(2, ['redis_shard.cache_size' => '1M', 'redis_shard.cache_prefixes' => 'c:']);
        $call = fn (string $code) => $fpm->page("echo (new RedisShard(['$server->address']))->$code;");
        $server->call('SET', 'c:key', 'value');
        $server->freeze();
        $read = $fpm->send($call('get("c:key")'));
        usleep(1_200_000);
        $write = $fpm->send($call('incr("n")'));
        usleep(300_000);
        $server->thaw();
        same(['value', '1'], [$fpm->receive($read), $fpm->receive($write)]);
    },
    'a link that is being opened takes no place under the cap' => function () {
        $server = new Server();
        $proxy = new Support\Proxy($server);
        $proxy->set(at: 1, action: 'hold');
        ini_set('redis_shard.max_connections', '1');
        same(false, takes(0, 0.2, fn () => caching($proxy->addresses, ['connect_timeout' => 20])->get('c:key')));
        ini_restore('redis_shard.max_connections');
    },
    'one process keeps only so many links' => function () {
        $server = new Server();
        foreach (range(1, 80) as $heartbeat) {
            same(false, caching([$server->address], ['heartbeat' => $heartbeat])->get('c:key'));
        }
        // qemu has a thread of its own.
        between(50, isEmulated() ? 66 : 65, count(glob('/proc/self/task/*')));
    },
    'a frozen server costs a read no more than its time limit' => function () {
        $server = new Server();
        $server->freeze();
        $redis = caching([$server->address], ['read_timeout' => 0.6]);
        takes(0.2, 0.6, fn () => holds(is_object(outcomeOf(fn () => $redis->get('c:key'))), 'it was answered'));
    },
]);
?>
--EXPECT--
passed
