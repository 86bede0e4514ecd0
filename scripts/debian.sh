# shellcheck shell=bash
# Downloads Debian's packages and sources, for any suite and architecture, without installing them.

# Usage: apt_in ROOT SOURCE ARCHITECTURE APT-GET'S-ARGUMENTS...
# Runs apt-get on a list of its own, so that the machine's packages and sources stay as they are.
apt_in() {
    local root=$1 options
    mkdir -p "$root"/{lists,archives}/partial
    echo "$2" >"$root/sources.list"
    options=(-qq -o "Dir::Etc::SourceList=$root/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o "Dir::State::Lists=$root/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$root"
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)" -o "APT::Architecture=$3" -o "APT::Architectures=$3")
    shift 3
    apt-get "${options[@]}" update >&2
    apt-get "${options[@]}" "$@" >&2
}

# Usage: debian_source SUITE PACKAGE
# Downloads the upstream tarball of one of Debian's source packages, and prints its path.
debian_source() {
    local root=$PWD/target/matrix/source-$1-$2
    if [ ! -e "$root/upstream.tar" ]; then
        mkdir -p "$root"
        (cd "$root" && apt_in "$root" "deb-src $(debian_mirror) $1 main" "$(dpkg --print-architecture)" \
            source --download-only "$2")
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
