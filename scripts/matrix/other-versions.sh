# shellcheck shell=bash
# Gets the versions of PHP, Redis and the frameworks that the matrix needs, into target/matrix.

conda_environment() {
    local prefix=$PWD/target/matrix/${1/=/-}
    install_from_conda "$prefix" "$1"
    echo "$prefix"
}

# Builds a thread-safe PHP, with php-fpm and Apache's module, since Debian has none. Prints its prefix.
thread_safe_php() {
    local root=$PWD/target/matrix/php-zts
    if [ ! -e "$root/libphp.so" ]; then
        install_packages apache2-dev make xz-utils >&2
        unpack_source bookworm php8.2 "$root/source"
        (cd "$root/source" && CFLAGS=-O1 ./configure --prefix="$root" --disable-all --disable-cgi --disable-phpdbg \
            --enable-{zts,fpm,session,pcntl,posix,ctype,tokenizer} --disable-zend-signals --with-{apxs2,openssl} &&
            make -j2 && make install-{cli,build,headers,programs} && cp sapi/fpm/php-fpm libs/libphp.so "$root") \
            >"$root/build.log" 2>&1 || die "PHP did not build: see $root/build.log"
    fi
    echo "$root"
}

# Usage: libraries_of_debian SUITE PACKAGE...
# Unpacks these PHP libraries and those that they need, without installing them. Prints their include path.
libraries_of_debian() {
    local suite=$1 root=$PWD/target/matrix/debian-$1
    shift
    if [ ! -d "$root/files" ]; then
        apt_in "$root" "$suite" "$(dpkg --print-architecture)" install -y --download-only --no-install-recommends "$@"
        extract_debs "$root/unpacking" "$root"/archives/php-*_all.deb
        # Their autoloaders name each other by where they would be installed.
        grep -rlZ --include='*.php' /usr/share/php/ "$root/unpacking" | xargs -0 sed -i "s|/usr/share/php/|$root/files&|g"
        mv "$root/unpacking" "$root/files"
    fi
    echo "$root/files/usr/share/php"
}

# Unpacks Debian 13's PHP 8.4 with the libraries that it needs, and makes it run from there. Prints its prefix.
php_of_debian_13() {
    local root=$PWD/target/matrix/debian-13 program libraries
    local usr=$root/files/usr
    if [ ! -e "$usr/bin/php" ]; then
        install_packages patchelf >&2
        unpack_php_of_debian_13 "$root" "$(dpkg --print-architecture)" php8.4-mbstring
        libraries=$usr/lib/$(uname -m)-linux-gnu
        for program in "$usr/bin/php8.4" "$usr/sbin/php-fpm8.4"; do
            patchelf --set-interpreter "$libraries"/ld-linux*.so.* --force-rpath --set-rpath "$libraries" "$program"
        done
        ln -s php8.4 "$usr/bin/php"
    fi
    echo "$usr"
}
