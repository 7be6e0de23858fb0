#!/bin/bash
# usage: run.sh [PYTEST_ARGUMENT...]
# Installs the engines, builds, and runs Stockade under them. Needs root.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."

contrib/install-packages.sh build test engines package lane
contrib/build.sh
# pytest learns of our options, such as --full, only from a path among its arguments.
[[ " $*" == *[\ /]conformance* ]] || set -- conformance "$@"
exec /usr/bin/python3 -m pytest -q -rfEs --rootdir . "$@"
