<?php

declare(strict_types=1);

namespace Support;

/** A throwaway authority, and one certificate from it for both servers and clients. */
final class Certificates
{
    public readonly string $authority;
    public readonly string $certificate;
    public readonly string $key;

    public function __construct(string $names = 'IP:127.0.0.1,DNS:localhost')
    {
        $stem = Scratch::directory() . '/' . uniqid('tls');
        [$this->authority, $this->certificate, $this->key] = ["$stem-ca.pem", "$stem.pem", "$stem.key"];
        $request = ['openssl', 'req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes'];
        (new Process([...$request, '-subj', "/CN=" . uniqid(), '-keyout', "$stem-ca.key", '-out', $this->authority]))
            ->finish();
        (new Process([
            ...$request, '-subj', '/CN=test', '-keyout', $this->key, '-out', $this->certificate,
            '-CA', $this->authority, '-CAkey', "$stem-ca.key",
            '-addext', "subjectAltName=$names", '-addext', 'basicConstraints=critical,CA:FALSE',
        ]))->finish();
    }

    /** A server that also speaks TLS, and its address for that. */
    public function server(string $clientCertificates = 'no', string ...$arguments): array
    {
        $port = Scratch::port();
        $server = new Server([
            '--tls-port', $port, '--tls-cert-file', $this->certificate, '--tls-key-file', $this->key,
            '--tls-ca-cert-file', $this->authority, '--tls-auth-clients', $clientCertificates, ...$arguments,
        ]);
        return [$server, "rediss://127.0.0.1:$port"];
    }
}
