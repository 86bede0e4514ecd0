<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor\Checks;

use RedisShard\Cli\Doctor\Signatures;
use RedisShard\Cli\Doctor\Source;

/**
 * Subclasses of phpredis's classes that PHP will refuse to load, as it does those written for phpredis 5.
 *
 * @phpstan-import-type Parameter from Signatures
 * @phpstan-import-type Signature from Signatures
 */
final class Subclasses implements CodeCheck
{
    /** Symfony has a proxy for each version of phpredis, and loads only the one that fits. */
    private const LOADED_BY_VERSION = '/^Redis(Cluster)?5Proxy$/';
    private const MOST_NAMED = 3;

    public function __construct(private readonly Signatures $signatures)
    {
    }

    public function findings(Source $source): iterable
    {
        foreach ($source->indexesOf(T_EXTENDS) as $extends) {
            $parent = Signatures::className($source->classAt($extends + 1));
            if ($parent === null || preg_match(self::LOADED_BY_VERSION, $source->text($extends - 1))) {
                continue;
            }
            $misfits = $this->misfits($source, $extends, $parent);
            if ($misfits) {
                $unnamed = count($misfits) - self::MOST_NAMED;
                $more = $unnamed > 0 ? " and $unnamed more" : '';
                yield $source->findingAt(
                    array_key_first($misfits),
                    "This class will not load: $parent has another signature for "
                        . implode(', ', array_slice($misfits, 0, self::MOST_NAMED)) . "$more.",
                    "Declare the parameters and return types of phpredis 6, which `php --rc $parent` shows."
                );
            }
        }
    }

    /** @return array<int, string> The methods that do not fit the parent's, by the index of their name. */
    private function misfits(Source $source, int $extends, string $parent): array
    {
        $body = $extends;
        while (!$source->is($body, '{')) {
            $body++;
        }
        $misfits = [];
        for ($index = $body + 1; $index < $source->partnerOf($body); $index++) {
            if ($source->is($index, '{')) {
                $index = $source->partnerOf($index);
            } elseif ($source->is($index, T_FUNCTION)) {
                $name = $source->text($index + 1) === '&' ? $index + 2 : $index + 1;
                $inherited = $this->signatures->of($parent, $source->text($name));
                $isChecked = $inherited !== null && strtolower($source->text($name)) !== '__construct';
                $ownClasses = ['self', 'static', strtolower($source->text($extends - 1))];
                if ($isChecked && !self::fits(self::signatureAt($source, $name + 1), $inherited, $ownClasses)) {
                    $misfits[$name] = $source->text($name) . '()';
                }
            }
        }
        return $misfits;
    }

    /** @return Signature */
    private static function signatureAt(Source $source, int $bracket): array
    {
        $textOf = fn (array $indexes): string => implode(array_map($source->text(...), $indexes));
        $parameters = [];
        foreach (array_map($textOf, $source->itemsIn($bracket)) as $text) {
            preg_match('/^(?:#\[.*?\])*([^&.$]*)&?(\.\.\.)?\$(\w*)(=.*)?/s', $text, $parts, PREG_UNMATCHED_AS_NULL);
            [, $type, $dots, $name, $default] = $parts + array_fill(0, 5, null);
            $isNullable = $type && strtolower($default ?? '') === '=null';
            $parameters[] = [
                'name' => (string) $name, 'types' => Signatures::types(($isNullable ? '?' : '') . $type),
                'isOptional' => isset($dots) || isset($default), 'isVariadic' => isset($dots),
            ];
        }
        $returns = '';
        for ($index = $source->partnerOf($bracket) + 1; !$source->is($index, '{', ';'); $index++) {
            $returns .= $source->is($index, ':') ? '' : $source->text($index);
        }
        return ['parameters' => $parameters, 'returns' => Signatures::types($returns)];
    }

    /**
     * Applies PHP's rules: a method takes all that its parent's takes, and gives nothing that the parent's does not.
     *
     * @param Signature $own
     * @param Signature $inherited
     * @param list<string> $ownClasses The names by which a return type can mean the subclass.
     */
    private static function fits(array $own, array $inherited, array $ownClasses): bool
    {
        $variadic = current(array_filter($own['parameters'], fn (array $one): bool => $one['isVariadic'])) ?: null;
        foreach ($inherited['parameters'] as $position => $parameter) {
            $lacksVariadic = $parameter['isVariadic'] && $variadic === null;
            if ($lacksVariadic || !self::takes($own['parameters'][$position] ?? $variadic, $parameter)) {
                return false;
            }
        }
        $added = array_slice($own['parameters'], count($inherited['parameters']));
        if (in_array(false, array_column($added, 'isOptional'), true)) {
            return false;
        }
        $allowed = [...$inherited['returns'], ...$ownClasses, 'never'];
        return match (true) {
            $inherited['returns'] === [] => true,
            $own['returns'] === [] => false,
            default => $inherited['returns'] === ['mixed'] || !array_diff($own['returns'], $allowed),
        };
    }

    /**
     * @param Parameter|null $own
     * @param Parameter $inherited
     */
    private static function takes(?array $own, array $inherited): bool
    {
        if ($own === null) {
            return false;
        }
        $takesAnyType = in_array($own['types'], [[], ['mixed']], true);
        return ($own['isOptional'] || !$inherited['isOptional'])
            && ($takesAnyType || !array_diff($inherited['types'], $own['types']));
    }
}
