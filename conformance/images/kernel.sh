#!/bin/bash
# The kernel folder of the micro-VM tests: Debian 12's cloud kernel 6.12.
set -euo pipefail
exec "$(dirname "$0")/../../contrib/vm-kernel.sh" "${1:?usage: $0 OUT_DIR}" linux-image-6.12-cloud-amd64
