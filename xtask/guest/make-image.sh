#!/bin/sh
# Builds the guests' root file system and kernels. Needs root.
# Usage: make-image.sh SUITE OUT_DIR, which gets root.img, vmlinuz-6.1 and vmlinuz-6.12.
set -eu

PACKAGES="acl attr auditd bash bpftool btrfs-progs bubblewrap dbus dbus-user-session e2fsprogs git
  iproute2 kmod libcap2-bin libpam-systemd procps python3 socat strace sudo systemd systemd-sysv
  udev util-linux zsh"
# Debian 12 is the release that has both kernels.
KERNEL_SUITE=bookworm

# Unpacks the kernel behind a metapackage. Installing it would build an initramfs that nothing uses.
add_kernel() {
  package=$(apt-cache show "$2" | sed -n "s/^Depends: \(linux-image-$1\.[^ ,]*\).*/\1/p" | head -n 1)
  release=${package#linux-image-}
  apt-get -o APT::Sandbox::User=root download "$package"
  dpkg-deb -x "$package"_*.deb kernel
  mv "kernel/boot/vmlinuz-$release" "vmlinuz-$1"
  mkdir -p "$root/usr/lib/modules"
  mv "$(find kernel -type d -path "*/modules/$release")" "$root/usr/lib/modules"
  chroot "$root" depmod "$release"
  rm -r kernel "$package"_*.deb
}

# mmdebstrap calls back here while its apt still has the package lists.
if [ "$1" = --customize ]; then
  root=$2
  export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
  cd "$root/.."
  add_kernel 6.1 linux-image-cloud-amd64
  add_kernel 6.12 linux-image-6.12-cloud-amd64
  echo guest > "$root/etc/hostname"
  echo '127.0.0.1 localhost guest' > "$root/etc/hosts"
  : > "$root/etc/resolv.conf"
  touch "$root/etc/agentwatch-guest"
  mkdir "$root/payload"
  chroot "$root" systemctl mask auditd.service serial-getty@ttyS0.service getty.target \
    apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service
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
  "deb http://deb.debian.org/debian-security $KERNEL_SUITE-security main"
mkfs.ext4 -q -d "$out/root" -E lazy_itable_init=0 "$out/root.img" 4G
chown --reference="$out" "$out/root.img" "$out"/vmlinuz-*
