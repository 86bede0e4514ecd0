<?php

declare(strict_types=1);

namespace RedisShard\Installer;

/** One archive of a release, as the file SHA256SUMS lists it. */
final class Archive
{
    private const CHECKSUMS = 'SHA256SUMS';
    /** A line that sha256sum wrote for an archive. */
    private const LINE = '#\b(?<checksum>[[:xdigit:]]{64})[ \t]+\*?(?:\./)?'
        . '(?<name>php_redis_shard-(?<version>\d[[:alnum:].-]*)_(?<platform>[\w.-]+)\.zip)\b#';

    private function __construct(
        private Source $source,
        public readonly string $name,
        public readonly string $version,
        private string $checksum,
    ) {
    }

    /** Finds the platform's archive. If the source has several versions, the highest counts. */
    public static function find(Source $source, string $platform): self
    {
        preg_match_all(self::LINE, $source->read(self::CHECKSUMS), $lines, PREG_SET_ORDER);
        if ($lines === []) {
            throw new Failure("{$source->describe(self::CHECKSUMS)} lists no archive of redis_shard.");
        }
        $matching = array_filter($lines, fn (array $line): bool => $line['platform'] === $platform);
        if ($matching === []) {
            throw new Failure(
                "{$source->describe('')} has no archive for this PHP, which is $platform. It has archives for:\n  "
                . implode("\n  ", array_unique(array_column($lines, 'platform')))
                . "\nOn Linux, a build from source may work: see docs/installing.md."
            );
        }
        usort($matching, fn (array $one, array $other): int => version_compare($other['version'], $one['version']));
        ['name' => $name, 'version' => $version, 'checksum' => $checksum] = $matching[0];
        return new self($source, $name, $version, strtolower($checksum));
    }

    /** Downloads the archive, checks its sum, and unpacks it into an empty folder. */
    public function unpack(string $folder): void
    {
        $bytes = $this->source->read($this->name);
        $checksum = hash('sha256', $bytes);
        if ($checksum !== $this->checksum) {
            throw new Failure(
                "{$this->source->describe($this->name)} has the checksum $checksum, but " . self::CHECKSUMS
                . " says $this->checksum."
            );
        }
        file_put_contents("$folder/archive.zip", $bytes);
        (new \PharData("$folder/archive.zip"))->extractTo($folder);
    }
}
