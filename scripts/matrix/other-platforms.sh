# shellcheck shell=bash
# Gets a PHP for musl and a PHP for arm64, into target/matrix. Both run on x86_64 Debian.

MUSL_PREFIX=$PWD/target/matrix/php-musl
ARM64_CC="zig cc -target aarch64-linux-gnu.2.38"

# Builds PHP 8.2 for musl, with the layout of the official Alpine image, and phpredis 6.2 as a peer. Prints its prefix.
musl_php() {
    install_packages musl-tools make perl xz-utils >&2
    build_for_musl bookworm openssl make_openssl
    build_for_musl bookworm php8.2 make_php
    build_for_musl bookworm lz4 make_compression_library
    build_for_musl bookworm libzstd make_compression_library
    build_for_musl trixie php-igbinary make_extension
    build_for_musl trixie php-msgpack make_extension
    build_for_musl trixie php-redis make_extension --enable-redis-{igbinary,msgpack,lzf,zstd,lz4} \
        --with-{liblz4,libzstd}="$MUSL_PREFIX"
    echo "$MUSL_PREFIX"
}

# Usage: build_for_musl SUITE PACKAGE COMMAND...
# Runs the command in the source of one of Debian's packages, once.
build_for_musl() {
    local source=$MUSL_PREFIX/source/$2
    [ ! -e "$source.built" ] || return 0
    unpack_source "$1" "$2" "$source"
    (
        export CC=musl-gcc CFLAGS=-O1 PKG_CONFIG_LIBDIR=$MUSL_PREFIX/lib/pkgconfig MAKEFLAGS
        MAKEFLAGS=-j$(nproc)
        cd "$source" && "${@:3}"
    ) >"$source.log" 2>&1 || die "$2 did not build: see $source.log"
    touch "$source.built"
}

# The parts that are left out need the kernel's headers, which musl-gcc lacks.
make_openssl() {
    ./Configure --prefix="$MUSL_PREFIX" --libdir=lib --openssldir=/etc/ssl no-secure-memory no-afalgeng no-tests &&
        make build_libs &&
        make install_dev
}

make_php() {
    ./configure --prefix="$MUSL_PREFIX" --disable-all --disable-cgi --disable-phpdbg \
        --enable-{fpm,session,pcntl,posix,ctype,filter,tokenizer,phar} --with-{iconv,openssl} \
        --with-config-file-scan-dir="$MUSL_PREFIX/etc/php/conf.d" &&
        make &&
        make install-{cli,build,headers,programs,fpm}
}

make_compression_library() {
    make -C lib install PREFIX="$MUSL_PREFIX" ZSTD_LEGACY_SUPPORT=0
}

# Usage: make_extension [configure's options]
make_extension() {
    "$MUSL_PREFIX/bin/phpize" &&
        ./configure --with-php-config="$MUSL_PREFIX/bin/php-config" "$@" &&
        make install
}

# Unpacks Debian 13's PHP 8.4 for arm64, builds phpredis 6.2 for it, and writes scripts that run it under qemu.
# Prints the prefix of those scripts.
arm64_php() {
    local root=$PWD/target/matrix/php-arm64
    install_packages qemu-user-static >&2
    if [ ! -e "$root/sbin/php-fpm" ]; then
        unpack_php_of_debian_13 "$root" arm64 lib{lz4,zstd}-dev
        ln -sfn usr/lib "$root/files/lib"
        write_emulated "$root/files" /usr/bin/php8.4 "$root/bin/php"
        (make_phpredis_for_arm64 "$root") >"$root/phpredis.log" 2>&1 ||
            die "phpredis did not build: see $root/phpredis.log"
        write_emulated "$root/files" /usr/sbin/php-fpm8.4 "$root/sbin/php-fpm"
    fi
    echo "$root"
}

# Usage: make_phpredis_for_arm64 ROOT
# Debian's package lacks msgpack, which the comparisons need. phpredis's RedisCluster keeps -1 in a char, so an aborted
# transaction fails there unless char is signed.
make_phpredis_for_arm64() {
    local usr=$1/files/usr
    unpack_source trixie php-redis "$1/phpredis"
    cd "$1/phpredis" &&
        phpize &&
        ./configure --host=aarch64-linux-gnu --with-php-config="$usr/bin/php-config" \
            --enable-redis-{igbinary,msgpack,lzf,zstd,lz4} --with-{liblz4,libzstd}="$usr" \
            CC="$ARM64_CC" CFLAGS="-O1 -fsigned-char" LDFLAGS="-L$usr/lib/aarch64-linux-gnu" &&
        make -j"$(nproc)" install
}

# Usage: write_emulated ROOT PROGRAM SCRIPT
# The program takes the script for itself, so that the processes that it starts from PHP_BINARY are emulated too.
write_emulated() {
    mkdir -p "${3%/*}"
    cat >"$3" <<END
#!/bin/sh
exec qemu-aarch64-static -cpu neoverse-n1 -L "$1" -0 "$3" "$1$2" "\$@"
END
    chmod +x "$3"
}
