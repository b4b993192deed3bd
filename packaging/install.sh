#!/bin/sh
# Installs or upgrades agentwatch in /usr/local, from the unpacked tarball. Run it as root.
# With --remove, it takes agentwatch out again and keeps the host policy and the records.
set -eu
cd "$(dirname "$0")"
umask 022

if_systemd() {
  if [ -d /run/systemd/system ]; then systemctl "$@"; fi
}

files() {
  find bin lib libexec share -type f
}

if [ "$(id -u)" != 0 ]; then
  echo "install.sh: this needs root: run it with sudo" >&2
  exit 1
fi

case ${1-} in
  '')
    if ! bin/agentwatch --version > /dev/null 2>&1; then
      echo "install.sh: bin/agentwatch does not run here: take the tarball for $(uname -m)," \
        "and unpack it where programs may run" >&2
      exit 1
    fi
    files | while read -r file; do
      install -D -m "$(stat -c %a "$file")" "$file" "/usr/local/$file"
    done
    policy=etc/agentwatch/policy.toml
    [ -e /$policy ] || install -D -m 644 $policy /$policy
    mkdir -p /etc/agentwatch/policy.d
    if_systemd daemon-reload
    if_systemd enable agentwatch.service
    if_systemd restart agentwatch.service
    ;;
  --remove)
    /usr/local/libexec/agentwatch/retire
    if_systemd disable agentwatch.service
    files | while read -r file; do rm -f "/usr/local/$file"; done
    rmdir /usr/local/libexec/agentwatch /usr/local/share/doc/agentwatch
    rmdir /etc/agentwatch/policy.d 2> /dev/null || true
    if_systemd daemon-reload
    ;;
  *)
    echo "usage: install.sh [--remove]" >&2
    exit 2
    ;;
esac
