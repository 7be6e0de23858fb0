#!/bin/bash
# usage: run.sh [CTEST_ARGUMENT...]
# Installs what the tests need, builds, and runs the unit and integration tests.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."

contrib/install-packages.sh build test
contrib/build.sh all
ctest=(ctest --test-dir build --output-on-failure --no-tests=error --parallel "$(nproc)" "$@")
if [ "$EUID" = 0 ]; then exec "${ctest[@]}"; fi

# Containers need root, but the build folder should stay its owner's.
trap 'sudo chown -R "$EUID" build/Testing' EXIT
sudo "${ctest[@]}"
