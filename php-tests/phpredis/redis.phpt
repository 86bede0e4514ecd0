--TEST--
Redis does what phpredis's does
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';
needs('redis');
?>
--FILE--
<?php

use Support\Certificates;
use Support\Process;
use Support\Scratch;
use Support\Server;
use Support\StandIn;

require __DIR__ . '/../support/bootstrap.php';

function connected(int $port): Redis
{
    $redis = new Redis();
    $redis->connect('127.0.0.1', $port, read_timeout: 2);
    return $redis;
}

StandIn::compare(function () {
    $tls = new Certificates();
    $tlsPort = Scratch::port();
    $open = new Server([
        '--tls-port', $tlsPort, '--tls-cert-file', $tls->certificate, '--tls-key-file', $tls->key,
        '--tls-auth-clients', 'no',
    ]);
    $locked = new Server(['--requirepass', 'secret', '--user', 'ann', 'on', '>hers', '~ann*', '+@all']);
    $more = ['locked' => $locked->port, 'closed' => Scratch::port(), 'path' => $open->socketPath];
    return [[$open, $locked], [$open->port, $more + ['tls' => $tlsPort, 'authority' => $tls->authority]]];
}, [
    'every command, direct, in a transaction and in a pipeline' => function ($see, $port) {
        $inspector = new RedisShard(["127.0.0.1:$port"], ['errors' => 'silent']);
        $redis = connected($port);
        StandIn::seeExamples($see, $redis, $inspector, fn ($example) => method_exists('Redis', $example->method));
    },
    'connecting' => function ($see, $port, $more) {
        $state = fn (Redis $redis) => array_map(fn ($name) => $redis->$name(), [
            'isConnected', 'getHost', 'getPort', 'getTimeout', 'getReadTimeout', 'getDBNum', 'getPersistentID',
            'getAuth',
        ]);
        $ways = [
            ['127.0.0.1', $port], [
                'tcp://127.0.0.1', $port, 1.5, 'id', 0, 2.5,
            ], ['localhost', "$port"], [$more['path']],
            ["unix://$more[path]"], ['127.0.0.1', $more['closed']],
            ['127.0.0.1', $more['locked'], 0, null, 0, 0, ['auth' => ['ann', 'hers']]],
            ['tls://localhost', $more['tls'], 0, null, 0, 0, ['stream' => ['cafile' => $more['authority']]]],
            ['tls://127.0.0.1', $more['tls'], 0, null, 0, 0, ['stream' => ['verify_peer' => false]]],
        ];
        foreach (['connect', 'pconnect'] as $method) {
            foreach ($ways as $arguments) {
                $redis = new Redis();
                $see(fn () => $redis->$method(...$arguments), "$method $arguments[0]");
                $see(fn () => $redis->ping());
                $see(fn () => $state($redis));
                $see(fn () => [$redis->close(), $redis->isConnected()]);
                $see(fn () => [$redis->echo('again'), $redis->isConnected()]);
            }
        }
        $see(fn () => (new Redis())->connect('127.0.0.1', $port, 0, null, -1));
        $see(fn () => (new Redis(['host' => '127.0.0.1', 'port' => $port, 'unknown' => 1]))->ping());
        $see(fn () => (new Redis(['port' => $more['locked'], 'auth' => 'secret']))->ping());
        $see(fn () => (new Redis(['port' => $more['closed']]))->ping());
        $see(fn () => new Redis(['port' => 'x']));
        $see(fn () => serialize(connected($port)));
    },
    'logins and dbs' => function ($see, $port, $more) {
        $redis = connected($more['locked']);
        $see(fn () => $redis->get('key'));
        $logins = ['wrong', 'secret', ['secret'], ['ann', 'wrong'], ['user' => 'ann', 'pass' => 'hers'], [], null];
        foreach ($logins as $login) {
            $redis = connected($more['locked']);
            $see(fn () => $redis->auth($login), json_encode($login));
            $see(fn () => $redis->acl('whoami'));
        }
        $see(fn () => connected($port)->auth('unneeded'));
        $see(fn () => $redis->connect('127.0.0.1', $more['locked'], context: ['auth' => 'wrong']));
        $redis = connected($port);
        foreach ([3, 99, -1, 0] as $db) {
            $see(fn () => [$redis->select($db), $redis->incr('count'), $redis->getDBNum(), $redis->getLastError()]);
        }
        $see(fn () => $redis->multi()->select(3)->get('count')->exec());
        $see(fn () => $redis->pipeline()->get('count')->select(0)->get('count')->exec());
        $see(fn () => [$redis->get('count'), $redis->select(3), $redis->close(), $redis->get('count')]);
    },
    'transactions' => function ($see, $port) {
        $redis = connected($port);
        $other = connected($port);
        $see(fn () => [
            $redis->watch('a'), $other->set('a', 1), $redis->multi()->set('a', 2)->exec(), $redis->get('a'),
        ]);
        $see(fn () => [$redis->watch(['a']), $redis->unwatch(), $other->del('a'), $redis->multi()->incr('a')->exec()]);
        $see(fn () => [
            $redis->multi()->set('a', 5)->getMode(), $redis->discard(), $redis->getMode(), $redis->get('a'),
        ]);
        $see(fn () => $redis->pipeline()->get('a')->multi()->incr('a')->lPop('a')->exec()->get('a')->exec());
        $see(fn () => [$redis->exec(), $redis->discard(), $redis->multi()->exec(), $redis->pipeline()->exec()]);
        $see(fn () => $redis->multi(9));
        $see(fn () => [$redis->multi()->set('a', 'b', 0), $redis->get('a')->exec()]);
    },
    'options' => function ($see, $port) {
        $redis = connected($port);
        // Reading RedisCluster's option 5 crashes phpredis.
        foreach (array_diff(range(0, 16), [5]) as $option) {
            $see(fn () => $redis->getOption($option), "option $option");
            foreach ([1, '2', 0] as $value) {
                $see(fn () => [$redis->setOption($option, $value), $redis->getOption($option)], "$option to $value");
            }
        }
        $redis = connected($port);
        $redis->setOption(Redis::OPT_PREFIX, 'p:');
        foreach (range(0, 4) as $serializer) {
            $redis->setOption(Redis::OPT_SERIALIZER, $serializer);
            foreach ([null, true, 1.5, 'text', [1, 'a' => 2], new stdClass()] as $value) {
                $see(fn () => [$redis->set('v', $value), $redis->get('v'), $redis->rawCommand('GET', 'p:v')]);
                $see(fn () => [$redis->_serialize($value), $redis->hSet('h', 'f', $value), $redis->hGetAll('h')]);
            }
        }
        $see(fn () => $redis->keys('v'));
    },
    'what it lets pass, and what it warns of' => function ($see, $port) {
        $redis = connected($port);
        $redis->zAdd('z', 1, 'a', 2, 'b');
        $redis->rPush('l', 1, 2);
        $calls = [
            ['set', 'k', 'v', ['bogus', 'EX' => '10']], ['set', 'k', 'v', 0], ['set', 'k', 'v', 'soon'],
            ['set', 'k', 'v', ['EX' => 1, 'KEEPTTL']], ['get', 5], ['get', []], ['get'], ['get', 'a', 'b'],
            ['mget', []], ['mget', [1.5, null, 'k']], ['mset', []], ['del', []], ['hMget', 'h', []], ['hMset', 'h', []],
            ['zAdd', 'z', 'x', 'a'], ['zAdd', 'z', ['bogus'], 3, 'c'], ['zRange', 'z', 0, -1, ['bogus' => true]],
            ['zRangeByLex', 'z', 'a', 'b'], ['zInterStore', 'o', ['z'], [1, 2]], ['lInsert', 'l', 'under', 1, 2],
            ['lPop', 'l', 0], ['brpoplpush', 'l', 'm', -1], ['blPop', ['l'], '1'], ['expire', 'k', 10, 'bogus'],
            ['object', 'bogus', 'k'], ['config', 'bogus'], ['xGroup', 'create'], ['xInfo', 'stream', null, 'x'],
            ['setBit', 'k', -1, true], ['rawCommand', 'get', []], ['incr', 'z'], ['eval', 'bad'],
            ['sortAscAlpha', 'm'], ['noSuchMethod'], ['rawCommand', 'SELECT', 1],
        ];
        foreach ($calls as $call) {
            $see(fn () => call_user_func_array([$redis, $call[0]], array_slice($call, 1)), json_encode($call));
        }
    },
    'scans' => function ($see, $port) {
        $redis = connected($port);
        $redis->hMset('hash', ['a' => 1, 'b' => 2]);
        $redis->zAdd('zset', 1.5, 'm');
        $scans = [['scan', [], ['h*']], ['hScan', ['hash'], []], ['zScan', ['zset'], []]];
        foreach ($scans as [$method, $key, $pattern]) {
            $cursor = null;
            foreach ([1, 2] as $turn) {
                $see(function () use ($redis, $method, $key, $pattern, &$cursor) {
                    return [$redis->$method(...[...$key, &$cursor, ...$pattern]), $cursor];
                });
            }
        }
    },
    'a subscription, and waits that run out' => function ($see, $port) {
        $publisher = Process::php('
            $redis = new Redis();
            $redis->connect("127.0.0.1", $port);
            while ($redis->publish("news", "first") === 0) {
                usleep(1000);
            }
        ', ['port' => $port]);
        $redis = connected($port);
        $heard = [];
        $see(function () use ($redis, &$heard) {
            return [$redis->subscribe(['news'], function ($redis, ...$message) use (&$heard) {
                $heard = [$message, $redis->unsubscribe(['news'])];
            }), $heard, $redis->ping()];
        });
        $publisher->finish();
        $redis->setOption(Redis::OPT_READ_TIMEOUT, 0.2);
        $see(fn () => $redis->subscribe(['silent'], fn () => null));
    },
    'a subclass' => function ($see, $port) {
        $redis = new class () extends Redis {
            public array $log = [];

            public function __construct()
            {
            }

            public function get(string $key): mixed
            {
                $value = parent::get($key);
                $this->log[] = $value;
                return $value;
            }
        };
        $see(fn () => [$redis->connect('127.0.0.1', $port), $redis->set('a', 1), $redis->get('a'), $redis->log]);
        $see(fn () => [$redis->multi() === $redis, $redis->set(key: 'a', value: 2, options: 10)->exec()]);
    },
]);
?>
--EXPECT--
passed
