<?php

declare(strict_types=1);

/** Chooses the handler and its settings for the next `session_start()` of this process. */
function useSessions(string $path, array $settings = [], string $handler = 'redis_shard'): void
{
    if (session_status() === PHP_SESSION_ACTIVE) {
        session_abort();
    }
    array_map('ini_restore', preg_grep('/session\.|max_execution_time/', array_keys(ini_get_all())));
    $settings += ['session.save_handler' => $handler, 'session.save_path' => $path, 'session.use_cookies' => 0];
    foreach ($settings + ['session.cache_limiter' => ''] as $name => $value) {
        if (ini_set($name, (string) $value) === false) {
            throw new LogicException("$name was not taken");
        }
    }
}

/** One request's use of a session. Gives what it found there, or null if the session did not start. */
function visit(string $id, array $changes = [], array $options = []): ?array
{
    session_id($id);
    if (!session_start($options)) {
        return null;
    }
    $found = $_SESSION;
    $_SESSION = $changes + $_SESSION;
    session_write_close();
    return $found;
}

/** The texts of the warnings that some work raises, as one string. */
function warningsOf(callable $work): string
{
    return implode("\n", array_column(noticesOf($work), 1));
}

/** The start of a page or a process that uses sessions. */
function sessionCode(string $path, array $settings = [], string $handler = 'redis_shard'): string
{
    $arguments = implode(', ', array_map(fn ($value) => var_export($value, true), [$path, $settings, $handler]));
    return 'require_once ' . var_export(__FILE__, true) . "; useSessions($arguments);";
}
