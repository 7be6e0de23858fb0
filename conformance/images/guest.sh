#!/bin/bash
# The lane's guest: Debian 12 with systemd, cgroup v2, AppArmor, SELinux, CRIU and the engines.
# Writes root.img, vmlinuz-VERSION and initrd-VERSION to OUT_DIR.
# shellcheck source-path=SCRIPTDIR
set -euo pipefail
. "$(dirname "$0")/common.sh"

packages=(
  systemd systemd-sysv dbus dbus-user-session libpam-systemd udev kmod
  apparmor selinux-policy-default policycoreutils
  criu podman containerd runc crun catatonit uidmap umoci
  containernetworking-plugins iproute2 iptables nftables slirp4netns
  attr busybox-static curl e2fsprogs git jq libcap2-bin openssl procps strace time wget zstd
  dnsmasq-base nginx-light postgresql
  python3 python3-jsonschema python3-pytest python3-websockets
  libarchive13 libc-ares2 libnl-route-3-200 libssl3 libyajl2
)

# add_kernel NAME META_PACKAGE
# Unpacks the kernel instead of installing it, which skips initramfs-tools.
add_kernel() {
  local name=$1 dir=$work/kernel-$1 package release
  package=$(apt-cache depends "$2" | awk '/Depends: linux-image/ {print $2}')
  release=${package#linux-image-}
  mkdir -p "$dir" "$root/usr/lib/modules"
  (
    cd "$dir"
    apt-get -qq -o APT::Sandbox::User=root download "$package"
    dpkg-deb --fsys-tarfile ./*.deb | tar -x \
      --exclude='*/kernel/sound' \
      --exclude='*/drivers/'{comedi,gpu,hid,iio,infiniband,media} \
      --exclude='*/drivers/'{net/ethernet,net/wireless,scsi,staging,usb}
  )
  mv "$(find "$dir" -type d -path "*/lib/modules/$release")" \
    "$root/usr/lib/modules/"
  cp "$dir/boot/vmlinuz-$release" "$out/vmlinuz-$name"
  cp "$dir/boot/config-$release" "$root/boot/"
  chroot "$root" depmod "$release"
  make_initrd "$release" "$dir/initrd" >"$out/initrd-$name"
}

# make_initrd RELEASE DIR
# Prints a cpio archive: busybox and the modules for the disk and the shares.
make_initrd() {
  local release=$1 dir=$2 order=10 module
  mkdir -p "$dir"/{bin,dev,modules,root}
  cp "$root/bin/busybox" "$dir/bin/"
  chroot "$root" modprobe -S "$release" --all --show-depends \
    virtio_pci virtio_blk crc32c_generic ext4 9pnet_virtio 9p |
    awk '$1 == "insmod" && !seen[$2]++ {print $2}' |
    while read -r module; do
      xz -dcf "$root$module" >"$dir/modules/$order.ko"
      order=$((order + 1))
    done
  cat >"$dir/init" <<'EOF'
#!/bin/busybox sh
/bin/busybox mount -t devtmpfs dev /dev
for module in /modules/*.ko; do /bin/busybox insmod "$module"; done
/bin/busybox mount -t ext4 /dev/vda /root
exec /bin/busybox switch_root /root /sbin/init
EOF
  chmod +x "$dir/init"
  (cd "$dir" && find . | "$root/bin/busybox" cpio -o -H newc)
}

# The service that runs the script given to the lane, then powers off.
add_job_service() {
  cat >"$root/usr/local/sbin/guest-job" <<'EOF'
#!/bin/bash
options=trans=virtio,version=9p2000.L,msize=512000
mkdir -p /share
mount -t 9p -o $options share /share
cd /share
while read -r tag path; do
  mkdir -p "$path"
  mount -t 9p -o $options,ro,cache=loose "$tag" "$path"
done <.job/ro
HOME=/root bash .job/script </dev/null >.job/out 2>&1
echo $? >.job/rc
sync
echo o >/proc/sysrq-trigger
sleep 60
EOF
  chmod +x "$root/usr/local/sbin/guest-job"
  cat >"$root/etc/systemd/system/guest-job.service" <<'EOF'
[Unit]
Wants=dbus.service systemd-logind.service systemd-user-sessions.service
After=dbus.service systemd-logind.service systemd-user-sessions.service
After=apparmor.service

[Service]
ExecStart=/usr/local/sbin/guest-job
TasksMax=infinity

[Install]
WantedBy=multi-user.target
EOF
  chroot "$root" systemctl -q enable guest-job.service
}

configure() {
  echo guest >"$root/etc/hostname"
  echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
  chroot "$root" useradd -m -u 1000 -s /bin/bash tester

  # Emulation is slow: start nothing that a job can start for itself.
  chroot "$root" systemctl -q disable containerd.service nginx.service \
    postgresql.service podman.{service,socket} podman-restart.service \
    podman-auto-update.{service,timer} cni-dhcp.{service,socket}
  chroot "$root" systemctl -q mask getty.target serial-getty@ttyS0.service \
    {apt-daily,apt-daily-upgrade,dpkg-db-backup,e2scrub_all,fstrim}.timer \
    e2scrub_reap.service systemd-udev-trigger.service
}

label_files() {
  sed -i 's/^SELINUX=.*/SELINUX=permissive/' "$root/etc/selinux/config"
  # setfiles reaches files through /proc/self/fd.
  unshare --mount-proc="$root/proc" chroot "$root" setfiles -m -F -e /proc \
    /etc/selinux/default/contexts/files/file_contexts /
}

bootstrap "${packages[@]}"
add_kernel 6.1 linux-image-amd64
add_kernel 6.12 linux-image-6.12-amd64
add_job_service
configure
label_files
mke2fs -q -t ext4 -O ^has_journal -d "$root" "$out/root.img" 6G
