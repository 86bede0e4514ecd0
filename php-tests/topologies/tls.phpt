--TEST--
TLS
--FILE--
<?php

use RedisShard\ConnectionException;
use Support\Certificates;
use Support\Differential;
use Support\Process;
use Support\Scratch;

require __DIR__ . '/../support/bootstrap.php';

$certificates = new Certificates();
$trusting = ['cafile' => $certificates->authority];
[$server, $address] = $certificates->server();
// Loading the roots of the system is slow, and counts as part of connecting.
$timeouts = ['connect_timeout' => 5 * slowdown(), 'read_timeout' => 5 * slowdown()];
$client = fn (array $addresses, array $options) => new RedisShard($addresses, $options + $timeouts);
$ping = fn (string $address, array $tls) => fn () => $client([$address], ['tls' => $tls])->ping();

scenarios([
    'the command suite' => function () use ($certificates, $trusting, $server, $address, $client) {
        $shards = [[$server, $address], $certificates->server()];
        $redis = $client(array_column($shards, 1), ['tls' => $trusting, 'errors' => 'silent']);
        (new Differential($redis, fn ($key) => $shards[$redis->shardOf($key)][0], ['key%d:%d']))->run();
        $large = random_bytes(5 << 20);
        same([true, $large], [$redis->set('large', $large), $redis->get('large')]);
    },
    'a failure names its cause' => function () use ($trusting, $server, $address, $ping) {
        throws(
            ConnectionException::class,
            'not trusted',
            $ping($address, ['cafile' => (new Certificates())->authority])
        );
        throws(ConnectionException::class, 'TLS', $ping($address, []));
        throws(
            ConnectionException::class,
            'not valid for name',
            $ping($address, $trusting + ['peer_name' => 'other.test'])
        );
        throws(ValueError::class, 'cannot read /no/such', $ping($address, ['cafile' => '/no/such']));
        same(true, $ping($address, ['verify_peer' => false])());
        same(true, $ping(str_replace('rediss://127.0.0.1', 'TLS://localhost', $address), $trusting)());
    },
    'a relative path starts at the script\'s directory' => function () use ($certificates, $address, $ping) {
        chdir(dirname($certificates->authority));
        same(true, $ping($address, ['cafile' => basename($certificates->authority)])());
    },
    'the roots of the system are trusted' => function () use ($certificates, $address) {
        $code = "echo (new RedisShard(['$address'], ['connect_timeout' => 30]))->ping('trusted');";
        same(
            'trusted',
            (new Process([PHP_BINARY, '-r', $code], ['SSL_CERT_FILE' => $certificates->authority]))->finish()
        );
    },
    'client certificates, for locks too' => function () use ($certificates, $trusting, $ping) {
        [$strict, $address] = $certificates->server('yes');
        throws(ConnectionException::class, '127.0.0.1', $ping($address, $trusting));
        $tls = $trusting + ['local_cert' => $certificates->certificate, 'local_pk' => $certificates->key];
        same('r', (new RedLock([$address], options: ['tls' => $tls, 'timeout' => 9]))->lock('r', 60_000)['resource']);
    },
    'the certificates that people make, on both ends' => function () use ($ping) {
        $forms = [
            [null, '127.0.0.1', 'RSA'], [null, '127.0.0.1', 'P-521'], ['IP:127.0.0.1', 'x', 'P-384'],
            ['DNS:other.test', '127.0.0.1', 'P-256'],
        ];
        foreach ($forms as $form) {
            $made = new Certificates(...$form);
            [$server, $address] = $made->server('yes');
            $own = ['local_cert' => $made->certificate, 'local_pk' => $made->key];
            same(true, $ping($address, $own + ['cafile' => $made->authority])());
            same(true, $ping($address, $own + ['verify_peer' => false, 'verify_peer_name' => false])());
        }
    },
    "each option accepts and refuses what PHP's own streams do" => function () use ($certificates, $trusting, $ping) {
        [$signed, $address] = $certificates->server('no', '--tls-protocols', 'TLSv1.2');
        [$self, $selfSigned] = (new Certificates(isSelfSigned: true))->server();
        $starred = new Certificates('DNS:*.cache.test');
        [$wild, $wildcard] = $starred->server();
        $directory = Scratch::directory() . '/authorities';
        mkdir($directory);
        copy($certificates->authority, "$directory/ca.pem");
        Certificates::openssl('rehash', $directory);
        $digest = fn (string $kind) => openssl_x509_fingerprint("file://$certificates->certificate", $kind);
        $cases = [
            [true, $address, ['capath' => $directory]], [false, $selfSigned, ['capath' => $directory]],
            [true, $selfSigned, ['allow_self_signed' => true]], [false, $address, ['allow_self_signed' => true]],
            [false, $selfSigned, ['allow_self_signed' => true, 'peer_name' => 'other.test']],
            [true, $address, $trusting + ['peer_name' => 'other.test', 'verify_peer_name' => false]],
            [false, $address, ['verify_peer' => false, 'verify_peer_name' => true, 'peer_name' => 'other.test']],
            [true, $wildcard, ['cafile' => $starred->authority, 'peer_name' => 'a.cache.test']],
            [false, $wildcard, ['cafile' => $starred->authority, 'peer_name' => 'a.b.cache.test']],
            [true, $address, $trusting + ['SNI_enabled' => false, 'disable_compression' => true, 'verify_depth' => 1]],
            [true, $address, $trusting + ['peer_fingerprint' => $digest('sha1')]],
            [true, $address, $trusting + ['peer_fingerprint' => ['sha256' => $digest('sha256')]]],
            [false, $address, $trusting + ['peer_fingerprint' => md5('other')]],
            [true, $address, $trusting + ['crypto_method' => STREAM_CRYPTO_METHOD_TLSv1_2_CLIENT]],
            [false, $address, $trusting + ['crypto_method' => STREAM_CRYPTO_METHOD_TLSv1_3_CLIENT]],
            [false, $address, $trusting + ['min_proto_version' => STREAM_CRYPTO_PROTO_TLSv1_3]],
            [true, $address, $trusting + ['ciphers' => 'ECDHE-ECDSA-AES128-GCM-SHA256', 'security_level' => 2]],
            [false, $address, $trusting + ['ciphers' => 'ECDHE-RSA-AES128-GCM-SHA256']],
        ];
        foreach ($cases as [$isAccepted, $target, $tls]) {
            $context = stream_context_create(['ssl' => $tls]);
            $byPhp = (bool) @stream_socket_client(str_replace('rediss', 'tls', $target), context: $context);
            try {
                $byUs = $ping($target, $tls)();
            } catch (ConnectionException) {
                $byUs = false;
            }
            same([$isAccepted, $isAccepted], [$byPhp, $byUs], shown($tls));
        }
        $code = 'echo (new RedisShard([$address], ["connect_timeout" => 30]))->ping("trusted");';
        foreach (['openssl.cafile' => $certificates->authority, 'openssl.capath' => $directory] as $name => $path) {
            same('trusted', Process::php($code, compact('address'), [$name => $path])->finish(), $name);
        }
    },
    'a key with a passphrase; a server that caches no sessions' => function () use ($certificates, $trusting, $ping) {
        [$server, $address] = $certificates->server('yes', '--tls-session-caching', 'no');
        $key = Scratch::directory() . '/locked.key';
        Certificates::openssl('pkey', '-in', $certificates->key, '-aes256', '-passout', 'pass:hunter2', '-out', $key);
        $tls = $trusting + ['local_cert' => $certificates->certificate, 'local_pk' => $key];
        same(array_fill(0, 20, true), array_map($ping($address, $tls + ['passphrase' => 'hunter2']), range(1, 20)));
        foreach ([[], ['passphrase' => 'hunter3']] as $wrong) {
            $error = throws(ConnectionException::class, 'passphrase', $ping($address, $tls + $wrong));
            same(false, str_contains($error->getMessage(), 'hunter'));
        }
    },
    'an idle socket is reused, but not under other settings' => function () use ($trusting, $address, $client) {
        $id = fn (array $tls) => $client([$address], ['tls' => $tls, 'persistent' => true])->client('ID');
        $first = $id($trusting);
        usleep(20_000);
        same([true, false], [$id($trusting) === $first, $id(['verify_peer' => false]) === $first]);
    },
]);
?>
--EXPECT--
passed
