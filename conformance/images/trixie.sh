#!/bin/bash
# A Debian 13 root in OUT_DIR/rootfs, with its engines and the libraries of our companions.
# shellcheck source-path=SCRIPTDIR
set -euo pipefail
. "$(dirname "$0")/common.sh"

packages=(
  buildah docker.io docker-buildx docker-cli mount nftables podman
  libarchive13t64 libcares2 libcurl4t64 libnl-3-200 libssl3t64 libstdc++6 libyajl2
)
sources=$(debian_sources)
mmdebstrap --quiet --mode=root --variant=essential --include="${packages[*]}" \
  --dpkgopt='force-unsafe-io' --dpkgopt='path-exclude=/usr/share/doc/*' \
  trixie "$root" - <<<"${sources//bookworm/trixie}"
mv "$root" "$out/rootfs"
