#!/bin/bash
# Debian 13's crun with its loader and libraries, as the benchmark's peer under systemd.
# It runs on any distribution once OUT_DIR/crun is copied to /opt/crun.
# shellcheck source-path=SCRIPTDIR
set -euo pipefail
. "$(dirname "$0")/common.sh"

sources=$(debian_sources)
mmdebstrap --quiet --mode=root --variant=extract --include=crun \
  trixie "$root" - <<<"${sources//bookworm/trixie}"
libraries=$root/usr/lib/x86_64-linux-gnu
loader=ld-linux-x86-64.so.2
mkdir "$out/crun"
"$libraries/$loader" --library-path "$libraries" --list "$root/usr/bin/crun" |
  grep -o "$libraries/[^ ]*" | sort -u | xargs cp -t "$out/crun" "$root/usr/bin/crun"
# A wrapper script would be timed with it, and crun executes its own file again.
patchelf --set-interpreter "/opt/crun/$loader" --force-rpath --set-rpath /opt/crun "$out/crun/crun"
