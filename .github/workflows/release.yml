name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  programs:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, arch: x86_64 }
          - { runner: ubuntu-24.04-arm, arch: aarch64 }
    steps:
      - uses: actions/checkout@v5
      # Built against an old C library, so that the programs run on any current Linux.
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.arch }}
          manylinux: "2_28"
          rust-toolchain: "1.95"
          args: --out dist
      - name: Check the wheel against the tag, and make an archive of its programs
        env:
          ARCH: ${{ matrix.arch }}
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --no-index dist/*.whl
          [ "$("$RUNNER_TEMP/venv/bin/tealight" --version)" = "tealight ${GITHUB_REF_NAME#v}" ]
          tar --create --gzip --file "tealight-$ARCH.tar.gz" LICENSE-MIT LICENSE-APACHE \
            --directory "$RUNNER_TEMP/venv/bin" tealight bench-client
      - uses: actions/upload-artifact@v4
        with:
          name: programs-${{ matrix.arch }}
          path: |
            dist/*.whl
            tealight-*.tar.gz

  images:
    needs: programs
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    environment: release
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Push an image with no model for each architecture, and a list of both
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME
          for arch in x86_64 aarch64; do
            mkdir -p "$RUNNER_TEMP/binaries/$arch"
            tar --extract --file "tealight-$arch.tar.gz" --directory "$RUNNER_TEMP/binaries/$arch" tealight
          done
          for name in x64 arm64; do
            docker build --platform "linux/${name/x64/amd64}" --provenance=false --file "Dockerfile.$name" \
              --build-context "binaries=$RUNNER_TEMP/binaries" --build-arg MODEL=none --tag "$image-$name" --push .
          done
          docker buildx imagetools create --tag "$image" "$image-x64" "$image-arm64"

  publish:
    needs: images
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    environment: release
    permissions:
      contents: write
      id-token: write # PyPI's trusted publishing
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes tealight-*.tar.gz dist/*.whl
