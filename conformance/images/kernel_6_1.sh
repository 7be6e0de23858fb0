#!/bin/bash
# A second kernel folder for the micro-VM tests: Debian 12's default, in which virtio is a module.
set -euo pipefail
exec "$(dirname "$0")/../../contrib/vm-kernel.sh" "${1:?usage: $0 OUT_DIR}" linux-image-amd64
