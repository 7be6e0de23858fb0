#!/bin/bash
# usage: run.sh [PYTEST_ARGUMENT...]
# Installs the engines, builds, and runs Stockade under them. Needs root.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."

contrib/install-packages.sh build test engines package lane
contrib/build.sh
exec /usr/bin/python3 -m pytest -q -rfEs --rootdir . -o testpaths=conformance "$@"
