# shellcheck shell=bash
# Configures PHP's source for a platform, to get its headers. PHP itself is not compiled.
#
# A later patch release may have functions that an earlier one lacks, and its headers may call them. So a library is
# built against the first release of its PHP version, and then loads in all of them.

# The first release of each version, and the SHA-256 of its tarball.
declare -A FIRST_RELEASES=(
    [8.1]="8.1.0 a1317eff0723a2b3d3122bbfe107a1158570ea2822dc35a5fb360086db0f6bbc"
    [8.2]="8.2.0 6ea4c2dfb532950fd712aa2a08c1412a6a81cd1334dd0b0bf88a8e44c2b3a943"
    [8.3]="8.3.0 1db84fec57125aa93638b51bb2b15103e12ac196e2f960f0d124275b2687ea54"
    [8.4]="8.4.1 94c8a4fd419d45748951fa6d73bd55f6bdf0adaefb8814880a67baa66027311f"
    [8.5]="8.5.0 39cb6e4acd679b574d3d3276f148213e935fc25f90403eb84fb1b836a806ef1e"
)
# The configure checks of older releases are in a C that today's compilers refuse by default.
OLD_C_FLAGS="-Wno-implicit-function-declaration -Wno-implicit-int -Wno-incompatible-function-pointer-types"

# Usage: first_release VERSION
# Downloads the tarball, and prints its path.
first_release() {
    local release checksum file
    read -r release checksum <<<"${FIRST_RELEASES[$1]}"
    file=$CROSS/php-$release.tar.xz
    if [ ! -e "$file" ]; then
        curl -fsSL --retry 3 -o "$file.part" "https://www.php.net/distributions/${file##*/}" ||
            die "cannot download PHP $release: put its tarball at $file, or name another in PHP_SOURCE"
        mv "$file.part" "$file"
    fi
    sha256sum --check --quiet <<<"$checksum  $file" >&2 || die "$file has the wrong checksum"
    echo "$file"
}

# Usage: php_headers VERSION ARCHITECTURE LIBC THREADS
# Prints a prefix that has the headers, php-config, and a `php` that only describes the platform.
php_headers() {
    local tarball=${PHP_SOURCE-} release prefix
    [ -n "$tarball" ] || tarball=$(first_release "$1")
    release=$(tar -xOf "$tarball" --wildcards --occurrence '*/main/php_version.h' | macro_value PHP_VERSION)
    [[ $release == "$1".* ]] || die "$tarball is the source of PHP $release, and not of PHP $1"
    echo "The library will load in PHP $release and later patch releases" >&2
    prefix=$CROSS/php$release-$2-$3-$4
    if [ ! -e "$prefix/bin/php" ]; then
        install_headers "$tarball" "$prefix" "$(gnu_triple "$2" "$3")" "$4"
        write_php_description "$prefix" "$4"
    fi
    echo "$prefix"
}

# Prints the value of a macro in the header on the standard input.
macro_value() {
    sed -n "s/^#define $1 \"\?\([^\"]*\)\"\?$/\1/p"
}

# Usage: install_headers TARBALL PREFIX TRIPLE THREADS
install_headers() {
    local options=(--prefix="$2" --host="$3" --disable-all --disable-cgi --disable-phpdbg)
    [ "$4" = nts ] || options+=(--enable-zts --disable-zend-signals)
    rm -rf "$2"
    mkdir -p "$2/source"
    tar -xf "$1" -C "$2/source" --strip-components=1
    (cd "$2/source" && ./configure "${options[@]}" CC="zig cc -target $3" CFLAGS="-O2 $OLD_C_FLAGS" &&
        make install-headers install-programs) >"$2/configure.log" 2>&1 ||
        die "PHP's source was not configured: see $2/configure.log"
    rm -rf "$2/source"
}

# Usage: write_php_description PREFIX THREADS
# ext-php-rs runs `php -i` to read these three lines.
write_php_description() {
    local api thread_safety=disabled
    api=$(macro_value PHP_API_VERSION <"$1/include/php/main/php.h")
    [ "$2" = nts ] || thread_safety=enabled
    cat >"$1/bin/php" <<END
#!/bin/sh
echo "PHP API => $api"
echo "Thread Safety => $thread_safety"
echo "Debug Build => no"
END
    chmod +x "$1/bin/php"
}
