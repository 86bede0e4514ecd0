<?php

declare(strict_types=1);

namespace Support;

use Illuminate\Cache\RateLimiter;
use Illuminate\Config\Repository;
use Illuminate\Foundation\Application;

/** One request of a Laravel site: a session, a throttle, 20 cached values, a lock and a job. */
final class LaravelPage
{
    public const READS = 20;

    /** The code of a page. It needs the variable `$port`, and takes a visitor's number as its query. */
    public static function code(bool $followsManual): string
    {
        $changes = $followsManual ? Manual::blocks('docs/frameworks.md', 'php', [])[1] : '[]';
        $library = Manual::library('Illuminate');
        return 'set_include_path(' . var_export(get_include_path(), true) . ');
            require ' . var_export($library, true) . ';
            require ' . var_export(__FILE__, true) . ';
            Support\LaravelPage::serve($port, (int) $_SERVER["QUERY_STRING"] % 50, ' . $changes . ');';
    }

    public static function serve(int $port, int $visitor, array $changes): void
    {
        $app = self::application($port, $changes);
        $session = $app['session']->driver();
        $session->setId(str_pad("Visitor$visitor", 40, 'x'));
        $session->start();
        $app->make(RateLimiter::class)->attempt(sha1("visitor$visitor"), 1_000_000, fn () => true);
        foreach (range(1, self::READS) as $number) {
            $app['cache']->remember("block$number", 600, fn () => $number) == $number || exit('wrong value');
        }
        $app['cache']->lock("order$visitor", 10)->get(fn () => $app['queue']->push('Job'));
        $session->save();
    }

    /** The configuration is Laravel's own, with `$changes`. */
    private static function application(int $port, array $changes): Application
    {
        $server = ['host' => '127.0.0.1', 'port' => $port];
        $store = ['driver' => 'redis', 'connection' => 'cache', 'lock_connection' => 'default'];
        $queue = ['driver' => 'redis', 'connection' => 'default', 'queue' => 'default'];
        $app = new Application();
        $app->instance('config', new Repository(array_replace_recursive([
            'database' => ['redis' => [
                'client' => 'phpredis', 'options' => ['prefix' => 'laravel_database_', 'persistent' => true],
                'default' => $server, 'cache' => $server + ['database' => 1, 'persistent_id' => 'cache'],
            ]],
            'cache' => ['default' => 'redis', 'prefix' => 'laravel_cache', 'stores' => ['redis' => $store]],
            'session' => ['driver' => 'redis', 'lifetime' => 120, 'cookie' => 'shop'],
            'queue' => ['default' => 'redis', 'connections' => ['redis' => $queue]],
        ], $changes)));
        foreach (['Redis\Redis', 'Cache\Cache', 'Session\Session', 'Queue\Queue'] as $part) {
            $app->register("Illuminate\\{$part}ServiceProvider");
        }
        return $app;
    }
}
