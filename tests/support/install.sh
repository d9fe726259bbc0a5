# shellcheck shell=bash
# Installers for tests/run and .ci/run, which source this from the repository's root.

servers=$PWD/target/servers

fail() {
    echo "error: $*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# Usage: apt_install PACKAGE...
apt_install() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q)
    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    "${apt[@]}" update
    "${apt[@]}" install -y --no-install-recommends "$@"
}

# Usage: conda_install FOLDER PACKAGE. Installs from conda-forge into target/servers/FOLDER, once.
conda_install() {
    local prefix=$servers/$1 conda
    [[ ! -e $prefix/.installed ]] || return 0
    for conda in micromamba mamba conda; do
        if has $conda; then
            rm -rf "$prefix"
            $conda create -q -y -p "$prefix" --override-channels -c conda-forge "$2"
            touch "$prefix/.installed"
            return
        fi
    done
    fail "installing $2 needs micromamba, mamba or conda"
}
