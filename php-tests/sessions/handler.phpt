--TEST--
The save handler keeps PHP's sessions, and says why when it cannot
--FILE--
<?php

use Support\Process;
use Support\Proxy;
use Support\Scratch;
use Support\Server;

require __DIR__ . '/../support/bootstrap.php';

const KEY = 'PHPREDIS_SESSION:';

$server = new Server();
$path = "tcp://$server->address";
$withAndWithoutLocks = fn (callable $scenario) => function () use ($scenario, $server) {
    foreach ([1, 0] as $locking) {
        $server->call('FLUSHALL');
        $scenario(['redis_shard.session.locking' => $locking]);
        same([], $server->call('KEYS', '*_LOCK'));
    }
};

scenarios([
    'write, read and destroy' => $withAndWithoutLocks(function ($settings) use ($server, $path) {
        useSessions($path, $settings + ['session.gc_maxlifetime' => 500]);
        same([[], ['a' => "\0\xff"]], [visit('one', ['a' => "\0\xff"]), visit('one')]);
        same("a|s:2:\"\0\xff\";", $server->call('GET', KEY . 'one'));
        between(450, 500, $server->call('TTL', KEY . 'one'));
        same([true, 0, true, 0], [session_start(), session_gc(), session_destroy(), $server->call('DBSIZE')]);
    }),
    'lazy write, and read_and_close' => $withAndWithoutLocks(function ($settings) use ($server, $path) {
        useSessions($path, $settings);
        visit('one', ['a' => 1]);
        $server->call('EXPIRE', KEY . 'one', 100);
        $server->call('CONFIG', 'RESETSTAT');
        same([true, ['a' => 1]], [session_start(['read_and_close' => true]), $_SESSION]);
        between(1, 100, $server->call('TTL', KEY . 'one'));
        same(['a' => 1], visit('one'));
        between(1400, 1440, $server->call('TTL', KEY . 'one'));
        same(null, $server->commandCounts()['setex'] ?? null);
    }),
    'strict mode' => $withAndWithoutLocks(function ($settings) use ($server, $path) {
        useSessions($path, $settings + ['session.use_strict_mode' => 1]);
        visit('chosen-by-a-stranger', ['a' => 1]);
        $id = session_id();
        same([KEY . $id], $server->call('KEYS', '*'));
        holds($id !== 'chosen-by-a-stranger', 'an unknown id is replaced');
        same([['a' => 1], $id], [visit($id), session_id()]);
    }),
    'a new id' => $withAndWithoutLocks(function ($settings) use ($server, $path) {
        foreach ([[0, false], [0, true], [1, false], [1, true]] as [$isStrict, $deletesOld]) {
            useSessions($path, $settings + ['session.use_strict_mode' => $isStrict]);
            visit('old', ['a' => 1]);
            session_start();
            $old = session_id();
            $_SESSION['b'] = 2;
            same([true, true], [session_regenerate_id($deletesOld), session_write_close()]);
            same(['a' => 1, 'b' => 2], visit(session_id()));
            same([false, $deletesOld ? 0 : 1], [session_id() === $old, $server->call('EXISTS', KEY . $old)]);
            $server->call('FLUSHALL');
        }
    }),
    'session_reset() and session_create_id() keep the lock' => function () use ($server, $path) {
        useSessions($path, ['session.use_strict_mode' => 1]);
        visit('', ['a' => 1]);
        session_start();
        $lock = KEY . session_id() . '_LOCK';
        $token = $server->call('GET', $lock);
        $_SESSION['a'] = 2;
        same([true, ['a' => 1], true], [session_reset(), $_SESSION, is_string(session_create_id())]);
        same([[$lock], $token], [$server->call('KEYS', '*_LOCK'), $server->call('GET', $lock)]);
        same([true, []], [session_abort(), $server->call('KEYS', '*_LOCK')]);
    },
    'a request takes two round trips, also in strict mode' => function () use ($server) {
        $proxy = new Proxy($server);
        foreach ([0, 1] as $isStrict) {
            useSessions("tcp://{$proxy->addresses[0]}?persistent=1", ['session.use_strict_mode' => $isStrict]);
            visit('', ['a' => 1]);
            // A third request would be cut off, and so warn.
            $proxy->set(at: 3, action: 'cut before');
            same('', warningsOf(fn () => same(['a' => 1], visit(session_id(), ['a' => 2]))));
            $proxy->set();
        }
    },
    'compression' => function () use ($server, $path) {
        $large = ['text' => str_repeat('words ', 1000)];
        foreach (['lzf', 'zstd', 'lz4'] as $compression) {
            useSessions($path);
            visit($compression, ['early' => 1]);
            useSessions($path, ['redis_shard.session.compression' => $compression]);
            same([['early' => 1], $large + ['early' => 1]], [visit($compression, $large), visit($compression)]);
            between(10, 300, $server->call('STRLEN', KEY . $compression));
        }
    },
    'a handler that wraps it, and writes twice' => function () use ($server, $path) {
        $code = sessionCode($path) . '
            session_set_save_handler(new class () extends SessionHandler {
                function write($id, $data): bool
                {
                    return parent::write($id, "a|i:0;") && parent::write($id, $data);
                }
            });
            visit("wrapped", ["a" => 1]);
            echo json_encode(visit("wrapped"));
        ';
        same(['{"a":1}', []], [Process::php($code)->finish(), $server->call('KEYS', '*_LOCK')]);
    },
    'another handler, or another path, after a wrapper has thrown' => function () use ($server, $path) {
        $wrapped = '
            session_set_save_handler(new class () extends SessionHandler {
                function read($id): string
                {
                    parent::read($id);
                    throw new Exception();
                }
            });
            try {
                visit("left");
            } catch (Exception) {
            }
        ';
        $own = ['redis_shard', "$path?database=1"];
        $files = ['files', Scratch::directory()];
        foreach ([[$files, $own], [['redis_shard', $path], $own], [$own, $files]] as [$first, $second]) {
            $server->call('FLUSHALL');
            $code = sessionCode($first[1], [], $first[0]) . $wrapped
                . '
                    useSessions($second[1], [], $second[0]);
                    visit("next", ["a" => 1]);
                    echo json_encode(visit("next"));
                ';
            same('{"a":1}', Process::php($code, compact('second'))->finish());
            same([[], $second === $own ? [KEY . 'next'] : []], [
                $server->call('KEYS', '*'), $server->callIn(1, 'KEYS', '*'),
            ]);
        }
    },
    'a session whose lifetime ends during a request is kept' => function () use ($server, $path) {
        useSessions($path);
        visit('brief', ['a' => 1]);
        $server->call('PEXPIRE', KEY . 'brief', 500);
        session_start();
        until('it has expired', fn () => $server->call('EXISTS', KEY . 'brief') === 0);
        same([true, ['a' => 1]], [session_write_close(), visit('brief')]);
        // One that was deleted is not brought back.
        session_start();
        $server->call('DEL', KEY . 'brief');
        session_write_close();
        same(0, $server->call('EXISTS', KEY . 'brief'));
    },
    'the forms of save_path' => function () {
        $server = new Server(['--requirepass', 'p&s w,d', '--user', 'ann', 'on', '>hers', '~*', '+@all']);
        $server->call('ACL', 'SETUSER', 'bob', 'on', '>a=b', '~*', '+@all');
        $address = $server->address;
        $auth = 'auth=p%26s+w%2Cd';
        $paths = [
            "tcp://$address?$auth" => 0, " $address?$auth&database=2\n" => 2, "tcp://$address/3?$auth," => 0,
            "unix://$server->socketPath?$auth&database=1" => 1, "$server->socketPath?$auth" => 0,
            "unix:$server->socketPath?$auth" => 0, "tcp://$address?auth[]=ann&auth[]=hers" => 0,
            "TCP://$address?auth%5Bpass%5D=hers&auth%5Buser%5D=ann" => 0, "redis://ann:hers@$address/4" => 4,
            "redis://bob:a=b@$address" => 0,
            "tcp://$address?$auth&timeout=2.5&read_timeout=-1&persistent=0&persistent_id=x&retry_interval=9" => 0,
        ];
        foreach ($paths as $path => $db) {
            useSessions($path);
            visit('one', ['a' => 1]);
            same(1, $server->callIn($db, 'DEL', KEY . 'one'), $path);
        }
        useSessions("tcp://$address?$auth&prefix=site:");
        same([[], ['site:one']], [visit('one', ['a' => 1]), $server->call('KEYS', '*')]);
    },
    'a bad save_path names its entry and the cause, and no password' => function () use ($path) {
        $causes = [
            '' => 'session.save_path is empty',
            "$path, tcp://host:99999?auth=hunter2" => 'entry 2 ("tcp://host:***"): not a valid URL',
            "$path?auth=hunter2&weight=0" => "entry 1 (\"$path\"): option weight: must be a whole number",
            "$path?databse=2" => 'unknown option "databse"; did you mean database?',
            "$path?auth=a&hunter2" => 'a parameter is unknown', "$path?auth=a,hunter2" => 'entry 2: write it as',
            'http://ann:hunter2@host' => 'the scheme must be', 'auth=hunter2' => 'give one of an address',
            'sentinel[]=host&auth=hunter2' => 'need the name of a service',
            'seed[]=host:1&database=1' => 'only database 0',
            'tcp://host&auth=hunter2?database=1' => 'entry 1 ("tcp://host")', "$path?AUTH=hunter2" => 'is unknown',
            "$path?auth=a,hunter2&://" => 'entry 2: write it as', "$path?auth=a,hunter2&:1" => 'entry 2: write it as',
            'auth=hunter2?&seed[]=host:0' => 'entry 1: seed 0',
            str_repeat('a', 70000) => 'is longer than',
        ];
        foreach ($causes as $bad => $cause) {
            useSessions($bad);
            $warnings = warningsOf(fn () => same(null, visit('one')));
            contains($cause, $warnings);
            holds(!str_contains($warnings, 'hunter2'), $warnings);
        }
    },
    'a shard that is down is named, and never looks like an empty session' => function () {
        $servers = servers(2, '--requirepass', 'hunter2');
        $path = implode(',', array_map(fn ($address) => "tcp://$address?auth=hunter2", addresses($servers)));
        foreach ([0, 1] as $isStrict) {
            useSessions($path);
            // This id is on the first entry.
            visit('aaaa', ['a' => 1]);
            useSessions($path, ['session.use_strict_mode' => $isStrict]);
            $servers[0]->call('SAVE');
            $servers[0]->stop();
            $warnings = warningsOf(fn () => same(null, visit('aaaa')));
            contains($servers[0]->address, $warnings);
            holds(!str_contains($warnings, 'hunter2') && !str_contains($warnings, 'aaaa'), $warnings);
            $servers[0]->start();
            if ($isStrict) {
                session_save_path(session_save_path());
            }
            same(['a' => 1], visit('aaaa'));
        }
    },
    'a frozen server costs one timeout' => function () {
        $server = new Server();
        useSessions('tcp://' . $server->address . '?read_timeout=1&persistent=1');
        visit('one', ['a' => 1]);
        $server->freeze();
        contains('timed out', takes(1, 1.1, fn () => warningsOf(fn () => same(null, visit('one')))));
    },
    'a write that the server refuses is a warning, and unlocks' => function () use ($server, $path) {
        useSessions($path);
        session_id('full');
        session_start();
        $_SESSION['a'] = 1;
        $server->call('CONFIG', 'SET', 'maxmemory', 1);
        $warnings = warningsOf(session_write_close(...));
        contains('Cannot write the session', $warnings);
        contains('OOM', $warnings);
        $server->call('CONFIG', 'SET', 'maxmemory', 0);
        same([], $server->call('KEYS', '*full*'));
    },
    'it has no need of the session extension to load' => function () {
        $imports = (new Process(['nm', '--dynamic', '--undefined-only', loadedLibrary()]))->finish();
        contains('zend_ini_string', $imports);
        same([], preg_grep('/php_session|ps_globals/', explode("\n", $imports)));
    },
    'an error handler may throw, or close the session' => function () use ($server, $path) {
        $server->call('LPUSH', KEY . 'list', 'x');
        useSessions($path);
        set_error_handler(function ($level, $message) {
            session_abort();
            throw new RuntimeException($message);
        });
        throws(RuntimeException::class, 'WRONGTYPE', fn () => visit('list'));
        restore_error_handler();
        same([], visit('other'));
    },
]);
?>
--EXPECT--
passed
