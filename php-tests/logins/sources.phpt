--TEST--
A closure or a file gives the password
--FILE--
<?php

use RedisShard\AuthException;
use Support\Cluster;
use Support\Process;
use Support\Scratch;
use Support\Sentinels;
use Support\Server;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

/** Stands for a cloud's token service. */
final class TokenService
{
    public int $calls = 0;

    public function __construct(public mixed $token)
    {
    }

    public function fetch(): mixed
    {
        $this->calls++;
        return $this->token instanceof Throwable ? throw $this->token : $this->token;
    }
}

function fileWith(string $text): string
{
    $file = tempnam(Scratch::directory(), 'token');
    file_put_contents($file, $text);
    return $file;
}

$servers = servers(2, '--requirepass', 'secret');
[$server] = $servers;
$client = fn (mixed $password, array $options = []) => new RedisShard(
    addresses($servers),
    $options + ['auth' => ['app', $password]]
);
$revokeAllBut = function (string $password) use ($servers): void {
    setPasswords($servers, $password);
    array_map(fn (Server $server) => $server->call('CLIENT', 'KILL', 'USER', 'app'), $servers);
};

scenarios([
    'a closure is called at the first use, once for all shards' => function () use ($servers, $client) {
        setPasswords($servers, 'first');
        $service = new TokenService('first');
        $redis = $client($service->fetch(...));
        same(0, $service->calls);
        same([true, true], [$redis->ping(), $redis->set('key', 1)]);
        same(1, $service->calls);
    },
    'after auth_refresh the open sockets log in again' => function () use ($servers, $client) {
        setPasswords($servers, 'first', 'second');
        $service = new TokenService('first');
        $redis = $client($service->fetch(...), ['auth_refresh' => 0.05]);
        $redis->ping();
        $pingLater = function () use ($redis): void {
            usleep(60_000);
            $redis->ping();
        };
        same(['connects' => 0, 'auth' => 0], costOf($servers, ['auth'], $pingLater));
        $service->token = 'second';
        same(['connects' => 0, 'auth' => 2], costOf($servers, ['auth'], $pingLater));
        same(3, $service->calls);
    },
    'after a refusal it is called once more, and a write runs once' => function () use ($client, $revokeAllBut) {
        $revokeAllBut('first');
        $service = new TokenService('first');
        $redis = $client($service->fetch(...));
        $keys = [keyOn($redis, 0, 'count'), keyOn($redis, 1, 'count')];
        $redis->ping();
        $revokeAllBut('second');
        $service->token = 'second';
        same([1, 1], $redis->pipeline()->incr($keys[0])->incr($keys[1])->exec());
        same(2, $service->calls);

        $revokeAllBut('third');
        $error = throws(AuthException::class, 'WRONGPASS', fn () => $redis->incr($keys[0]));
        same([3, false], [$service->calls, str_contains("$error", 'second')]);
    },
    'every form of auth' => function () use ($servers, $server) {
        setPasswords($servers, 'token');
        $closure = fn () => 'token';
        $forms = [
            'app' => [
                ['app', $closure], ['user' => 'app', 'pass' => $closure], ['app', ['file' => fileWith('token')]],
                ['app', ['file' => fileWith("token\n")]], ['user' => 'app', 'file' => fileWith("token\r\n")],
            ],
            'default' => [
                fn () => 'secret', [fn () => 'secret'], [null, fn () => 'secret'], ['file' => fileWith('secret')],
            ],
        ];
        foreach ($forms as $user => $auths) {
            foreach ($auths as $auth) {
                same($user, (new RedisShard([$server->address], ['auth' => $auth]))->acl('WHOAMI'));
                same($user, (new RedisShard([['host' => $server->address, 'auth' => $auth]]))->acl('WHOAMI'));
            }
        }
    },
    'a bad source names its cause' => function () use ($servers, $client) {
        $pipe = Scratch::directory() . '/pipe';
        (new Process(['mkfifo', $pipe]))->finish();
        $causes = [
            'gave null, not a string' => fn () => null,
            'gave an empty password' => fn () => '',
            'more than 64 KiB' => ['file' => '/dev/zero'],
            'cannot read the password in /no/such: No such file' => ['file' => '/no/such'],
            'Is a directory' => ['file' => Scratch::directory()],
            "$pipe gave an empty password" => ['file' => $pipe],
        ];
        foreach ($causes as $cause => $source) {
            throws(AuthException::class, $cause, fn () => $client($source, ['on_failure' => 'miss'])->get('key'));
        }
        throws(ValueError::class, 'path of a file', fn () => $client(['file' => '']));
        throws(ValueError::class, 'must be a password', fn () => $client(['path' => '/etc/token']));
        throws(ValueError::class, 'auth_refresh', fn () => $client('token', ['auth_refresh' => 0]));
        throws(ValueError::class, 'prefix', fn () => $client('token', ['prefix' => fn () => 'app:']));
        $migrate = fn () => $client('token')->migrate('127.0.0.1', 1, 'key', 0, 1, false, false, ['file' => $pipe]);
        throws(ValueError::class, 'must be a password', $migrate);

        $code = '(new RedisShard($list, ["auth" => ["file" => $file]]))->ping();';
        $variables = ['list' => addresses($servers), 'file' => '/etc/hostname'];
        $output = Process::php($code, $variables, ['open_basedir' => Scratch::directory()])->finish(255);
        contains('outside open_basedir', $output);
    },
    'an exception reaches the caller at the first use' => function () use ($servers, $client) {
        setPasswords($servers, 'token');
        $service = new TokenService(new DomainException('no credentials'));
        $redis = $client($service->fetch(...));
        throws(DomainException::class, 'no credentials', fn () => $redis->ping());
        $lock = new RedLock(addresses($servers), options: ['auth' => ['app', $service->fetch(...)]]);
        throws(DomainException::class, 'no credentials', fn () => $lock->lock('resource', 1000));
        $service->token = 'token';
        same(true, $redis->ping());
    },
    'a later failure keeps the last password, with a warning' => function () use ($servers, $server) {
        setPasswords($servers, 'token');
        $log = loggedBy('
            $closure = function () {
                static $calls = 0;
                return $calls++ ? throw new DomainException("it quotes a secret") : "token";
            };
            foreach ([$closure, ["file" => $file]] as $source) {
                $redis = new RedisShard([$address], ["auth" => ["app", $source], "auth_refresh" => $seconds]);
                $redis->ping();
                if (is_array($source)) {
                    unlink($file);
                }
                usleep((int) ($seconds * 1e6));
                $redis->ping();
            }
        ', ['address' => $server->address, 'file' => fileWith('token'), 'seconds' => 0.5 * slowdown()]);
        same(2, count($log));
        contains('the last password stays in use: the closure of auth threw DomainException', $log[0]);
        contains('the last password stays in use: cannot read the password', $log[1]);
        same(false, str_contains($log[0], 'secret'));
    },
    'a closure may use another client and suspend a Fiber, but not use its own' => function () use ($servers, $client) {
        setPasswords($servers, 'token');
        $client('token')->set('stored token', 'token');
        same(true, $client(fn () => $client(fn () => 'token')->get('stored token'))->ping());

        $redis = $client(fn () => Fiber::suspend());
        $fiber = new Fiber(fn () => $redis->blPop('empty', 0.01));
        $fiber->start();
        throws(RedisShard\Exception::class, 'while its closure of auth runs', fn () => $redis->get('key'));
        $fiber->resume('token');
        same([], $fiber->getReturn());

        $redis = $client(function () use (&$node) {
            return $node->get('key');
        });
        $node = $redis->redis('key');
        throws(RedisShard\Exception::class, 'while its closure of auth runs', fn () => $redis->ping());
    },
    'exit and a fatal error in a closure end the script' => function () use ($server) {
        $endings = ['exit("ended")' => 'ended', 'str_repeat("x", 1 << 40)' => 'Allowed memory size'];
        foreach ($endings as $ending => $output) {
            $code = '(new RedisShard([$address], ["auth" => fn () => ' . $ending . ']))->blPop("key", 1); echo "on";';
            $process = Process::php($code, ['address' => $server->address], ['memory_limit' => '64M']);
            contains($output, $process->finish($output === 'ended' ? 0 : 255));
        }
    },
    'exit in a later refresh sends no command' => function () use ($server) {
        $code = '
            $calls = 0;
            $closure = function () use (&$calls) {
                return $calls++ ? exit("ended") : "secret";
            };
            $redis = new RedisShard([$address], ["auth" => $closure, "auth_refresh" => 0.01]);
            $redis->ping();
            usleep(20_000);
            $redis->incr("after exit");
        ';
        same('ended', Process::php($code, ['address' => $server->address])->finish());
        same(null, $server->call('GET', 'after exit'));
    },
    "a slow closure takes none of a Cluster call's time" => function () {
        $cluster = new Cluster(false);
        setPasswords($cluster->primaries, 'token');
        $slow = function (): string {
            usleep((int) (1_200_000 * slowdown()));
            return 'token';
        };
        $options = ['auth' => ['app', $slow], 'read_timeout' => slowdown()];
        same(true, RedisShard::cluster(addresses($cluster->primaries), $options)->set('key', 1));
    },
    'a failover is seen after the password of the Sentinels has changed' => function () {
        $group = new Sentinels(1);
        [$sentinel] = $group->sentinels;
        setPasswords($sentinel, 'first');
        $service = new TokenService('first');
        $shard = $group->address + ['sentinel_auth' => ['app', $service->fetch(...)]];
        $port = fn () => (new RedisShard([$shard], ['persistent' => true]))->config('GET', 'port')['port'];
        until('a thread polls', fn () => $port() && str_contains($sentinel->call('CLIENT', 'LIST'), 'user=app'));
        setPasswords($sentinel, 'second');
        $service->token = 'second';
        $sentinel->call('CLIENT', 'KILL', 'USER', 'app');
        $group->startFailover();
        until('calls reach the new primary', fn () => $port() === (string) $group->replica->port);
        // The old primary has closed no connection yet, so only the Sentinels can have told.
        same('master', $group->primary->info('role'));
    },
    'no background thread reads a file outside open_basedir' => function () {
        $group = new Sentinels(1);
        [$sentinel] = $group->sentinels;
        setPasswords($sentinel, 'outside');
        $code = '
            $open = fn ($password) => new RedisShard([$shard + ["sentinel_auth" => ["app", $password]]]);
            $first = $open("outside");
            $first->ping();
            echo "connected";
            fgets(STDIN);
            ini_set("open_basedir", "/nowhere");
            unset($first);
            for ($count = 0; $count < 10; $count++) {
                usleep(50_000);
                $open(["file" => $file])->ping();
            }
        ';
        $variables = ['shard' => $group->address, 'file' => fileWith('outside')];
        $script = Process::php($code, $variables, ['redis_shard.persistent' => 1]);
        $script->awaitOutput('connected');
        $connections = $sentinel->info('total_connections_received');
        $script->write("\n");
        $script->finish();
        same($connections, $sentinel->info('total_connections_received'));
    },
    'the closure lives as long as its objects, and shows in no dump' => function () use ($servers, $client) {
        setPasswords($servers, 'hunter2');
        $service = new TokenService('hunter2');
        $weak = WeakReference::create($service);
        $redis = $client($service->fetch(...));
        $service->calls = 0;
        ob_start();
        var_dump($redis, (array) $redis);
        same(false, str_contains(ob_get_clean(), 'hunter2'));
        $queue = $redis->queue('jobs');
        unset($redis, $service);
        same(true, (bool) $queue->push('job'));
        unset($queue);
        same(null, $weak->get());

        $owner = new stdClass();
        $owner->redis = $client(fn () => $owner->token);
        $weak = WeakReference::create($owner);
        unset($owner);
        gc_collect_cycles();
        same(null, $weak->get());
    },
    'locks, Clusters and reinit() take closures' => function () use ($servers, $server, $revokeAllBut) {
        $revokeAllBut('first');
        $service = new TokenService('first');
        $auth = ['app', $service->fetch(...)];
        $locks = new RedLock(addresses($servers), options: ['auth' => $auth, 'timeout' => 20]);
        $lock = $locks->lock('resource', 60_000);
        $revokeAllBut('second');
        $service->token = 'second';
        same(true, $locks->unlock($lock));

        $redis = new RedisShard([$server->address], ['auth' => fn () => 'secret']);
        $redis->reinit([['host' => $server->address, 'auth' => $auth]]);
        same('app', $redis->acl('WHOAMI'));
        $redis->reinit([$server->address]);
        same('default', $redis->acl('WHOAMI'));

        $cluster = new Cluster(false);
        setPasswords($cluster->primaries, 'second');
        same(true, RedisShard::cluster(addresses($cluster->primaries), ['auth' => $auth])->set('key', 1));
    },
    'a waiting worker logs in again, and survives a revoked token' => function () use ($server, $revokeAllBut) {
        $revokeAllBut('first');
        $file = fileWith('first');
        $worker = Process::php('
            $auth = ["app", fn () => file_get_contents($file)];
            $redis = new RedisShard([$address], ["auth" => $auth, "auth_refresh" => 0.1, "heartbeat" => 0.2]);
            $redis->queue("tokens")->work(fn ($job) => print $job->payload, ["max_jobs" => 2]);
        ', ['address' => $server->address, 'file' => $file]);
        $queue = (new RedisShard([$server->address], ['auth' => 'secret']))->queue('tokens');
        $queue->push('one');
        $worker->awaitOutput('one');

        $cost = costOf($server, ['auth'], function () use ($server, $file) {
            setPasswords($server, 'first', 'second');
            rename(fileWith('second'), $file);
            until('it logs in again', fn () => isset($server->commandCounts()['auth']));
        });
        same(['connects' => 0, 'auth' => 1], $cost);
        rename(fileWith('third'), $file);
        $revokeAllBut('third');
        $queue->push('two');
        contains('two', $worker->finish());
    },
    'a save path takes a file' => function () use ($servers, $server) {
        setPasswords($servers, 'token');
        $path = "\"tcp://$server->address?auth[user]=app&auth[file]=" . fileWith("token\n") . '"';
        $code = '
            session_id("abc");
            session_start(["use_cookies" => 0]);
            echo $_SESSION["visits"] = ($_SESSION["visits"] ?? 0) + 1;
        ';
        $settings = ['session.save_path' => $path, 'session.save_handler' => 'redis_shard'];
        same('1', Process::php($code, [], $settings)->finish());
        $standIn = [PHP_BINARY, "-dsession.save_path=$path", '-dsession.save_handler=redis', '-r', $code];
        same('2', (new Process($standIn, StandIn::environment()))->finish());
    },
]);
?>
--EXPECT--
passed
