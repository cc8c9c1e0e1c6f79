#!/bin/sh
# Packs the language model that the build arguments MODEL, ADAPTER, PRECISION and WARM describe into /model,
# and EMBEDDING_MODEL, RERANK_MODEL and CLASSIFY_MODEL into folders of /encoders.
set -eu

# Usage: pack_encoder SOURCE FOLDER
pack_encoder() {
    [ -n "$1" ] || return 0
    # An encoder has no q6 or q4.
    precision=q8
    [ "${PRECISION:-}" != f32 ] || precision=f32
    tealight pack --model "$1" --out "/encoders/$2" --precision "$precision" --cache-dir /var/cache/tealight
}

pack_model() {
    set -- --out /model --cache-dir /var/cache/tealight
    [ "$MODEL" = default ] || set -- "$@" --model "$MODEL"
    [ -z "${ADAPTER:-}" ] || set -- "$@" --adapter "$ADAPTER"
    [ -z "${PRECISION:-}" ] || set -- "$@" --precision "$PRECISION"
    [ -z "${WARM:-}" ] || set -- "$@" --warm "$WARM"
    tealight pack "$@"
}

unused=${ADAPTER:-}${WARM:-}
[ -n "${EMBEDDING_MODEL:-}${RERANK_MODEL:-}${CLASSIFY_MODEL:-}" ] || unused=$unused${PRECISION:-}
if [ "$MODEL" = none ] && [ -n "$unused" ]; then
    echo "ADAPTER, WARM and PRECISION need a model; with MODEL=none, give them to 'tealight pack' before you push" >&2
    exit 1
fi

mkdir /model /encoders
HF_TOKEN=$(cat /run/secrets/HF_TOKEN 2>/dev/null || true)
export HF_TOKEN
cd /context
[ "$MODEL" = none ] || pack_model
pack_encoder "${EMBEDDING_MODEL:-}" embedding
pack_encoder "${RERANK_MODEL:-}" rerank
pack_encoder "${CLASSIFY_MODEL:-}" classify
# Lambda runs the image as a user of its own choosing.
chmod -R a+rX /model /encoders
