# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the project's root.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

BUILD_PACKAGES=(php-cli php-dev libclang-dev clang libssl-dev pkg-config)
LIBRARY=$PWD/target/release/libredis_shard.so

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

# Installs the named packages beside those that building needs, builds the extension and loads it.
prepare() {
    install_packages "${BUILD_PACKAGES[@]}" "$@"
    packaging/check-tools
    cargo build --release --locked --target-dir target
    load_library php "$LIBRARY"
}

php_version() {
    php -n -r 'echo PHP_MAJOR_VERSION, ".", PHP_MINOR_VERSION;'
}
