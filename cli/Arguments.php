<?php

declare(strict_types=1);

namespace RedisShard\Cli;

/** A command's options and its other words, which may come in any order. */
final class Arguments
{
    /** @var list<string> */
    public array $words;
    /** @var array<string, list<string>> */
    private array $options = [];

    /**
     * @param list<string> $given
     * @param list<string> $known
     */
    public function __construct(array $given, array $known)
    {
        $words = [];
        while ($given) {
            $word = array_shift($given);
            if ($word === '--') {
                break;
            }
            [$name, $value] = explode('=', $word, 2) + [1 => null];
            if (!str_starts_with($word, '-')) {
                $words[] = $word;
            } elseif (in_array($word, $known, true) && $value === null) {
                $this->options[$word][] = '';
            } elseif (in_array("$name=", $known, true)) {
                $this->options[$name][] = $value ?? array_shift($given) ?? '';
            } else {
                throw new UsageError("No such option: $name");
            }
        }
        $this->words = [...$words, ...$given];
    }

    /** Removes and gives the first word that matches the pattern, or else the first word. */
    public function takeWord(string $pattern): ?string
    {
        return array_splice($this->words, array_key_first(preg_grep($pattern, $this->words)) ?? 0, 1)[0] ?? null;
    }

    public function refuseWordsAfter(int $count): void
    {
        if (count($this->words) > $count) {
            throw new UsageError('There are too many arguments');
        }
    }

    public function has(string $option): bool
    {
        return isset($this->options[$option]);
    }

    /** @return list<string> */
    public function all(string $option): array
    {
        return $this->options[$option] ?? [];
    }

    public function last(string $option): ?string
    {
        return array_reverse($this->all($option))[0] ?? null;
    }

    public function number(string $option, float $default): float
    {
        $value = $this->last($option) ?? $default;
        return is_numeric($value) && $value >= 0 ? (float) $value : throw new UsageError("$option takes a number");
    }
}
