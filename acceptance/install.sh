# shellcheck shell=bash
# Sourced by the scripts in this folder. Installs outside programs once, under $ACCEPTANCE_TOOLS.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export ACCEPTANCE_TOOLS=${ACCEPTANCE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/tealight-acceptance}
mkdir -p "$ACCEPTANCE_TOOLS/bin"
export PATH=$ACCEPTANCE_TOOLS/venv/bin:$ACCEPTANCE_TOOLS/bin:$PATH

# The newest adapter on crates.io. The images pin a later one, which is published only as an image.
adapter_version=1.0.0-rc1
sam_cli_version=1.170.0

die() {
    echo "$0: $*" >&2
    exit 1
}

# need PROGRAM ADVICE
need() {
    command -v "$1" >/dev/null || die "$1 is missing. $2"
}

# Exports TEALIGHT_BIN as an absolute path, and builds the server if it is not set. Arguments go to cargo.
find_tealight() {
    if [ -z "${TEALIGHT_BIN:-}" ]; then
        need cargo "Install Rust (https://rustup.rs), or set TEALIGHT_BIN."
        (cd "$root" && cargo build --release --locked -p tealight "$@")
        TEALIGHT_BIN=${CARGO_TARGET_DIR:-$root/target}/release/tealight
    fi
    [ -x "$TEALIGHT_BIN" ] || die "TEALIGHT_BIN is $TEALIGHT_BIN, which is not a program."
    TEALIGHT_BIN=$(realpath "$TEALIGHT_BIN")
    export TEALIGHT_BIN
}

install_python_packages() {
    need python3 "Install Python 3.11 or later."
    local venv=$ACCEPTANCE_TOOLS/venv requirements=$root/acceptance/requirements.txt
    cmp -s "$requirements" "$venv/requirements.txt" && return
    python3 -m venv "$venv" || die "cannot make a virtual environment. On Debian, install python3-venv."
    "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile -r "$requirements"
    cp "$requirements" "$venv/"
}

# install_crate PROGRAM CRATE VERSION. It is not optimised, since building takes longer than running.
install_crate() {
    [ -x "$ACCEPTANCE_TOOLS/bin/$1" ] && return
    need cargo "Install Rust (https://rustup.rs); $1 is built from source."
    echo "Building $1 $3"
    CARGO_PROFILE_DEV_DEBUG=false CARGO_PROFILE_DEV_STRIP=true cargo install --quiet --locked --debug \
        --root "$ACCEPTANCE_TOOLS" "$2" --version "$3"
}

install_adapter() {
    install_crate lambda-adapter lambda_web_adapter "$adapter_version"
}

# AWS ships its Runtime Interface Emulator inside the SAM CLI's wheel.
install_emulator() {
    local emulator=$ACCEPTANCE_TOOLS/bin/aws-lambda-rie wheel=$ACCEPTANCE_TOOLS/wheel arch
    [ -x "$emulator" ] && return
    arch=$(uname -m)
    pip install --quiet --disable-pip-version-check --no-compile --no-deps --upgrade --target "$wheel" \
        "aws-sam-cli==$sam_cli_version"
    install "$wheel/samcli/local/rapid/aws-lambda-rie-${arch/aarch64/arm64}" "$emulator"
    rm -r "$wheel"
}

# In an environment of its own, since it pins what the tests pin.
install_sam() {
    python3 -m venv "$ACCEPTANCE_TOOLS/sam"
    "$ACCEPTANCE_TOOLS/sam/bin/pip" install --quiet --disable-pip-version-check --no-compile "aws-sam-cli==$sam_cli_version"
}

# buildah, on a store apart from the machine's.
own_buildah() {
    buildah --storage-driver vfs --root "$ACCEPTANCE_TOOLS/buildah" "$@"
}

# install_from_conda PROGRAM PACKAGE
install_from_conda() {
    command -v "$1" >/dev/null && return
    local conda
    conda=$(command -v micromamba mamba conda | head -n 1) || true
    [ -n "$conda" ] ||
        die "$1 is missing. Put it on PATH, or install micromamba, mamba or conda to get it from conda-forge."
    "$conda" create --yes --quiet --prefix "$ACCEPTANCE_TOOLS/$1" --override-channels -c conda-forge "$2"
    ln -sf "$ACCEPTANCE_TOOLS/$1/bin/$1" "$ACCEPTANCE_TOOLS/bin/"
}

install_minio() {
    install_from_conda minio minio-server
}

[ "$(uname -s)" = Linux ] || die "the Lambda emulator runs only on Linux."
