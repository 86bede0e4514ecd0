--TEST--
TLS
--FILE--
<?php

use RedisShard\ConnectionException;
use Support\Certificates;
use Support\Differential;
use Support\Process;

require __DIR__ . '/../support/bootstrap.php';

$certificates = new Certificates();
$trusting = ['cafile' => $certificates->authority];
[$server, $address] = $certificates->server();
$ping = fn (string $address, array $tls) => fn () => (new RedisShard([$address], ['tls' => $tls]))->ping();

scenarios([
    'the command suite' => function () use ($certificates, $trusting, $server, $address) {
        $shards = [[$server, $address], $certificates->server()];
        $redis = new RedisShard(array_column($shards, 1), ['tls' => $trusting, 'errors' => 'silent']);
        (new Differential($redis, fn ($key) => $shards[$redis->shardOf($key)][0], ['key%d:%d']))->run();
        same([true, $large = random_bytes(5 << 20)], [$redis->set('large', $large), $redis->get('large')]);
    },
    'a failure names its cause' => function () use ($trusting, $server, $address, $ping) {
        throws(
            ConnectionException::class,
            'UnknownIssuer',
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
    'the roots of the system are trusted' => function () use ($certificates, $address) {
        $code = "echo (new RedisShard(['$address']))->ping('trusted');";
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
    'an idle socket is reused, but not under other settings' => function () use ($trusting, $address) {
        $id = fn (array $tls) => (new RedisShard([$address], ['tls' => $tls, 'persistent' => true]))->client('ID');
        $first = $id($trusting);
        usleep(20_000);
        same([true, false], [$id($trusting) === $first, $id(['verify_peer' => false]) === $first]);
    },
]);
?>
--EXPECT--
passed
