#!/bin/bash
# OUT_DIR/usr of a Debian 13 with only QEMU, virtiofsd and nft, unpacked but not configured.
# shellcheck source-path=SCRIPTDIR
set -euo pipefail
. "$(dirname "$0")/common.sh"

sources=$(debian_sources)
mmdebstrap --quiet --mode=root --variant=extract --include="nftables qemu-system-x86 virtiofsd" \
  trixie "$root" - <<<"${sources//bookworm/trixie}"
mv "$root/usr" "$out/usr"
