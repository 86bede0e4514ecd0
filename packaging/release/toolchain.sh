# shellcheck shell=bash
# Cross-compiles the library. Zig is the C compiler and the linker, since it can link against musl and an old glibc.
# Cargo builds Rust's standard library for each target, so one compiler serves all of them.

OLDEST_GLIBC=2.28
RUST_VERSION=1.95
# bindgen parses Zig's headers with libclang, so that must be the version of Clang that Zig is built on.
CONDA_PACKAGES=("rust=$RUST_VERSION" "rust-src=$RUST_VERSION" libclang13=20)
PYTHON_PACKAGES=(ziglang==0.15.2 cargo-zigbuild==0.24.1)
CROSS=$PWD/target/cross
COMPILERS=$CROSS/rust-$RUST_VERSION

install_toolchain() {
    install_packages "${BUILD_PACKAGES[@]}" binutils curl make python3-venv xz-utils zip
    install_from_conda "$COMPILERS" "${CONDA_PACKAGES[@]}"
    [ -d "$CROSS/zig" ] || /usr/bin/python3 -m venv "$CROSS/zig"
    "$CROSS/zig/bin/pip" install -q --disable-pip-version-check "${PYTHON_PACKAGES[@]}"
    export LIBCLANG_PATH=$COMPILERS/lib
    PATH=$COMPILERS/bin:$CROSS/zig/bin:$PATH
    # A virtual environment has one Python, so the pattern has one match.
    PATH=$(echo "$CROSS"/zig/lib/python*/site-packages/ziglang):$PATH
}

# Usage: gnu_triple ARCHITECTURE LIBC
gnu_triple() {
    echo "${1/arm64/aarch64}-linux-${2/glibc/gnu}"
}

# Usage: debian_sysroot ARCHITECTURE
# Unpacks Debian 12's OpenSSL 3.0 and musl 1.2.3, which are the oldest that the archives support. Prints their folder.
debian_sysroot() {
    local root=$CROSS/debian-$1 architecture=${1/x86_64/amd64}
    if [ ! -d "$root/files" ]; then
        apt_in "$root" bookworm "$architecture" download libssl3 libssl-dev musl
        extract_debs "$root/unpacking" "$root"/*.deb
        # OpenSSL's headers are in two folders, and the openssl crate takes one.
        cp "$root"/unpacking/usr/include/*-linux-gnu/openssl/* "$root/unpacking/usr/include/openssl"
        mv "$root/unpacking" "$root/files"
    fi
    echo "$root/files"
}

# Usage: cross_compile ARCHITECTURE LIBC PHP-HEADERS SYSROOT
# Prints the path of the library.
#
# A library for musl is linked against Debian's libssl too. That records only names, which are the same on Alpine.
cross_compile() (
    local triple target suffix=
    triple=$(gnu_triple "$1" "$2")
    target=${triple/-linux/-unknown-linux}
    [ "$2" = musl ] || suffix=.$OLDEST_GLIBC
    # Zig names its headers by relative paths if they are below the current folder, and bindgen then misses them.
    cd src || exit
    # -Zbuild-std is unstable, and RUSTC_BOOTSTRAP allows it on a stable compiler.
    RUSTC_BOOTSTRAP=1 PHP=$3/bin/php PHP_CONFIG=$3/bin/php-config \
        OPENSSL_INCLUDE_DIR=$4/usr/include OPENSSL_LIB_DIR=$4/usr/lib/$(gnu_triple "$1" glibc) OPENSSL_STATIC=0 \
        cargo zigbuild -Zbuild-std --release --locked --target "$target$suffix" --target-dir "$CROSS/cargo" >&2
    echo "$CROSS/cargo/$target/release/libredis_shard.so"
)
