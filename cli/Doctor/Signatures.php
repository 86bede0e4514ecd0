<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor;

/**
 * The methods that the extension declares for phpredis's classes, from the files that it is built from.
 *
 * @phpstan-type Parameter array{name: string, types: list<string>, isOptional: bool, isVariadic: bool}
 * @phpstan-type Signature array{parameters: list<Parameter>, returns: list<string>}
 */
final class Signatures
{
    private const FOLDER = __DIR__ . '/../../src/php/phpredis/signatures';
    private const FILES = [
        'Redis' => 'redis', 'RedisArray' => 'array', 'RedisCluster' => 'cluster', 'RedisSentinel' => 'sentinel',
    ];

    /** @var array<string, array<string, Signature>> By class, and by the method's name in lower case. */
    private array $methods = [];

    public function __construct(bool $isVersion63)
    {
        foreach (self::FILES as $class => $stem) {
            $files = [self::FOLDER . "/$stem.txt"];
            if ($isVersion63 && is_file(self::FOLDER . "/{$stem}_6_3.txt")) {
                $files[] = self::FOLDER . "/{$stem}_6_3.txt";
            }
            $text = implode(array_map(file_get_contents(...), $files));
            preg_match_all('/(\w+)\((.*)\)(?:: (.*))?$/m', $text, $lines, PREG_SET_ORDER);
            foreach ($lines as $line) {
                $this->methods[$class][strtolower($line[1])] = [
                    'parameters' => array_map(self::parameter(...), array_filter(explode(', ', $line[2]))),
                    'returns' => self::types($line[3] ?? ''),
                ];
            }
        }
    }

    /** Gives the usual spelling of one of phpredis's classes, or null for any other class. */
    public static function className(string $name): ?string
    {
        return current(preg_grep('/^' . preg_quote($name, '/') . '$/i', array_keys(self::FILES))) ?: null;
    }

    /** @return list<string> The alternatives of a type such as `?string` or `int|false`, in lower case. */
    public static function types(string $declaration): array
    {
        $alternatives = str_replace(['?', 'bool', '\\'], ['null|', 'true|false', ''], strtolower($declaration));
        return array_values(array_filter(explode('|', $alternatives)));
    }

    /** @return Signature|null */
    public function of(string $class, string $method): ?array
    {
        return $this->methods[$class][strtolower($method)] ?? null;
    }

    /** @return Parameter */
    private static function parameter(string $text): array
    {
        [$type, $name] = explode(' ', $text);
        $isVariadic = str_starts_with($name, '...');
        return [
            'name' => ltrim($name, '&.'), 'types' => self::types($type),
            'isOptional' => $isVariadic || str_contains($text, '='), 'isVariadic' => $isVariadic,
        ];
    }
}
