#!/bin/sh
# Unpacks a kernel package of Debian's into a folder for "vm.kernel". Nothing is installed, so the
# host's boot menu stays as it is. Run it again to update the kernel.
# usage: vm-kernel.sh FOLDER [PACKAGE]     (default: Debian's newest cloud kernel)
set -eu
[ $# -ge 1 ] || { echo "usage: $0 FOLDER [PACKAGE]" >&2; exit 2; }
PATH=$PATH:/usr/sbin:/sbin
umask 022

newest_cloud_kernel() {
    apt-cache pkgnames linux-image- | grep -E -- '^linux-image-[0-9][^ ]*-cloud-amd64$' |
        sort -V | tail -n 1
}

package=${2:-$(newest_cloud_kernel)}
[ -n "$package" ] || { echo "$0: apt knows no cloud kernel; run 'apt-get update'" >&2; exit 1; }
# A metapackage stands for the kernel that it depends on.
kernel=$(apt-cache depends --important "$package" | sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p')
package=${kernel:-$package}

mkdir -p "$1"
folder=$(realpath "$1")
work=$(mktemp -d "$folder/.unpacking-XXXXXX")
trap 'rm -rf "$work"' EXIT
(cd "$work" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package")
dpkg-deb -x "$work"/*.deb "$work/root"
[ -d "$work/root/lib/modules" ] || mv "$work/root/usr/lib" "$work/root/lib"
version=$(ls "$work/root/lib/modules")

# With depmod's index the guest loads any module on demand, as a nested container engine needs.
if command -v depmod >/dev/null; then
    depmod -b "$work/root" "$version"
else
    echo "$0: without depmod, from the kmod package, guests load only the modules they boot with" >&2
fi

# Running guests may be using the modules of a version that is there already. The image comes last,
# since a version counts once it has one.
mkdir -p "$folder/boot" "$folder/lib/modules"
[ -d "$folder/lib/modules/$version" ] || mv "$work/root/lib/modules/$version" "$folder/lib/modules/"
[ -f "$folder/boot/vmlinuz-$version" ] || mv "$work/root/boot/vmlinuz-$version" "$folder/boot/"
echo "$folder has Linux $version"
