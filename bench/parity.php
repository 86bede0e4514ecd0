<?php

declare(strict_types=1);

use Support\Parity\Run;
use Support\Parity\Schedule;
use Support\Parity\Verdict;

require __DIR__ . '/../php-tests/support/bootstrap.php';

$seeds = (int) ($argv[1] ?? 20);
$firstSeed = (int) ($argv[2] ?? 1);
$violations = 0;
for ($seed = $firstSeed; $seed < $firstSeed + $seeds; $seed++) {
    $run = new Run(new Schedule($seed));
    $verdict = new Verdict($run);
    $listed = fn (array $counts): string => urldecode(http_build_query($counts, '', ', ')) ?: 'none';
    printf(
        "seed %d: %d calls; completed: %s; lost: %s; completed only by phpredis: %s\n",
        $seed,
        count($run->calls['ours']),
        $listed($verdict->completed),
        $listed($verdict->lost),
        $listed($verdict->refusals),
    );
    foreach ($verdict->violations as $violation) {
        echo "  $violation\n";
    }
    $violations += count($verdict->violations);
    unset($run, $verdict);
}
echo $violations === 0 ? "passed\n" : "$violations violations\n";
exit($violations === 0 ? 0 : 1);
