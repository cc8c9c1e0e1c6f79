#!/bin/sh
# On Lambda the platform starts the adapter, as an extension.
lambda-adapter &
exec "$SERVER"
