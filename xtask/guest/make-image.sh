#!/bin/sh
# Builds the guests' root file system and kernels. Needs root.
# Usage: make-image.sh SUITE amd64|arm64 OUT_DIR, which gets root.img and a vmlinuz-NAME for each kernel.
set -eu

PACKAGES="acl at attr auditd bash bpftool btrfs-progs bubblewrap busybox-static ca-certificates
  cron dbus dbus-user-session docker.io e2fsprogs git iproute2 kmod libcap2-bin libpam-systemd procps
  python3 rpm slirp4netns socat strace sudo systemd systemd-sysv tmux udev util-linux zsh"
# This machine cannot run arm64's installation scripts, so that image has only what works unpacked.
ARM64_PACKAGES="acl attr bpftool btrfs-progs busybox-static e2fsprogs git iproute2 kmod
  libcap2-bin mawk mount procps python3 socat"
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
  depmod -b "$root/usr" "$release"
  rm -r kernel
}

# mmdebstrap calls back here while its apt still has the package lists.
if [ "$1" = --customize ]; then
  root=$2
  export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
  cd "$root/.."
  add_kernel 6.1 6.1 linux-image-cloud-"$ARCH" image
  add_kernel 6.12 6.12 linux-image-6.12-cloud-"$ARCH" image
  add_kernel 7.x 7 linux-image-cloud-"$ARCH" 'base binary modules'
  echo guest > "$root/etc/hostname"
  echo '127.0.0.1 localhost guest' > "$root/etc/hosts"
  : > "$root/etc/resolv.conf"
  touch "$root/etc/agentwatch-guest"
  mkdir "$root/payload"
  if [ "$ARCH" = arm64 ]; then
    for name in passwd group; do
      cp "$root/usr/share/base-passwd/$name.master" "$root/etc/$name"
    done
    ln -s mawk "$root/usr/bin/awk"
    exit
  fi
  chroot "$root" systemctl mask auditd.service serial-getty@ttyS0.service getty.target \
    apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service
  # The tests that need them start them.
  chroot "$root" systemctl disable atd.service containerd.service cron.service docker.service \
    docker.socket
  exit
fi

suite=$1
export ARCH="$2"
out=$3
set -- --variant=apt
hook=customize
if [ "$ARCH" = arm64 ]; then
  # shellcheck disable=SC2016 # mmdebstrap gives the hook its own $1.
  set -- --variant=extract --include="?essential" \
    --setup-hook='for dir in bin lib sbin; do mkdir -p "$1/usr/$dir"; ln -s usr/$dir "$1"; done'
  hook=extract
  PACKAGES=$ARM64_PACKAGES
fi
trap 'rm -rf --one-file-system "$out/root"' EXIT
# shellcheck disable=SC2016 # mmdebstrap gives the hook its own $1.
SELF=$(realpath "$0") mmdebstrap "$@" --architectures="$ARCH" \
  --include="$(echo "$PACKAGES" | xargs)" \
  --dpkgopt='path-exclude=/usr/share/locale/*' --$hook-hook='sh "$SELF" --customize "$1"' \
  "$suite" "$out/root" \
  "deb http://deb.debian.org/debian $suite main" \
  "deb http://deb.debian.org/debian $KERNEL_SUITE main" \
  "deb http://deb.debian.org/debian-security $KERNEL_SUITE-security main" \
  "deb [signed-by=$KEYRING] http://deb.debian.org/debian $NEW_KERNEL_SUITE main"
mkfs.ext4 -q -d "$out/root" -E lazy_itable_init=0 "$out/root.img" 4G
chown --reference="$out" "$out/root.img" "$out"/vmlinuz-*
