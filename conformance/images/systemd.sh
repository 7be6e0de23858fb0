#!/bin/bash
# A Debian 12 container image that boots systemd, as OUT_DIR/rootfs.
# shellcheck source-path=SCRIPTDIR
set -euo pipefail
. "$(dirname "$0")/common.sh"

bootstrap systemd systemd-sysv
mv "$root" "$out/rootfs"
