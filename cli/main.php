<?php

declare(strict_types=1);

// Runs the program with $redisShardWords, and as $redisShardProgramName if that is set. CONFIG.php is loaded here, in
// the global scope, since a site's configuration often relies on that. The long names keep clear of its variables.

spl_autoload_register(static function (string $class): void {
    $namespace = 'RedisShard\\Cli\\';
    if (str_starts_with($class, $namespace)) {
        require __DIR__ . '/' . strtr(substr($class, strlen($namespace)), '\\', '/') . '.php';
    }
});

$redisShardProgram = new RedisShard\Cli\Program($redisShardWords, $redisShardProgramName ?? null);
try {
    if ($redisShardProgram->wantsHelp()) {
        exit($redisShardProgram->help());
    }
    $redisShardFile = $redisShardProgram->readArguments();
    exit($redisShardProgram->run($redisShardFile === null ? null : require $redisShardFile));
} catch (Throwable $error) {
    exit($redisShardProgram->fail($error));
}
