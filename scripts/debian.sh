# shellcheck shell=bash
# Downloads Debian's packages and sources, for any suite and architecture, without installing them.

# Usage: apt_in ROOT SUITE ARCHITECTURE APT-GET'S-ARGUMENTS...
# Runs apt-get in the folder ROOT, on a list of its own, so that the machine's packages and sources stay as they are.
apt_in() (
    local root=$1 suite=$2 architecture=$3 type=deb options
    shift 3
    [ "$1" != source ] || type=deb-src
    mkdir -p "$root"/{lists,archives}/partial
    cd "$root" || exit
    echo "$type $(debian_mirror) $suite main" >sources.list
    options=(-qq -o "Dir::Etc::SourceList=$root/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o "Dir::State::Lists=$root/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$root"
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)"
        -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture")
    apt-get "${options[@]}" update >&2
    apt-get "${options[@]}" "$@" >&2
)

# Usage: extract_debs FOLDER FILE...
extract_debs() {
    local package
    for package in "${@:2}"; do
        dpkg-deb -x "$package" "$1"
    done
}

# Usage: unpack_php_of_debian_13 ROOT ARCHITECTURE PACKAGE...
# Unpacks PHP 8.4, its headers, these packages and the libraries that they need into ROOT/files.
# Writes a usr/bin/php-config there, which names the unpacked paths.
unpack_php_of_debian_13() {
    local root=$1 architecture=$2 usr=$1/files/usr
    shift 2
    apt_in "$root" trixie "$architecture" install -y --download-only --no-install-recommends \
        php8.4-{cli,fpm,igbinary,msgpack} "$@"
    # php8.4-dev is downloaded alone, since its dependencies include a compiler.
    apt_in "$root" trixie "$architecture" download php8.4-dev
    extract_debs "$root/files" "$root"/archives/{lib,php,zlib}*.deb "$root"/php8.4-dev*.deb
    sed "s|=\"/usr|=\"$usr|" "$usr/bin/php-config8.4" >"$usr/bin/php-config"
    chmod +x "$usr/bin/php-config"
}

# Usage: debian_source SUITE PACKAGE
# Downloads the upstream tarball of one of Debian's source packages, and prints its path.
debian_source() {
    local root=$PWD/target/matrix/source-$1-$2
    if [ ! -e "$root/upstream.tar" ]; then
        apt_in "$root" "$1" "$(dpkg --print-architecture)" source --download-only "$2"
        ln -s "$(find "$root" -name "$2_*.orig.tar.*" ! -name '*.asc')" "$root/upstream.tar"
    fi
    realpath "$root/upstream.tar"
}

# Usage: unpack_source SUITE PACKAGE FOLDER
unpack_source() {
    local tarball
    tarball=$(debian_source "$1" "$2")
    mkdir -p "$3"
    tar -xf "$tarball" -C "$3" --strip-components=1
}
