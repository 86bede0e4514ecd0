# shellcheck shell=bash
# The members of `scripts/test --matrix`. They use that script's `phpt`, and its variables `php` and `runner`.
# shellcheck disable=SC2154

# shellcheck source=scripts/debian.sh
source scripts/debian.sh
# shellcheck source=scripts/matrix/other-versions.sh
source scripts/matrix/other-versions.sh
# shellcheck source=scripts/matrix/other-platforms.sh
source scripts/matrix/other-platforms.sh
# shellcheck source=scripts/matrix/source-builds.sh
source scripts/matrix/source-builds.sh
# shellcheck source=packaging/release/toolchain.sh
source packaging/release/toolchain.sh

MATRIX=(debian-12 frameworks redis-server=6.2 redis-server=8 valkey-server php=8.1 php=8.5 debian-13 thread-safe
    musl arm64 pecl musl-source)

# Usage: phpt_on PREFIX [ini lines]
# Builds the extension for the PHP in that folder, and runs the suite on it.
phpt_on() {
    local prefix=$1
    shift
    PHP=$prefix/bin/php PHP_CONFIG=$prefix/bin/php-config cargo build --release --locked --target-dir "$prefix/cargo"
    mkdir -p "$prefix/cargo/ini"
    printf '%s\n' "$@" >"$prefix/cargo/ini/php.ini"
    echo "extension=$prefix/cargo/release/libredis_shard.so" >"$prefix/cargo/ini/redis_shard.ini"
    PHP_INI_SCAN_DIR=$prefix/cargo/ini
    "$prefix/bin/php" --version | head -n 1
    TEST_OTHER_PHP=1 phpt "$prefix/bin/php" "$(runner_of "$prefix/bin/php-config")" php-tests
}

# Usage: phpt_on_archive PLATFORM PREFIX [ini lines]
# Builds the release's archive for the PHP in that folder, installs it as an operator would, and runs the suite on it.
phpt_on_archive() {
    local platform=$1 prefix=$2
    shift 2
    scripts/release "$platform"
    PHP_INI_SCAN_DIR=$prefix/etc/php/conf.d
    rm -rf "$PHP_INI_SCAN_DIR"
    mkdir -p "$PHP_INI_SCAN_DIR"
    printf '%s\n' "$@" >"$PHP_INI_SCAN_DIR/php.ini"
    "$prefix/bin/php" target/dist/install.phar --prefix="$prefix"
    echo extension=redis.so >"$prefix/etc/phpredis.ini"
    PHP_INI_SCAN_DIR+=:$prefix/etc
    "$prefix/bin/php" --version | head -n 1
    TEST_OTHER_PHP=1 TEST_PHP_FPM=$prefix/sbin/php-fpm phpt "$prefix/bin/php" "$runner" php-tests
}

# Usage: phpt_on_source_build PHP LIBRARY
# Only the way of building is new here, so two tests are enough.
phpt_on_source_build() {
    load_library "$1" "$2"
    TEST_OTHER_PHP=1 phpt "$1" "$runner" php-tests/topologies/tls.phpt php-tests/project/examples.phpt
}

member_of_matrix() {
    local prefix server libraries extensions library tarball
    case $1 in
    debian-12) phpt "$php" "$runner" php-tests ;;
    frameworks)
        libraries=$(libraries_of_debian trixie "${FRAMEWORKS[@]}")
        TEST_PHP_LIBRARIES=$libraries phpt "$php" "$runner" php-tests/frameworks
        ;;
    redis-server=* | valkey-server)
        server=$(conda_environment "$1")/bin/${1%=*}
        "$server" --version
        TEST_REDIS_SERVER=$server phpt "$php" "$runner" php-tests
        ;;
    php=*)
        prefix=$(conda_environment "$1")
        TEST_PHP_CGI=$prefix/bin/php-cgi phpt_on "$prefix"
        ;;
    debian-13)
        prefix=$(php_of_debian_13) libraries=$(libraries_of_debian trixie "${FRAMEWORKS[@]}")
        extensions=(extension={ctype,iconv,mbstring,posix,tokenizer,igbinary,msgpack}.so)
        TEST_PHP_LIBRARIES=$libraries TEST_PHP_FPM=$prefix/sbin/php-fpm8.4 \
            phpt_on "$prefix" "extension_dir=$("$prefix/bin/php-config" --extension-dir)" "${extensions[@]}"
        ;;
    thread-safe)
        prefix=$(thread_safe_php)
        TEST_PHP_FPM=$prefix/php-fpm TEST_APACHE_MODULE=$prefix/libphp.so phpt_on "$prefix"
        ;;
    musl)
        prefix=$(musl_php)
        tarball=$(debian_source bookworm php8.2)
        PHP_SOURCE=$tarball phpt_on_archive php8.2-x86_64-linux-musl-nts "$prefix" extension={igbinary,msgpack}.so
        ;;
    arm64)
        # Zig also compiles phpredis and the tests' C files.
        install_toolchain
        prefix=$(arm64_php)
        extensions=(extension={ctype,iconv,phar,posix,tokenizer,igbinary,msgpack}.so)
        tarball=$(debian_source trixie php8.4)
        PHP_SOURCE=$tarball TEST_EMULATED=1 TEST_SLOWDOWN=4 TEST_CC=$ARM64_CC \
            phpt_on_archive php8.4-arm64-linux-glibc-nts "$prefix" \
            "extension_dir=$(echo "$prefix"/files/usr/lib/php/2*)" "${extensions[@]}"
        ;;
    pecl)
        library=$(build_with_pecl)
        phpt_on_source_build "$php" "$library"
        ;;
    musl-source)
        prefix=$(musl_php)
        library=$(build_with_phpize_for_musl "$prefix")
        TEST_PHP_FPM=$prefix/sbin/php-fpm phpt_on_source_build "$prefix/bin/php" "$library"
        ;;
    *) die "the matrix has no $1, only ${MATRIX[*]}" ;;
    esac
}
