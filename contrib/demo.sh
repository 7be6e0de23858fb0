#!/bin/bash
# Builds Stockade and creates, uses and deletes a busybox container, with Landlock and an
# egress policy. Run it as root or with sudo installed.
# After the build it uses no network.
set -euo pipefail
project=$(dirname "$(realpath "$0")")/..

if [ $# != 0 ] && [ "$*" != --built ]; then
  echo "usage: $0 (it builds Stockade and runs one container, and takes no arguments)" >&2
  exit 2
fi

if [ $# = 0 ]; then
  "$project/contrib/install-packages.sh" build demo
  "$project/contrib/build.sh"
  # In a network namespace of its own, where a local web server stands in for the Internet.
  isolated=(unshare --net "$project/contrib/demo.sh" --built)
  [ "$EUID" = 0 ] || isolated=(sudo "${isolated[@]}")
  exec "${isolated[@]}"
fi

PATH=$project/build/bin:$PATH
work=$(mktemp -d)
cd "$work"
stockade() {
  command stockade --root "$work/state" --operator-config "$work/operator.json" "$@"
}
clean_up() {
  stockade delete --force demo
  jobs -p | xargs -r kill
  rm -rf --one-file-system "$work"
}
trap clean_up EXIT

say() {
  printf '\n# %s\n' "$*"
}
show() {
  printf '$ %s\n' "$*"
  "$@"
}
denied() {
  if show "$@" 2>&1; then
    echo "that should have been denied" >&2
    exit 1
  fi
}

mkdir -p rootfs/{bin,etc} site
cp "$(command -v busybox)" rootfs/bin/
chroot rootfs /bin/busybox --install -s /bin
echo 'root:x:0:0::/:/bin/sh' >rootfs/etc/passwd
echo 'not for the container' >rootfs/private

echo 'a page from the allowed server' >site/index.html
ip link set lo up
ip address add 192.0.2.1/32 dev lo
ip address add 192.0.2.2/32 dev lo
busybox httpd -f -p 80 -h site &

jq -n --arg logs "$work/logs" '{
  logDir: $logs,
  egress: {hostUpstream: true},
  floor: {egress: "192.0.2.0/24:80"}
}' >operator.json
chmod 600 operator.json

say "No engine gives this container a network, so the operator lets its proxy dial from the"
echo "# host's (upstream=host), as far as the floor goes"
show cat operator.json

say "A bundle: a root filesystem, and a config with three annotations"
show stockade spec
jq '.process += {terminal: false, args: ["sleep", "600"]} | .annotations = {
  "io.stockade.jail": "hardened",
  "io.stockade.landlock": "rx:/bin ro:/etc",
  "io.stockade.egress": "192.0.2.1:80 upstream=host"
}' config.json >edited.json
mv edited.json config.json
show jq .annotations config.json

say "Create and start it"
show stockade create demo </dev/null
show stockade start demo
show stockade state demo
show stockade inspect demo

say "Landlock allows /etc and denies the rest"
show stockade exec demo cat /etc/passwd
denied stockade exec demo cat /private

say "The egress policy allows one address and denies the rest"
show stockade exec demo wget -q -O - http://192.0.2.1/
denied stockade exec demo wget -q -O - http://192.0.2.2/
show stockade egress log demo

say "Delete it"
show stockade delete --force demo
show stockade list
