# shellcheck shell=bash
# What manual.py's shell begins with. It moves the manual's server from port 8080 to $READER_PORT.
set -euo pipefail

# A server takes the place of the last one, and the next command waits until its models are loaded.
tealight() {
    case ${1:-serve} in
        serve | -*) ;;
        *) command tealight "$@"; return ;;
    esac
    [ ! -s server.pid ] || kill -KILL "$(cat server.pid)"
    while (: <"/dev/tcp/127.0.0.1/$READER_PORT") 2>/dev/null; do sleep 0.05; done
    : >server.log
    env TEALIGHT_HOST=127.0.0.1 TEALIGHT_PORT="$READER_PORT" TEALIGHT_PRELOAD=true tealight "$@" >server.log 2>&1 &
    echo $! >server.pid
    until grep -q "listening on" server.log && curl -fs -o /dev/null "http://127.0.0.1:$READER_PORT/health"; do
        kill -0 $! || { cat server.log >&2 && rm server.pid && return 1; }
        sleep 0.05
    done
}

bench-client() {
    case " $* " in
        *" --base-url "* | *" --engines "* | " compare "*) command bench-client "$@" ;;
        *) command bench-client "$@" --base-url "http://127.0.0.1:$READER_PORT" ;;
    esac
}
