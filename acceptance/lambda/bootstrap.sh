#!/bin/sh
# On Lambda the platform starts the adapter, as an extension.
lambda-adapter &
# It also waits for extensions to register. The emulator refuses one that comes after the first poll for
# an event, which the adapter makes as soon as the server is up.
while [ -n "${EMULATOR_LOG:-}" ] && ! grep -q 'agent lambda-adapter .* registered' "$EMULATOR_LOG"; do
    sleep 0.01
done
exec "$SERVER"
