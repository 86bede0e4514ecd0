<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor;

use PhpToken;

/** The tokens of one PHP file, without its spaces and comments. An index is a position among those tokens. */
final class Source
{
    public const NAMES = [T_STRING, T_NAME_QUALIFIED, T_NAME_FULLY_QUALIFIED];
    private const OPENING = ['(', '[', '{', T_CURLY_OPEN, T_DOLLAR_OPEN_CURLY_BRACES, T_ATTRIBUTE];

    /** @var list<PhpToken> */
    public readonly array $tokens;
    /** @var array<int, int> For each bracket's index, the index of its partner. */
    private array $partners = [];
    /** @var array<int, array{namespace: string, imports: array<string, string>}> By the index where each begins. */
    private array $namespaces = [0 => ['namespace' => '', 'imports' => []]];
    /** @var list<Call>|null */
    private ?array $calls = null;

    /** @param list<PhpToken> $tokens They must parse. */
    public function __construct(public readonly string $path, array $tokens)
    {
        $this->tokens = array_values(array_filter($tokens, fn (PhpToken $token): bool => !$token->isIgnorable()));
        $open = [];
        foreach (array_keys($this->tokens) as $index) {
            if ($this->is($index, ...self::OPENING)) {
                $open[] = $index;
            } elseif ($this->is($index, ')', ']', '}')) {
                $this->partners[$index] = array_pop($open);
                $this->partners[$this->partners[$index]] = $index;
            } elseif ($this->is($index, T_NAMESPACE)) {
                $name = $this->is($index + 1, ...self::NAMES) ? $this->text($index + 1) . '\\' : '';
                $this->namespaces[$index] = ['namespace' => $name, 'imports' => []];
            } elseif ($this->is($index, T_USE) && !$this->is($index + 1, '(', T_FUNCTION, T_CONST)) {
                $this->noteImports($index + 1);
            }
        }
    }

    /** @param int|string ...$kinds Ids of tokens, or single characters. */
    public function is(int $index, int|string ...$kinds): bool
    {
        $id = $this->tokens[$index]->id ?? 0;
        // A piece of a string can have the text of a bracket, so only the id tells.
        return in_array($id < 256 ? chr($id) : $id, $kinds, true);
    }

    public function text(int $index): string
    {
        return $this->tokens[$index]->text ?? '';
    }

    public function partnerOf(int $bracket): int
    {
        return $this->partners[$bracket];
    }

    /** @return list<int> */
    public function indexesOf(int|string ...$kinds): array
    {
        $isWanted = fn (int $index): bool => $this->is($index, ...$kinds);
        return array_values(array_filter(array_keys($this->tokens), $isWanted));
    }

    /**
     * Splits what is in a pair of brackets at its commas.
     *
     * @return list<list<int>> The indexes of each item.
     */
    public function itemsIn(int $bracket): array
    {
        $items = [];
        $start = $bracket + 1;
        for ($index = $start; $index <= $this->partners[$bracket]; $index++) {
            if ($this->is($index, ...self::OPENING)) {
                $index = $this->partners[$index];
            } elseif (($index === $this->partners[$bracket] || $this->is($index, ',')) && $index > $start) {
                $items[] = range($start, $index - 1);
                $start = $index + 1;
            }
        }
        return $items;
    }

    /** Gives the full name of the class that a token names. */
    public function classAt(int $index): string
    {
        $name = $this->text($index);
        if ($this->is($index, T_NAME_FULLY_QUALIFIED)) {
            return substr($name, 1);
        }
        $first = strtok($name, '\\');
        $imported = $this->scopeAt($index)['imports'][strtolower($first)] ?? null;
        return $imported === null ? $this->namespaceAt($index) . $name : $imported . substr($name, strlen($first));
    }

    /** Gives the namespace with a backslash at its end, or the empty string. */
    public function namespaceAt(int $index): string
    {
        return $this->scopeAt($index)['namespace'];
    }

    /** @return list<Call> */
    public function calls(): array
    {
        return $this->calls ??= (new CallReader($this))->read();
    }

    public function findingAt(int $index, string $problem, string $remedy): Finding
    {
        return new Finding($this->path, $this->tokens[$index]->line, $problem, $remedy);
    }

    /** @return array{namespace: string, imports: array<string, string>} */
    private function scopeAt(int $index): array
    {
        $begun = array_filter($this->namespaces, fn (int $start): bool => $start <= $index, ARRAY_FILTER_USE_KEY);
        return end($begun);
    }

    /** Reads the names of a `use` statement, such as `A\B as C, D` or `A\{B, C}`. */
    private function noteImports(int $index): void
    {
        $group = '';
        for (; $this->is($index, ...self::NAMES); $index += 2) {
            $name = $group . ltrim($this->text($index), '\\');
            if ($this->is($index + 1, T_NS_SEPARATOR)) {
                $group = "$name\\";
                $index++;
                continue;
            }
            $index += $this->is($index + 1, T_AS) ? 2 : 0;
            $shortName = strtolower(preg_replace('/.*\\\\/', '', $this->text($index)));
            $this->namespaces[array_key_last($this->namespaces)]['imports'][$shortName] ??= $name;
            if (!$this->is($index + 1, ',')) {
                return;
            }
        }
    }
}
