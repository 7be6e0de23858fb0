#!/bin/bash
# The programs of the first release, built from this repository's history, in OUT_DIR/bin.
set -euo pipefail
commit=0df30448ed9ec3694ad13bb34edc8f72993994c2
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

git -C "$here/../.." archive "$commit" | tar -x -C "$work"

# Unoptimised, and with one compiler run for each module, it builds in about a minute.
cat >>"$work/CMakeLists.txt" <<'EOF'
# These define names that other files of their module define too.
file(GLOB separate oci/cli/commands/*.cpp oci/snapshot_support.cpp oci/state/freeze.cpp
  runtime/egress/launch.cpp runtime/landlock/learn/journal.cpp runtime/seccomp/compact.cpp)
set_source_files_properties(${separate} DIRECTORY oci runtime/egress runtime/landlock runtime/seccomp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_precompile_headers(stockade_oci PRIVATE oci/cli/command.hpp oci/state/container.hpp)
EOF
cmake -S "$work" -B "$work/build" -G Ninja -DCMAKE_BUILD_TYPE=None -DBUILD_TESTING=OFF \
  -DSTOCKADE_WERROR=OFF -DCMAKE_CXX_FLAGS='-w -DNDEBUG' -DCMAKE_UNITY_BUILD=ON \
  -DCMAKE_UNITY_BUILD_BATCH_SIZE=0
cmake --build "$work/build" --parallel "$(nproc)" --target stockade stockade-{egress,snapshot,systemd}
mkdir -p "$1/bin"
cp "$work"/build/bin/stockade{,-egress,-snapshot,-systemd} "$1/bin"
