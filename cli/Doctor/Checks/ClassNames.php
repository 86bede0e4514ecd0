<?php

declare(strict_types=1);

namespace RedisShard\Cli\Doctor\Checks;

use RedisShard\Cli\Doctor\Source;

/** PHP classes that have the name of one of the extension's. */
final class ClassNames implements CodeCheck
{
    public function findings(Source $source): iterable
    {
        $isGuarded = preg_grep('/^\\\\?(class_exists|extension_loaded)$/i', array_column($source->tokens, 'text'));
        foreach ($isGuarded ? [] : $source->indexesOf(T_CLASS) as $index) {
            $name = $source->namespaceAt($index) . $source->text($index + 1);
            if (preg_match('/^(RedisShard|RedLock)$/i', $name)) {
                yield $source->findingAt(
                    $index,
                    "The extension has a class $name. An autoloader will skip this one, and `require` will fail.",
                    'Delete it, since the calls and the data stay the same, or give it a namespace.'
                );
            }
        }
    }
}
