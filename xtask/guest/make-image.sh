#!/bin/sh
# Builds the guests' root file system and kernels. Needs root.
# Usage: make-image.sh SUITE OUT_DIR, which gets root.img and a vmlinuz-NAME for each kernel.
set -eu

PACKAGES="acl at attr auditd bash bpftool btrfs-progs bubblewrap busybox-static cron dbus
  dbus-user-session docker.io e2fsprogs git iproute2 kmod libcap2-bin libpam-systemd procps python3
  rpm socat strace sudo systemd systemd-sysv tmux udev util-linux zsh"
# Debian 12 has 6.1 and 6.12, and the backports to Debian 13 have the newest 7.x.
KERNEL_SUITE=bookworm
NEW_KERNEL_SUITE=trixie-backports
KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

# Unpacks the kernel behind a metapackage. Installing it would build an initramfs that nothing uses.
# Usage: add_kernel NAME VERSION METAPACKAGE PARTS, where PARTS are the packages that hold its files.
add_kernel() {
  release=$(apt-cache show "$3" | sed -n "s/^Depends:.* linux-image-\($2\.[^ ,]*\).*/\1/p" | head -n 1)
  for part in $4; do
    apt-get -o APT::Sandbox::User=root download "linux-$part-$release"
    dpkg-deb -x "linux-$part-$release"_*.deb kernel
    rm "linux-$part-$release"_*.deb
  done
  mv "$(find kernel -type f -name 'vmlinuz*')" "vmlinuz-$1"
  # As an installed kernel has it.
  mv "$(find kernel -type f -name 'config*' ! -name '*.ko*')" "$root/boot/config-$release"
  mkdir -p "$root/usr/lib/modules"
  mv "$(find kernel -type d -path "*/modules/$release")" "$root/usr/lib/modules"
  chroot "$root" depmod "$release"
  rm -r kernel
}

# mmdebstrap calls back here while its apt still has the package lists.
if [ "$1" = --customize ]; then
  root=$2
  export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
  cd "$root/.."
  add_kernel 6.1 6.1 linux-image-cloud-amd64 image
  add_kernel 6.12 6.12 linux-image-6.12-cloud-amd64 image
  add_kernel 7.x 7 linux-image-cloud-amd64 'base binary modules'
  echo guest > "$root/etc/hostname"
  echo '127.0.0.1 localhost guest' > "$root/etc/hosts"
  : > "$root/etc/resolv.conf"
  touch "$root/etc/agentwatch-guest"
  mkdir "$root/payload"
  chroot "$root" systemctl mask auditd.service serial-getty@ttyS0.service getty.target \
    apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service
  # The tests that need them start them.
  chroot "$root" systemctl disable atd.service containerd.service cron.service docker.service \
    docker.socket
  exit
fi

suite=$1
out=$2
trap 'rm -rf --one-file-system "$out/root"' EXIT
# shellcheck disable=SC2016 # mmdebstrap gives the hook its own $1.
SELF=$(realpath "$0") mmdebstrap --variant=apt --include="$(echo "$PACKAGES" | xargs)" \
  --dpkgopt='path-exclude=/usr/share/locale/*' --customize-hook='sh "$SELF" --customize "$1"' \
  "$suite" "$out/root" \
  "deb http://deb.debian.org/debian $suite main" \
  "deb http://deb.debian.org/debian $KERNEL_SUITE main" \
  "deb http://deb.debian.org/debian-security $KERNEL_SUITE-security main" \
  "deb [signed-by=$KEYRING] http://deb.debian.org/debian $NEW_KERNEL_SUITE main"
mkfs.ext4 -q -d "$out/root" -E lazy_itable_init=0 "$out/root.img" 4G
chown --reference="$out" "$out/root.img" "$out"/vmlinuz-*
