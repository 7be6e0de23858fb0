#!/bin/bash
# usage: lint.sh [format|scripts|tidy]...
# Checks all code that git knows of. With no argument it makes every check.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."

files() {
  git ls-files -z -- "$@"
}

check_format() {
  files '*.cpp' '*.hpp' | xargs -0 clang-format-19 --dry-run --Werror
}

check_scripts() {
  files '*.sh' .ci/run | xargs -0 shellcheck --external-sources
  files '*.py' | xargs -0 /usr/bin/python3 -m flake8
  files '*.py' ':!tests' ':!*/test_*' | xargs -0 /usr/bin/python3 -m mypy
}

check_tidy() {
  [ -f build/compile_commands.json ] || cmake --preset release
  # The largest files go first, so that no core is left waiting for one at the end.
  files '*.cpp' | xargs -0 ls -S |
    xargs -d '\n' -n 1 -P "$(nproc)" clang-tidy-19 -p build --quiet \
      --extra-arg=-Wno-unknown-warning-option 2>&1 | sed '/^[0-9]* warnings* generated/d'
}

contrib/install-packages.sh build test lint
[ $# != 0 ] || set -- format scripts tidy
for check; do
  case $check in
    format) check_format ;;
    scripts) check_scripts ;;
    tidy) check_tidy ;;
    *) echo "usage: $0 [format|scripts|tidy]..." >&2 && exit 2 ;;
  esac
done
