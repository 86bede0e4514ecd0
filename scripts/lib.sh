# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the project's root.

set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# rustup adds this to the PATH only for the next login.
PATH+=:${CARGO_HOME:-$HOME/.cargo}/bin

BUILD_PACKAGES=(php-cli php-dev libclang-dev clang libssl-dev pkg-config)
LIBRARY=$PWD/target/release/libredis_shard.so
PHPREDIS=$PWD/target/phpredis-6.2

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_packages() {
    local package missing=()
    if ! command -v apt-get >/dev/null; then
        echo "Not a Debian system; taking these to be installed: $*" >&2
        return
    fi
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Usage: install_from_conda PREFIX PACKAGE...
# Makes an environment of conda-forge's packages, unless that has been done.
install_from_conda() {
    command -v micromamba >/dev/null || die "micromamba is missing: it installs ${*:2}"
    [ -d "$1/bin" ] || micromamba create -q -y -p "$1" -c conda-forge "${@:2}" >&2
}

# Usage: load_library PHP LIBRARY
# Makes every PHP process started from here on load the library, in place of a copy that is installed.
load_library() {
    local file directory=${2%/*}/ini
    rm -rf "$directory"
    mkdir "$directory"
    for file in "$("$1" -n -r 'echo PHP_CONFIG_FILE_SCAN_DIR;')"/*.ini; do
        [[ ! -e $file || $file == *redis_shard* ]] || ln -s "$file" "$directory"
    done
    echo "extension=$2" >"$directory/redis_shard.ini"
    export PHP_INI_SCAN_DIR=$directory
}

# Usage: build_library PROFILE
# Builds the extension with Cargo's profile `release` or `dev`, and points LIBRARY at it.
build_library() {
    LIBRARY=$PWD/target/${1/dev/debug}/libredis_shard.so
    packaging/check-tools &&
        cargo build --profile "$1" --locked --target-dir target
}

# Installs the named packages beside those that building needs, builds the release library and loads it.
prepare() {
    install_packages "${BUILD_PACKAGES[@]}" "$@"
    build_library release
    load_library php "$LIBRARY"
}

debian_mirror() {
    # shellcheck disable=SC2016
    apt-get indextargets --format '$(REPO_URI)' | grep -v -m1 security || die "apt knows no mirror: run apt-get update"
}

# Usage: download_from_debian PATH CHECKSUM FILE
# Fetches a file of Debian's pool, for what only Debian 13 has.
download_from_debian() {
    local mirror
    mirror=$(debian_mirror)
    /usr/lib/apt/apt-helper -qq -o APT::Sandbox::User="$(id -un)" download-file "${mirror}pool/main/$1" "$3" "SHA256:$2"
}

# Builds phpredis 6.2 with every serializer and compression, unless that has been done.
build_phpredis_6() {
    install_packages make php-igbinary php-msgpack liblz4-dev libzstd-dev
    [ ! -e "$PHPREDIS/redis-6.2.0/modules/redis.so" ] || return 0
    echo "Building phpredis 6.2"
    mkdir -p "$PHPREDIS"
    download_from_debian p/php-redis/php-redis_6.2.0.orig.tar.gz \
        5069c13dd22bd9e494bb246891052cb6cc0fc9a1b45c6a572a8be61773101363 "$PHPREDIS/source.tgz"
    tar -xf "$PHPREDIS/source.tgz" -C "$PHPREDIS"
    (
        cd "$PHPREDIS/redis-6.2.0" &&
            phpize &&
            ./configure --enable-redis-{igbinary,msgpack,lzf,zstd,lz4} --with-liblz4=/usr &&
            make -j"$(nproc)"
    ) >"$PHPREDIS/build.log" 2>&1 || die "phpredis did not build: see $PHPREDIS/build.log"
}

# Unpacks Debian 12's phpredis 5.3, without installing it, and names its library to the tests.
unpack_phpredis_5() {
    local root=$PWD/target/phpredis-5.3
    [ "$(php_version)" != 8.2 ] || unpack_package php8.2-redis "$root"
    TEST_PHPREDIS_5=$(find "$root/files" -name redis.so 2>/dev/null || true)
    export TEST_PHPREDIS_5
}

# Installing Prometheus would start its server.
unpack_promtool() {
    command -v promtool >/dev/null || unpack_package prometheus "$PWD/target/prometheus"
    TEST_PROMTOOL=$(command -v promtool || find "$PWD/target/prometheus/files/usr/bin" -name promtool 2>/dev/null || true)
    export TEST_PROMTOOL
}

# Usage: unpack_package NAME FOLDER
# Puts the files of one of Debian's packages into FOLDER/files, once. Without apt it does nothing.
unpack_package() {
    if [ ! -d "$2/files" ] && command -v apt-get >/dev/null; then
        mkdir -p "$2"
        as_root apt-get update -qq
        (cd "$2" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$1")
        dpkg-deb -x "$2/$1"_*.deb "$2/files"
    fi
}

# Loads the extension, with phpredis 6.2 as its peer.
load_phpredis_6() {
    build_phpredis_6
    load_library php "$LIBRARY"
    rm -f "$PHP_INI_SCAN_DIR"/*-redis.ini
    # A second directory, so that a test can do without it.
    echo "extension=$PHPREDIS/redis-6.2.0/modules/redis.so" >"$PHPREDIS/phpredis.ini"
    PHP_INI_SCAN_DIR+=:$PHPREDIS
}

php_version() {
    php -n -r 'echo PHP_MAJOR_VERSION, ".", PHP_MINOR_VERSION;'
}

project_version() {
    sed -n '0,/^version = /s/^version = "\(.*\)"/\1/p' Cargo.toml
}
