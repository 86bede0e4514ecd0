<?php

declare(strict_types=1);

use Support\Fpm;
use Support\Server;

$servers = servers(10);
$read = 'for ($count = 0; $count < 5; $count++) { $redis->get("key" . mt_rand()); } echo "done";';
$sites = ['pconnect' => [[], '$redis = new RedisArray($list, ["lazy_connect" => true, "pconnect" => true]);']];
foreach ([0, 2, 4, 8, 10] as $idle) {
    $sites["max_idle $idle"] = [['redis_shard.max_idle' => $idle], '$redis = new RedisShard($list);'];
}

[$held, $rates] = [[], []];
$clients = fn (): int => array_sum(array_map(fn (Server $server): int => $server->clients(), $servers));
foreach ($sites as $name => [$settings, $construct]) {
    $fpm = new Fpm(8, $settings);
    $page = $fpm->page($construct . $read, ['list' => addresses($servers)]);
    $load = fn (): mixed => same(['done' => 1000], array_count_values([...$fpm->getMany($page, 1000, 8)]));
    $before = $clients();
    $load();
    usleep(200_000);
    $held[] = $clients() - $before;
    $rates[] = fn (): float => 1000 / timed(wallClock(...), 1, $load)();
}
$rates = medians($rates, 5);

heading('8 workers, 10 shards, 5 random GETs a request', 'Connections held', 'Requests a second');
[$marks, $top] = ['', ceil(max($rates) / 1000) * 1000];
foreach (array_keys($sites) as $index => $name) {
    row("`$name`", $held[$index], (int) $rates[$index]);
    [$x, $y, $colour] = [
        70 + $held[$index] * 6, (int) (290 - $rates[$index] / $top * 260), $index ? '#0b62a4' : '#b3461d',
    ];
    $marks .= "<circle cx='$x' cy='$y' r='5' fill='$colour'/>";
    $marks .= "<text x='$x' y='" . $y - 10 . "' fill='$colour'>$name</text>\n";
}
foreach (range(0, 4) as $tick) {
    $marks .= "<text x='" . 70 + $tick * 120 . "' y='308'>" . $tick * 20 . '</text>';
    $marks .= "<text x='42' y='" . 294 - $tick * 65 . "'>" . $top * $tick / 4 . "</text>\n";
}
file_put_contents(__DIR__ . '/../../target/pool.svg', <<<SVG
    <svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 620 340' font-family='sans-serif' font-size='12'
     text-anchor='middle'><rect width='620' height='340' fill='white'/>
    <path d='M70 20V290H590' fill='none' stroke='gray'/><text x='330' y='330'>connections held</text>
    <text transform='translate(14 160) rotate(-90)'>requests a second</text>
    $marks</svg>

    SVG);
echo "\nThe plot is in target/pool.svg.\n";
