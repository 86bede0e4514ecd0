<?php

declare(strict_types=1);

namespace RedisShard\Cli;

final class Recover extends ClientCommand
{
    public const SYNOPSIS = '[--json] [--older-than=SECONDS] TARGET';
    public const HELP = <<<'TEXT'
        Settles the renames and moves that dead clients left halfway.

          --older-than  leave younger ones to their clients; 30 by default

        Exit status: 0 when done, 1 on an error, 2 on wrong usage, 3 when values were parked for a person to look at.

        TEXT;
    public const OPTIONS = ['--json', '--older-than='];

    public function run(): int
    {
        $this->arguments->refuseWordsAfter(0);
        $olderThan = $this->arguments->number('--older-than', 30);
        $report = $this->redis->recoverMoves($olderThan) + ['failures' => []];
        if ($this->arguments->has('--json')) {
            Output::json($report);
        } else {
            foreach (['completed', 'restored', 'foreign', 'parked', 'failures'] as $name) {
                $figure = $report[$name];
                printf("%s: %d\n", ucfirst($name), is_array($figure) ? count($figure) : $figure);
                Output::items(is_array($figure) ? $figure : []);
            }
            echo $report['exhaustive'] ? '' : "Not every shard could be searched.\n";
        }
        return $report['failures'] ? 1 : ($report['parked'] ? 3 : 0);
    }
}
