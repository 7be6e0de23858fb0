#!/bin/bash
# usage: build.sh [TARGET...]
# Installs the libraries and builds into build/: by default, everything that `cmake --install` needs.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."

contrib/install-packages.sh build
[ -f build/build.ninja ] || cmake --preset release
cmake --build build --parallel "$(nproc)" --target "${@:-product}"
