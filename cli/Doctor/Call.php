<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor;

/** A call of a method or of a constructor, as the source has it. */
final class Call
{
    /** The method's name in lower case. */
    public readonly string $method;

    /**
     * @param int $index Where the method's name is, or for a constructor the class's.
     * @param string $receiver The expression that the method is called on, such as `$this->redis`.
     * @param list<string>|null $classes The classes that the receiver may have, if the file tells.
     * @param int $function Differs between the calls of two functions.
     */
    public function __construct(
        private readonly Source $source,
        public readonly int $index,
        string $method,
        public readonly string $receiver,
        private readonly ?array $classes,
        public readonly int $function,
    ) {
        $this->method = strtolower($method);
    }

    /** Gives the class of phpredis that the file says the receiver has. */
    public function phpredisClass(): ?string
    {
        $classes = array_filter(array_map(Signatures::className(...), $this->classes ?? []));
        return reset($classes) ?: null;
    }

    /** Tells whether the file says that the receiver has another class, such as Predis's client. */
    public function isOnOtherClass(): bool
    {
        return $this->classes !== null && $this->phpredisClass() === null;
    }

    /** Tells whether the receiver has a class of phpredis, or has no known class and is named like one. */
    public function isLikelyOnPhpredis(): bool
    {
        return $this->classes === null
            ? preg_match('/(?<!p)redis/i', $this->receiver) === 1
            : $this->phpredisClass() !== null;
    }

    /** @return list<string> The source of each argument, without spaces. */
    public function arguments(): array
    {
        $textOf = fn (array $indexes): string => implode(array_map($this->source->text(...), $indexes));
        return array_map($textOf, $this->source->itemsIn($this->index + 1));
    }

    /** Gives an argument in upper case if it is a plain string or a number, and otherwise the empty string. */
    public function word(int $position): string
    {
        $isWord = preg_match('/^([\'"]?)\s*([\w-]+)\s*\1$/', $this->arguments()[$position] ?? '', $match);
        return $isWord ? strtoupper($match[2]) : '';
    }

    public function finding(string $problem, string $remedy): Finding
    {
        return $this->source->findingAt($this->index, $problem, $remedy);
    }
}
