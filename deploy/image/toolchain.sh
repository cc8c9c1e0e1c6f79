#!/bin/sh
# Usage: toolchain.sh x86_64|aarch64. Adds a cross compiler, unless the builder is of that architecture.
set -eu
arch=$1
[ "$arch" != "$(uname -m)" ] || exit 0

case $arch in
    x86_64) packages="gcc-x86-64-linux-gnu libc6-dev-amd64-cross" ;;
    aarch64) packages="gcc-aarch64-linux-gnu libc6-dev-arm64-cross" ;;
esac
apt-get update
# shellcheck disable=SC2086
apt-get install -y --no-install-recommends $packages

target=$arch-unknown-linux-gnu
[ -d "$(rustc --print target-libdir --target "$target")" ] || rustup target add "$target"
