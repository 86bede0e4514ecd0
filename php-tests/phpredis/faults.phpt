--TEST--
Under the same faults, we lose no write and refuse no call that phpredis completes, but as documented
--SKIPIF--
<?php

require __DIR__ . '/../support/bootstrap.php';
needs('redis');
?>
--FILE--
<?php

use Support\Parity\Run;
use Support\Parity\Schedule;
use Support\Parity\Verdict;

require __DIR__ . '/../support/bootstrap.php';

scenarios([
    'one seed' => function () {
        $run = new Run(new Schedule(1));
        $verdict = new Verdict($run);
        same([], $verdict->violations);
        between(count($run->calls['ours']) / 2, INF, min($verdict->completed), 'calls completed:');
        between(1, INF, $run->cacheHits, 'cache hits:');
    },
]);
?>
--EXPECT--
passed
