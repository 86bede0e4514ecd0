# shellcheck shell=bash
# Builds the extension from its pecl package, as users do, in target/matrix. Each function prints the library's path.

# Usage: pecl_package FOLDER
# Empties the folder, and prints the path of a new package in it.
pecl_package() {
    local manifest=$PWD/package.xml
    rm -rf "$1"
    mkdir -p "$1"
    (cd "$1" && pecl package "$manifest" >&2)
    echo "$1/redis_shard-$(project_version).tgz"
}

build_with_pecl() {
    local root=$PWD/target/matrix/pecl package
    package=$(pecl_package "$root")
    # pecl unpacks the source below the packaging root, and then looks for it without that root.
    mkdir -p "$root/temp" "$root/files$root"
    ln -s "$root/temp" "$root/files$root/temp"
    PHP_PEAR_TEMP_DIR=$root/temp pecl install --offline --packagingroot="$root/files" "$package" \
        >"$root/build.log" 2>&1 ||
        die "pecl did not install the extension: see $root/build.log"
    echo "$root/files$(php-config --extension-dir)/redis_shard.so"
}

# Usage: build_with_phpize_for_musl PREFIX
# On Alpine, musl is the compiler's own target. Here the variables make it so, with the cross compiler of a release.
build_with_phpize_for_musl() {
    local root=$PWD/target/matrix/musl-source package
    package=$(pecl_package "$root")
    tar -xf "$package" -C "$root" --strip-components=1
    install_toolchain >&2
    (
        export CARGO_BUILD_TARGET=x86_64-unknown-linux-musl CARGO_UNSTABLE_BUILD_STD=std RUSTC_BOOTSTRAP=1
        export OPENSSL_DIR=$1
        # These ini files name extensions for glibc.
        unset PHP_INI_SCAN_DIR
        cd "$root" &&
            "$1/bin/phpize" &&
            ./configure --with-php-config="$1/bin/php-config" CC=musl-gcc &&
            make install CARGO=cargo-zigbuild INSTALL_ROOT="$root/files"
    ) >"$root/build.log" 2>&1 || die "the extension did not build for musl: see $root/build.log"
    echo "$root/files$("$1/bin/php-config" --extension-dir)/redis_shard.so"
}
