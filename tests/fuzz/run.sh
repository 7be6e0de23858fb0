#!/bin/bash
# Builds the fuzz targets and runs each for a time.
#
# usage: tests/fuzz/run.sh [SECONDS [NAME...]]    default: 600 seconds, every target
set -euo pipefail
cd "$(dirname "$0")/../.."

seconds=${1:-600}
names=("${@:2}")
[ ${#names[@]} -gt 0 ] || mapfile -t names < <(ls tests/fuzz/seeds)

cmake --preset fuzz
cmake --build --preset fuzz
for name in "${names[@]}"; do
  mkdir -p "build-fuzz/corpus/$name"
  unshare --map-current-user --net "build-fuzz/tests/fuzz_$name" -max_total_time="$seconds" \
    -artifact_prefix="build-fuzz/$name-" "build-fuzz/corpus/$name" "tests/fuzz/seeds/$name"
done
