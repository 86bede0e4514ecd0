--TEST--
The command table is complete, and knows where its keys are
--FILE--
<?php

use Support\Example;
use Support\Server;

require __DIR__ . '/../support/bootstrap.php';

$examples = require __DIR__ . '/../support/examples.php';

scenarios([
    'every row has an example' => function () use ($examples) {
        $testedElsewhere = [
            'getHost', 'getPort', 'getDBNum', 'setOption', 'getOption', 'getLastError', 'clearLastError', 'isConnected',
            'close', '_prefix', '_serialize', '_unserialize', '_pack', '_unpack', '_compress', '_uncompress',
            'scanAll', '__call', 'pipeline', 'multi', 'ssubscribe', 'sunsubscribe', 'getTransferredBytes',
            'clearTransferredBytes', 'getAddress',
            'exec', 'discard', 'watch', 'unwatch', 'getMode', 'subscribe', 'psubscribe', 'unsubscribe', 'punsubscribe',
            'id', 'scan', 'hScan', 'sScan', 'zScan',
        ];
        $covered = [...$testedElsewhere, ...array_column($examples, 'method')];
        same([], array_udiff(get_class_methods(RedisShard\Node::class), $covered, 'strcasecmp'));
    },
    'exactly the keys that the server finds get the prefix, by which they are also placed' => function () use (
        $examples
    ) {
        $server = new Server(['--slowlog-log-slower-than', '0']);
        $redis = new RedisShard([$server->address], ['prefix' => 'P:', 'errors' => 'silent']);
        $names = array_combine(array_keys(Example::FIXTURES), array_keys(Example::FIXTURES));
        foreach ($examples as $example) {
            // rawCommand() adds no prefix: raw_commands.phpt checks where it finds its keys.
            // Only KeyDB has EXPIREMEMBER, and only Valkey has DELIFEQ.
            $isExempt = preg_match(
                '/^(rawCommand|expireMember|delIfEq)/',
                $example->method
            ) || $example->expected === ['throws BUSYKEY'];
            if ($isExempt || !$example->fixtures() || !$server->isAtLeast($example->since)) {
                continue;
            }
            $server->call('FLUSHALL');
            array_map(fn ($name) => Example::seed($server, $name, "P:$name"), $example->fixtures());
            // In a transaction nothing blocks, and so everything is logged.
            $redis->multi()->{$example->method}(...Example::resolve($example->arguments, $names))->exec();
            $sent = array_filter(
                array_column($server->call('SLOWLOG', 'GET', 3), 3),
                fn ($words) => $words !== ['EXEC']
            );
            $words = reset($sent);
            // As in phpredis, the key that SORT stores to gets no prefix.
            $prefixed = preg_grep($example->method === 'sort' ? '/^P:|^new$/' : '/^P:/', $words);
            $keys = $server->call('COMMAND', 'GETKEYS', ...$words);
            sameItems($keys, $prefixed, $example->method);
            sameItems($keys, keysThatPlace($words), "raw $words[0]");
        }
    },
    'the scans of one key' => function () {
        $servers = servers(3);
        $redis = new RedisShard(addresses($servers), ['serializer' => 'php']);
        $members = array_map(fn ($number) => "m$number", range(1, 600));
        $redis->hMset('hash', array_fill_keys($members, [1]));
        $redis->sAddArray('set', $members);
        array_map(fn ($member) => $redis->zAdd('zset', 1.5, $member), $members);
        $redis->setOption(RedisShard::OPT_SCAN, RedisShard::SCAN_RETRY);
        $holder = new class {
            public ?int $cursor = null;
        };
        for ($found = []; $page = $redis->hScan('hash', $holder->cursor, 'm60*', 5); $found += $page) {
        }
        ksort($found);
        same([['m60' => [1], 'm600' => [1]], 0], [$found, $holder->cursor]);
        $found = [];
        $cursor = null;
        while ($page = $redis->sScan('set', $cursor)) {
            array_push($found, ...$page);
        }
        sameItems($members, $found);
        $found = [];
        $cursor = null;
        while ($page = $redis->zScan('zset', $cursor)) {
            $found += $page;
        }
        holds(array_fill_keys($members, 1.5) == $found, 'members and scores');
        $cursor = null;
        same([false, 0], [$redis->hScan('set', $cursor), $cursor]);
    },
    'the bytes of commands and replies are counted' => function () {
        $servers = servers(2);
        $redis = new RedisShard(addresses($servers));
        $redis->set('k', 'value');
        $redis->clearTransferredBytes();
        $redis->get('k');
        $wire = ["*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", "$5\r\nvalue\r\n"];
        same(array_map('strlen', $wire), $redis->getTransferredBytes());
    },
    'one interface stands for a RedisShard and a Node' => function () {
        $server = new Server();
        $redis = new RedisShard([$server->address]);
        $count = fn (RedisShard\Commands $client) => $client->incr(key: 'visits');
        same([1, 2], [$count($redis), $count($redis->redis('visits'))]);
        $common = array_intersect(...array_map('get_class_methods', [$redis, $redis->redis('visits')]));
        sameItems($common, get_class_methods(RedisShard\Commands::class));
    },
]);
?>
--EXPECT--
passed
