#!/bin/sh
# Usage: compile.sh x86_64|aarch64. Installs the builder's own server, which packs the model, and fills
# /rootfs with the server for that architecture and all that it needs to run.
set -eu
arch=$1
gnu=$arch-linux-gnu
out=${CARGO_TARGET_DIR:-target}

# Prints the path of the server for an architecture, which is compiled unless /binaries has it.
server_for() {
    if [ -e "/binaries/$1/tealight" ]; then
        echo "/binaries/$1/tealight"
        return
    fi
    target=$1-unknown-linux-gnu
    cargo build --profile dist --locked -p tealight --target "$target" --config "target.$target.linker='$1-linux-gnu-gcc'" >&2
    echo "$out/$target/dist/tealight"
}

# A clone made without symbolic links has a text file here.
[ -d server/store/manifests ] || ln -sf ../../manifests server/store/manifests
# COPY keeps dates, so changed sources can look older than what the cache mount holds.
find manifests server -type f -exec touch {} +
own=$(server_for "$(uname -m)")
install "$own" /usr/local/bin/
server=$(server_for "$arch")
install -D --strip --strip-program="$gnu-strip" "$server" /rootfs/usr/local/bin/tealight

# Only the libraries that the server links, and the loader that it names.
loader=$("$gnu-readelf" --program-headers "$server" | sed -n 's/.*interpreter: \(.*\)]/\1/p')
install -D "$("$gnu-gcc" -print-file-name="${loader##*/}")" "/rootfs$loader"
for library in $("$gnu-readelf" --dynamic "$server" | sed -n 's/.*(NEEDED).*\[\(lib.*\)]/\1/p'); do
    install -D "$("$gnu-gcc" -print-file-name="$library")" "/rootfs/lib/$gnu/$library"
done

install -D -m 644 /etc/ssl/certs/ca-certificates.crt /rootfs/etc/ssl/certs/ca-certificates.crt
install -d -m 1777 /rootfs/tmp
