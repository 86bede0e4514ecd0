# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the project's root.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

BUILD_PACKAGES=(php-cli php-dev libclang-dev clang)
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

require_cargo() {
    command -v cargo >/dev/null || die "cargo is missing: install Rust 1.88 or later with rustup"
}

# Makes every PHP process started from here on load this library.
load_library() {
    local directory
    directory=$(dirname "$1")/ini
    mkdir -p "$directory"
    echo "extension=$1" >"$directory/redis_shard.ini"
    export PHP_INI_SCAN_DIR=:$directory
}

# Installs the named packages beside those that building needs, builds the extension and loads it.
prepare() {
    require_cargo
    install_packages "${BUILD_PACKAGES[@]}" "$@"
    cargo build --release --locked --target-dir target
    load_library "$LIBRARY"
}
