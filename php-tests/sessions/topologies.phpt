--TEST--
Sessions on a Cluster, under Sentinel and over TLS
--FILE--
<?php

use Support\Certificates;
use Support\Cluster;
use Support\Process;
use Support\Scratch;
use Support\Sentinels;
use Support\Server;

require __DIR__ . '/../support/bootstrap.php';

/** Three processes add to one session at once. */
function countTogether(string $path, string $id): void
{
    $code = sessionCode($path) . '
        for ($turn = 0; $turn < 30; $turn++) {
            session_id($id);
            session_start();
            $count = $_SESSION["count"] ?? 0;
            usleep(200);
            $_SESSION["count"] = $count + 1;
            session_write_close();
        }
    ';
    $processes = array_map(fn () => Process::php($code, ['id' => $id]), [1, 2, 3]);
    same(['', '', ''], array_map(fn (Process $process) => $process->finish(), $processes));
    useSessions($path);
    same(['count' => 90], visit($id));
}

scenarios([
    'a Cluster' => function () {
        $cluster = new Cluster(false);
        $path = 'seed[]=' . implode('&seed[]=', addresses($cluster->primaries)) . '&timeout=2&failover=error';
        countTogether($path, 'one');
        // The lock has to share its session's slot, whatever braces the key has.
        foreach (['', '&prefix={site}:', '&prefix=a}b{', '&prefix={}'] as $prefix) {
            useSessions($path . $prefix);
            foreach (['aa', 'b}', '{c}'] as $id) {
                same([[], ['a' => 1]], [visit($id, ['a' => 1]), visit($id)], "$prefix $id");
            }
        }
        useSessions($path);
        session_id('one');
        session_start();
        $_SESSION['count']++;
        $slot = $cluster->primaries[0]->call('CLUSTER', 'KEYSLOT', 'PHPREDIS_CLUSTER_SESSION:one');
        $from = intdiv($slot, 5462);
        $cluster->migrate($slot, $cluster->primaries[$from], $cluster->primaries[($from + 1) % 3], fn () => null);
        same(['', ['count' => 91]], [warningsOf(session_write_close(...)), visit('one')]);
    },
    'Sentinel' => function () {
        $group = new Sentinels();
        $path = 'sentinel[]=' . implode('&sentinel[]=', addresses($group->sentinels)) . '&service=main&database=2';
        countTogether($path, 'one');
        until('the replica has it all', fn () => $group->replica->callIn(2, 'DBSIZE') === 1
            && $group->replica->callIn(2, 'GET', 'PHPREDIS_SESSION:one') === 'count|i:90;');
        $group->failOver();
        $group->primary->stop();
        same([['count' => 90], ['count' => 91]], [visit('one', ['count' => 91]), visit('one')]);
    },
    'TLS' => function () {
        $tls = new Certificates();
        $port = Scratch::port();
        $server = new Server([
            '--tls-port', $port, '--tls-cert-file', $tls->certificate, '--tls-key-file', $tls->key,
            '--tls-auth-clients', 'no',
        ]);
        countTogether("tls://127.0.0.1:$port?persistent=1&timeout=20&stream[cafile]=$tls->authority", 'one');
        useSessions("tls://127.0.0.1:$port");
        contains('certificate', warningsOf(fn () => same(null, visit('one'))));
    },
]);
?>
--EXPECT--
passed
