<?php

declare(strict_types=1);

namespace RedisShard\Cli;

final class Output
{
    public static function json(mixed $value): void
    {
        $flags = JSON_PRETTY_PRINT | JSON_UNESCAPED_SLASHES | JSON_INVALID_UTF8_SUBSTITUTE | JSON_THROW_ON_ERROR;
        echo json_encode($value, $flags), "\n";
    }

    /** Keys, payloads and errors must not steer the terminal, or pass for further lines. */
    private static function escaped(string $text): string
    {
        return addcslashes($text, "\0..\37\\\177..\377");
    }

    public static function line(string $text): void
    {
        echo addcslashes($text, "\0..\37\177"), "\n";
    }

    /** @param list<string> $items */
    public static function items(array $items): void
    {
        foreach ($items as $item) {
            echo '  ', self::escaped($item), "\n";
        }
    }

    /** @param non-empty-list<list<string|int>> $rows The first has the headings. */
    public static function table(array $rows): void
    {
        $rows = array_map(fn (array $row): array => array_map(self::escaped(...), array_map(strval(...), $row)), $rows);
        $widthOf = fn (int $column): int => max(array_map(strlen(...), array_column($rows, $column)));
        $widths = array_map($widthOf, array_keys($rows[0]));
        foreach ($rows as $row) {
            echo rtrim(implode('  ', array_map(str_pad(...), $row, $widths))), "\n";
        }
    }
}
