#!/bin/bash
# A Debian 12 container image with everyday tools, as OUT_DIR/rootfs and OUT_DIR/rootfs.tar.
# shellcheck source-path=SCRIPTDIR
set -euo pipefail
. "$(dirname "$0")/common.sh"

bootstrap ca-certificates curl gcc git libc6-dev make nginx-light postgresql-client procps python3
tar -C "$root" --numeric-owner -cf "$out/rootfs.tar" .
mv "$root" "$out/rootfs"
