#!/usr/bin/env bash
# Runs a real program that uses Boehm GC, and gives an account of it from the collector's own log.
#
#   on_boehm.sh server SECONDS    page_server, under as much load as it takes
#   on_boehm.sh nix ROUNDS        a Nix evaluation that builds and drops attribute sets
set -euo pipefail

log=$(mktemp)
trap 'rm -f "$log"' EXIT
start=$EPOCHREALTIME
export GC_PRINT_STATS=1 GC_LOG_FILE=$log

case $1 in
server)
    coproc server { exec "$(dirname "$0")/page_server"; }
    pid=$!
    read -r port <&"${server[0]}"
    work=$(wrk -t1 -c8 -d"$2" "http://127.0.0.1:$port/" | awk '/requests in/ { print $1 }')
    kill "$pid"
    wait "$pid" || true
    ;;
nix)
    work=$2
    # At fixed addresses, since they decide what a conservative collector keeps.
    GC_INITIAL_HEAP_SIZE=16M setarch -R nix-instantiate --store dummy:// --eval --expr "with builtins; let
        package = n: { name = \"package-\${toString n}\"; value = { inputs = genList toString 20; }; };
        size = set: foldl' (sum: it: sum + length (filter isString it.inputs)) 0 (attrValues set);
      in foldl' (sum: round: sum + size (listToAttrs (genList package 2000))) 0 (genList (n: n) $work)" \
        >/dev/null
    ;;
esac

awk -v work="$work" -v start="$start" -v end="$EPOCHREALTIME" '
    /^Complete collection took/ { collections++; ms += $4 + $6 / 1e6 }
    END { printf "{\"work\":%d,\"elapsed_s\":%.4f,\"collections\":%d,\"collecting_s\":%.4f}\n",
        work, end - start, collections, ms / 1e3 }' "$log"
