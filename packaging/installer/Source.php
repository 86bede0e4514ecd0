<?php

declare(strict_types=1);

namespace RedisShard\Installer;

/** The folder or the URL that has a release's files. */
final class Source
{
    private const MAX_BYTES = 32 << 20;

    private string $base;
    /** A URL's query string with its question mark. No message shows the query, which may hold a token. */
    private string $query = '';

    public function __construct(string $location)
    {
        $location = trim($location);
        $isUrl = (bool) preg_match('#^https?://#i', $location);
        if ($isUrl && str_contains($location, '?')) {
            $this->query = strstr($location, '?');
            $location = strstr($location, '?', true);
        }
        $this->base = rtrim($location, '/');
        if (!$isUrl && !is_dir("$this->base/")) {
            throw new Failure("{$this->describe('')} is neither a folder nor an http or https URL.");
        }
        if ($isUrl && !ini_get('allow_url_fopen')) {
            throw new Failure('This PHP may not download files. Run it with -d allow_url_fopen=1, or give a folder.');
        }
        if (stripos($location, 'https:') === 0 && !extension_loaded('openssl')) {
            throw new Failure('This PHP lacks the extension openssl, which https needs. Give a folder.');
        }
    }

    /** Gives a file's address for a message, without a URL's login. */
    public function describe(string $name): string
    {
        $base = preg_replace('#^(\w+:/*).*@#s', '$1', $this->base);
        return $name === '' ? $base : "$base/$name";
    }

    public function read(string $name): string
    {
        try {
            $stream = fopen("$this->base/$name$this->query", 'rb');
            $bytes = stream_get_contents($stream, self::MAX_BYTES + 1);
        } catch (\ErrorException $error) {
            // PHP's message starts with the whole URL.
            $cause = preg_replace('/^.*\): (Failed to open stream: )?/s', '', $error->getMessage());
            throw new Failure("Cannot read {$this->describe($name)}: " . trim($cause));
        }
        if (strlen($bytes) > self::MAX_BYTES) {
            throw new Failure("{$this->describe($name)} is larger than 32 MB, which no file of a release is.");
        }
        $announced = self::contentLength(stream_get_meta_data($stream)['wrapper_data'] ?? []);
        if (strlen($bytes) < $announced) {
            $counts = strlen($bytes) . " of $announced bytes";
            throw new Failure("The download of {$this->describe($name)} stopped after $counts.");
        }
        return $bytes;
    }

    /**
     * Gives the length of the last response, or 0 if it announced none.
     *
     * @param list<string> $headers The headers of each redirect, and then those of the file.
     */
    private static function contentLength(array $headers): int
    {
        $length = 0;
        foreach ($headers as $header) {
            if (str_starts_with($header, 'HTTP/')) {
                $length = 0;
            } elseif (preg_match('/^Content-Length:\s*(\d+)/i', $header, $match)) {
                $length = (int) $match[1];
            }
        }
        return $length;
    }
}
