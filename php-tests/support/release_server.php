<?php

// A router for PHP's web server. It serves /FAULT/NAME from the document root, and archives with that fault.

declare(strict_types=1);

[, $fault, $name] = explode('/', parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH));
$bytes = @file_get_contents("$_SERVER[DOCUMENT_ROOT]/$name");
$hasFault = fn (string ...$kinds): bool => in_array($fault, $kinds, true) && str_ends_with($name, '.zip');

if ($fault === 'redirect') {
    header("Location: /whole/$name");
} elseif ($fault === 'private' && ($_SERVER['PHP_AUTH_PW'] ?? $_GET['token'] ?? '') !== 'secret') {
    http_response_code(403);
} elseif ($bytes === false) {
    http_response_code(404);
} else {
    if (!$hasFault('cut-without-length')) {
        header('Content-Length: ' . strlen($bytes));
    }
    echo $hasFault('cut', 'cut-without-length', 'stall') ? substr($bytes, 0, 100_000) : $bytes;
    flush();
    if ($hasFault('stall')) {
        sleep(600);
    }
}
