#!/bin/bash
# usage: install-packages.sh PURPOSE...
# Installs what contrib/packages lists for those purposes and the machine lacks. Where there is no
# apt it installs nothing, and names what is missing.
set -euo pipefail
list=$(dirname "$(realpath "$0")")/packages
PATH=$PATH:/usr/sbin:/sbin

is_present() {
  case $1 in
    busybox) command -v busybox && ! ldd "$(command -v busybox)" ;; # It has to be static.
    \<*) c++ -std=c++20 -xc++ -E - <<<"#if !__has_include($1)"$'\n#error\n#endif' ;;
    \(*) /usr/bin/python3 -c "import importlib.util as u, sys; sys.exit(not u.find_spec('${1:1:-1}'))" ;;
    lib*.a | lib*.so) [[ $(c++ -print-file-name="$1") == /* ]] ;;
    /*) [ -e "$1" ] ;;
    *) command -v "$1" ;;
  esac &>/dev/null
}

# The first of NAME|NAME that apt can install, or else the last.
choose() {
  local name
  for name in ${1//|/ }; do
    if [[ $name == "${1##*|}" || $(LC_ALL=C apt-cache policy "$name") == *"Candidate: "[0-9]* ]]; then
      echo "$name"
      return
    fi
  done
}

purposes=$(awk '/^[a-z]/ && !seen[$1]++ {printf " %s", $1}' "$list")
for purpose in "${@:-none}"; do
  if [[ "$purposes " != *" $purpose "* ]]; then
    echo "usage: $0 PURPOSE..., each one of:$purposes" >&2
    exit 2
  fi
done

declare -A missing=()
while read -r purpose package evidence; do
  if [[ " $* " == *" $purpose "* ]] && ! is_present "$evidence"; then
    missing[$package]=$evidence
  fi
done < <(grep '^[a-z]' "$list")
[ -n "${!missing[*]}" ] || exit 0

if ! command -v apt-get >/dev/null; then
  echo "These are missing. Install your distribution's packages for them, and try again:" >&2
  for package in "${!missing[@]}"; do
    printf '  %-34s on Debian: %s\n' "${missing[$package]}" "${package##*|}"
  done | sort >&2
  exit 1
fi

apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
[ "$EUID" = 0 ] || apt=(sudo "${apt[@]}")
# A source that has nothing to do with us may be broken; the install tells whether that matters.
"${apt[@]}" update || true
packages=()
for package in "${!missing[@]}"; do packages+=("$(choose "$package")"); done
echo "Installing ${packages[*]}"
# This takes the place of the dynamic busybox, for all its users.
[ -z "${missing[busybox-static]:-}" ] || "${apt[@]}" install -y busybox-static
# Debian 12's default Boost headers conflict with the ones we need. Removing them, and whatever
# depends on them, is for the machine's owner to decide.
"${apt[@]}" install -y --no-install-recommends --no-remove "${packages[@]}" || {
  echo "If apt has to remove packages, agree to that yourself: apt-get install ${packages[*]}" >&2
  exit 1
}
