<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor;

/**
 * Finds the calls in a file, and what each is called on.
 *
 * A variable has the class that the file last gave it: by `new`, by another variable, or by a declared type.
 */
final class CallReader
{
    private const ARROWS = [T_OBJECT_OPERATOR, T_NULLSAFE_OBJECT_OPERATOR, T_DOUBLE_COLON];
    private const MODIFIERS = [T_PUBLIC, T_PROTECTED, T_PRIVATE, T_READONLY];
    /** An expression is read no further back, so that a very long chain of calls stays quick. */
    private const MOST_STEPS = 200;

    /** @var array<string, list<string>> The classes of each variable or property. */
    private array $classes = [];
    private int $function = 0;

    public function __construct(private readonly Source $source)
    {
    }

    /** @return list<Call> */
    public function read(): array
    {
        $source = $this->source;
        $calls = [];
        foreach (array_keys($source->tokens) as $index) {
            if ($source->is($index, T_FUNCTION)) {
                $this->function++;
            } elseif ($source->is($index, T_CLASS) && !$source->is($index - 1, T_DOUBLE_COLON)) {
                unset($this->classes['$this']);
            } elseif ($source->is($index, T_EXTENDS)) {
                $this->noteParent($source->classAt($index + 1));
            } elseif ($source->is($index, T_VARIABLE)) {
                $this->noteDeclaration($index);
            } elseif ($source->is($index, '=')) {
                $this->noteAssignment($index);
            } elseif ($source->is($index, ...Source::NAMES) && $source->is($index + 1, '(')) {
                $calls[] = $this->callAt($index);
            }
        }
        return array_values(array_filter($calls));
    }

    private function callAt(int $index): ?Call
    {
        $source = $this->source;
        if ($source->is($index - 1, T_NEW)) {
            return new Call($source, $index, '__construct', '', [$source->classAt($index)], $this->function);
        }
        if (!$source->is($index - 1, ...self::ARROWS)) {
            return null;
        }
        // In a pipeline or a transaction each call gives the client itself.
        $receiver = preg_replace('/->(multi|pipeline)\(\).*/i', '', $this->expressionBefore($index - 1));
        $classes = $this->classes[$receiver] ?? null;
        return new Call($source, $index, $source->text($index), $receiver, $classes, $this->function);
    }

    /** Gives the chain of variables, properties and calls that ends before `$index`, without the calls' arguments. */
    private function expressionBefore(int $index): string
    {
        $source = $this->source;
        $text = '';
        for ($steps = 0, $index--; $steps < self::MOST_STEPS; $steps++, $index -= 2) {
            while ($source->is($index, ')', ']')) {
                $text = ($source->is($index, ')') ? '()' : '[]') . $text;
                $index = $source->partnerOf($index) - 1;
            }
            if (!$source->is($index, T_VARIABLE, T_STATIC, ...Source::NAMES)) {
                break;
            }
            $text = $source->text($index) . $text;
            if (!$source->is($index - 1, ...self::ARROWS)) {
                break;
            }
            $text = "->$text";
        }
        return $text;
    }

    private function noteParent(string $class): void
    {
        if (Signatures::className($class) !== null) {
            $this->classes['$this'] = [$class];
        }
    }

    /** Notes the type of a parameter or a property, if `$index` is the name of one. */
    private function noteDeclaration(int $index): void
    {
        $source = $this->source;
        $classes = [];
        $start = $index - 1;
        for (; $source->is($start, '|', '?', ...Source::NAMES); $start--) {
            $namesNoClass = preg_match('/^(null|mixed|object)$/i', $source->text($start));
            if ($source->is($start, ...Source::NAMES) && !$namesNoClass) {
                $classes[] = $source->classAt($start);
            }
        }
        if ($classes) {
            $this->classes[$source->text($index)] = $classes;
        }
        if ($classes && $source->is($start, ...self::MODIFIERS)) {
            $this->classes['$this->' . substr($source->text($index), 1)] = $classes;
        }
    }

    private function noteAssignment(int $index): void
    {
        $source = $this->source;
        $target = $this->expressionBefore($index);
        $end = $index + 1;
        while ($source->is($end, T_VARIABLE, T_STRING, T_OBJECT_OPERATOR)) {
            $end++;
        }
        $copied = preg_replace('/->(multi|pipeline)$/i', '', $this->expressionBefore($end));
        if ($source->is($index + 1, T_NEW) && $source->is($index + 2, ...Source::NAMES)) {
            $this->classes[$target] = [$source->classAt($index + 2)];
        } elseif (isset($this->classes[$copied])) {
            $this->classes[$target] = $this->classes[$copied];
        } elseif (!str_contains($target, '->') && strtolower($source->text($index + 1)) !== 'null') {
            unset($this->classes[$target]);
        }
    }
}
