--TEST--
job_timeout ends a handler whatever it does, and a lost claim is told
--FILE--
<?php

use RedisShard\ClaimLostException;
use RedisShard\Job;
use RedisShard\JobTimeoutException;
use Support\Process;
use Support\Proxy;
use Support\Server;

require __DIR__ . '/../support/bootstrap.php';

$server = new Server();
$redis = new RedisShard([$server->address]);

/** Runs a job that is stuck on its first attempt, and gives what on_error got. */
function survive(callable $stuck): Throwable
{
    $queue = $GLOBALS['redis']->queue('jobs', ['backoff' => 0]);
    $queue->push('job');
    $errors = [];
    $done = false;
    $handled = $queue->work(function (Job $job) use ($stuck, &$done) {
        if ($job->attempts === 1) {
            $stuck();
        } else {
            $done = true;
        }
    }, ['job_timeout' => 0.2 * slowdown(), 'max_jobs' => 2, 'on_error' => function ($error, $job) use (&$errors) {
        $errors[$job->payload . $job->attempts] = $error;
    }]);
    same([2, true, ['job1'], [0, 0, 0, 0]], [$handled, $done, array_keys($errors), array_values($queue->stats())]);
    same(JobTimeoutException::class, $errors['job1']::class);
    return $errors['job1'];
}

function spin(): never
{
    while (true) {
    }
}

function silentPeer(): array
{
    $listener = stream_socket_server('tcp://127.0.0.1:0');
    $client = stream_socket_client('tcp://' . stream_socket_get_name($listener, false));
    stream_set_timeout($client, 600);
    return [$client, $listener];
}

scenarios([
    'a loop, whose place the trace shows' => function () {
        $error = takes(0.2, 0.25, fn () => survive(spin(...)));
        same('spin', $error->getTrace()[0]['function']);
        contains('longer than job_timeout (', $error->getMessage());
    },
    'a sleep, and our own waits' => function () use ($redis) {
        survive(fn () => sleep(600));
        survive(fn () => time_sleep_until(microtime(true) + 0.5 * slowdown()));
        // PHP does not free a value that an interrupt finds between two steps, so this one is dropped first.
        survive(function () use ($redis): void {
            $redis->blPop(['nothing'], 0);
        });
        survive(fn () => $redis->subscribe(['nothing'], 'max'));
        survive(fn () => $redis->queue('other')->reserve(INF));
    },
    'a wait on a socket, and no other socket suffers' => function () {
        if (isEmulated()) {
            throw new Support\Skipped('under qemu, /proc shows the system calls of the host');
        }
        $peers = [silentPeer(), silentPeer(), silentPeer(), silentPeer()];
        [[$idle], [$first], [$second], [$third]] = $peers;
        survive(fn () => fgets($first));
        survive(fn () => @fwrite($second, str_repeat('x', 32 << 20)));
        survive(fn () => @stream_select(...[[$third], null, null, 600]));
        $url = 'http://' . stream_socket_get_name($peers[3][1], false);
        survive(fn () => @file_get_contents($url, context: stream_context_create(['http' => ['timeout' => 600]])));
        $frozen = new Server();
        $frozen->freeze();
        survive(fn () => (new RedisShard([$frozen->address], ['read_timeout' => 600]))->get('key'));
        same([1, false], [fwrite($idle, 'x'), feof($idle)]);
    },
    'a handler that catches it has failed all the same, and one that goes on is unwound' => function () {
        survive(fn () => outcomeOf(spin(...)));
        $steps = [];
        survive(function () use (&$steps) {
            try {
                for (;; $steps[] = 'caught') {
                    try {
                        spin();
                    } catch (Throwable) {
                    }
                }
            } finally {
                $steps[] = 'finally';
            }
        });
        same(['caught', 'finally'], $steps);
        survive(fn () => (new Fiber(spin(...)))->start());
    },
    'jobs that are in time, and the wait between them, are left alone' => function () use ($redis) {
        $queue = $redis->queue('quick');
        array_map($queue->push(...), ['a', 'b', 'c', 'd', 'e'], [0, 0, 0, 0, 3 * slowdown()]);
        $options = ['job_timeout' => slowdown(), 'max_jobs' => 5, 'on_error' => fn ($error) => throw $error];
        $threads = count(glob('/proc/self/task/*'));
        same(5, $queue->work(function () {
            if (time_nanosleep(0, 300_000_000) !== true) {
                throw new Exception();
            }
        }, $options));
        until('its thread has ended', fn () => count(glob('/proc/self/task/*')) === $threads);
        throws(ValueError::class, 'job_timeout', fn () => $queue->work('max', ['job_timeout' => -1]));
    },
    'an exit or a fork in the handler' => function () use ($server) {
        $start = '
            $queue = (new RedisShard([$address]))->queue(uniqid());
            $queue->push("job");
            $options = ["job_timeout" => 0.2, "max_jobs" => 1, "on_error" => fn ($error) => print $error::class];
        ';
        $run = fn ($code) => Process::php($start . $code, ['address' => $server->address])->finish();
        same('bye', $run('
            register_shutdown_function(function () {
                if (time_nanosleep(0, 500_000_000) !== true) {
                    echo "woken";
                }
            });
            $queue->work(fn () => exit("bye"), ["job_timeout" => 0.4] + $options);
        '));
        if (extension_loaded('pcntl')) {
            same('child ' . JobTimeoutException::class, $run('
                pcntl_async_signals(true);
                $queue->work(function () {
                    if (!pcntl_fork()) {
                        exit("child ");
                    }
                    pcntl_wait($status);
                    sleep(600);
                }, ["job_timeout" => 1] + $options);
            '));
        }
    },
    'a handler that nothing can interrupt ends its process' => function () use ($server) {
        $code = '
            $queue = (new RedisShard([$address]))->queue("hash");
            $queue->push("job");
            $queue->work(
                fn () => proc_close(proc_open(["setpriv", "--pdeathsig", "KILL", "sleep", "600"], [], $pipes)),
                ["job_timeout" => 0.1]
            );
        ';
        contains('cannot be interrupted', Process::php($code, ['address' => $server->address])->finish(124));
    },
    'a lost claim reaches on_error with its job, however the job ended' => function () use ($redis) {
        foreach ([[1, false], [1, true], [2, false], [2, true]] as [$jobs, $throws]) {
            $queue = $redis->queue(uniqid(), ['visibility_timeout' => 0.05]);
            $told = [];
            array_map($queue->push(...), array_slice(['slow', 'next'], 0, $jobs));
            $options = ['max_jobs' => $jobs, 'on_error' => function ($error, $job) use (&$told) {
                $told[] = [$error::class, $job->payload];
            }];
            same($jobs, $queue->work(function (Job $job) use ($queue, $throws) {
                if ($job->payload === 'slow') {
                    until('the claim has expired', $queue->oldest(...));
                    $queue->reserve(0)->ack();
                    if ($throws) {
                        throw new Exception();
                    }
                }
            }, $options));
            same([...($throws ? [['Exception', 'slow']] : []), [ClaimLostException::class, 'slow']], $told);
        }
    },
    'a claim that its own worker ended is not lost' => function () use ($server) {
        $proxy = new Proxy($server);
        $queue = (new RedisShard($proxy->addresses))->queue('own');
        $told = [];
        array_map($queue->push(...), ['ack', 'fail', 'cut', 'last']);
        $queue->work(function (Job $job) use ($queue, $proxy) {
            if ($job->payload === 'fail') {
                if ($job->fail()) {
                    throw new Exception();
                }
            } elseif ($job->payload === 'cut') {
                $queue->push('spare');
                $proxy->set(at: 1, action: 'cut after');
            } else {
                $job->ack();
            }
        }, ['max_jobs' => 4, 'on_error' => function ($error) use (&$told) {
            $told[] = $error::class;
        }]);
        same(['Exception', RedisShard\OutcomeUnknownException::class], $told);
    },
    'it is refused in a Fiber, which could leave the timer running over other code' => function () use ($redis) {
        $queue = $redis->queue('fibers');
        $queue->push('job');
        $work = fn (array $options) => (new Fiber(fn () => $queue->work(fn () => null, $options)))->start();
        throws(ValueError::class, 'Fiber', fn () => $work(['job_timeout' => 5, 'max_jobs' => 1]));
        same(1, $queue->stats()['ready']);
        $work(['max_jobs' => 1]);
        same(0, $queue->stats()['ready']);
    },
]);
?>
--EXPECT--
passed
