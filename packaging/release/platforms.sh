# shellcheck shell=bash
# The platforms that a release has archives for. A platform's name is the end of its archive's name.

PLATFORMS=(php8.{1,2,3,4,5}-{x86_64,arm64}-linux-{glibc,musl}-{nts,zts})

# Usage: archive_name PLATFORM
# PIE looks for this name among the files of a release.
archive_name() {
    echo "php_redis_shard-$(project_version)_$1.zip"
}

# Usage: select_platforms [NAME ...]
# Prints the platforms that match one of the names, or all platforms.
select_platforms() {
    local name matches selected=()
    for name in "${@:-linux}"; do
        matches=$(platforms_matching "$name")
        [ -n "$matches" ] || die "no platform matches \"$name\": use words of ${PLATFORMS[0]} or ${PLATFORMS[-1]}"
        selected+=("$matches")
    done
    printf '%s\n' "${selected[@]}" | sort -u
}

# Prints the platforms that have every word of the name.
platforms_matching() {
    local words word platform
    IFS='-, ' read -r -a words <<<"${1,,}"
    for platform in "${PLATFORMS[@]}"; do
        for word in "${words[@]}"; do
            [[ -$platform- == *-"$(platform_word "$word")"-* ]] || continue 2
        done
        echo "$platform"
    done
}

# Translates the other usual spellings of a word.
platform_word() {
    case $1 in
    [0-9]*) echo "php$1" ;;
    amd64) echo x86_64 ;;
    aarch64) echo arm64 ;;
    alpine) echo musl ;;
    debian | gnu) echo glibc ;;
    *) echo "$1" ;;
    esac
}
