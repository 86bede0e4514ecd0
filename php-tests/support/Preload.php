<?php

declare(strict_types=1);

namespace Support;

/** Libraries in C that a child PHP loads before all others. */
final class Preload
{
    /** Compiles a source file, and gives the variable that preloads it. */
    public static function environment(string $source): array
    {
        $library = tempnam(Scratch::directory(), 'preload');
        $compiler = explode(' ', getenv('TEST_CC') ?: 'clang');
        $flags = ['-Wall', '-Wextra', '-Werror', '-shared', '-fPIC'];
        (new Process([...$compiler, ...$flags, '-o', $library, $source]))->finish();
        // LD_PRELOAD would also reach the programs that start qemu, which are not emulated.
        return isEmulated() ? ['QEMU_SET_ENV' => "LD_PRELOAD=$library"] : ['LD_PRELOAD' => $library];
    }
}
