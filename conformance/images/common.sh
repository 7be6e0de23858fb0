# shellcheck shell=bash
# What the image scripts share. Each is run as root on Debian 12 with one argument, the folder to
# fill, and takes its packages from the machine's own apt sources.

if [ -z "${IN_MOUNT_NS:-}" ]; then
  IN_MOUNT_NS=1 exec unshare --mount --propagation private "$0" "$@"
fi

mkdir -p "${1:?usage: $0 OUT_DIR}"
out=$(realpath "$1")
work=$(mktemp -d "$out/work.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"
export TMPDIR=$work
root=$work/root

debian_sources() {
  # shellcheck disable=SC2016 # apt expands these.
  apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' \
    'Origin: Debian' 'Created-By: Packages' |
    grep -E ' bookworm(-updates|-security)? main$' | sort -u
}

# bootstrap PACKAGE...: installs Debian 12 in $root.
bootstrap() {
  local sources
  sources=$(debian_sources) || {
    echo "no Debian 12 apt source found; run apt-get update" >&2
    exit 1
  }
  mmdebstrap --quiet --mode=root --variant=apt --include="$*" \
    --dpkgopt='force-unsafe-io' \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/man/*' \
    bookworm "$root" - <<<"$sources"
  : >"$root/etc/apt/sources.list" # No image is ever given a network to install from.
  : >"$root/etc/resolv.conf"
}
