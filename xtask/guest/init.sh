#!/bin/bash
# A guest's first process. Usage: init.sh shell | systemd
# It runs /payload/script, and reports to xtask in its last line.
set -eu

# Links, since copying is slow under emulation.
place_files() {
  cd /payload/files
  find . -type f | while read -r file; do
    mkdir -p "/${file%/*}"
    ln -sf "/payload/files/${file#./}" "/$file"
  done
  cd /
}

mount_kernel_file_systems() {
  mount -t sysfs sys /sys
  mount -t cgroup2 -o nsdelegate cgroup /sys/fs/cgroup
  mount -t bpf bpf /sys/fs/bpf
  mount -t securityfs security /sys/kernel/security
  mount -t tracefs trace /sys/kernel/tracing
  mount -t tmpfs -o mode=755 run /run
  mkdir /dev/pts /dev/shm
  mount -t devpts devpts /dev/pts
  mount -t tmpfs shm /dev/shm
  ln -s /proc/self/fd /dev/fd
  ln -s fd/0 /dev/stdin
  ln -s fd/1 /dev/stdout
  ln -s fd/2 /dev/stderr
}

# Only a guest that runs the agent clients or the real tools has their disk.
mount_clients() {
  [ -e /dev/vdb ] || return 0
  mkdir /clients
  mount -o ro /dev/vdb /clients
  modprobe overlay
  export XDG_CACHE_HOME=/clients PATH=$PATH:/clients/node/bin
}

run_script() {
  export HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin
  mount_clients
  local verdict=ok
  bash /payload/script < /dev/null || verdict="the script failed with status $?"
  # Bit 7 stands for an oops, and bit 9 for a warning.
  if (($(cat /proc/sys/kernel/tainted) & (1 << 7 | 1 << 9))); then
    dmesg | tail -n 100
    verdict="the kernel reported a fault"
  fi
  printf '\nguest finished: %s\n' "$verdict"
  # xtask ends the guest once the slow console has delivered that.
  sleep infinity
}

case $1 in
  shell)
    mount -t proc proc /proc
    mount_kernel_file_systems
    place_files
    ip link set lo up
    modprobe loop
    export AGENTWATCH_BIN=/usr/local/bin/agentwatch
    run_script
    ;;
  systemd)
    place_files
    cat > /etc/systemd/system/script.service <<'UNIT'
[Unit]
Requires=multi-user.target
After=multi-user.target
FailureAction=reboot-immediate
[Service]
# There is one service, so its tests take turns.
Environment=RUST_TEST_THREADS=1
ExecStart=bash /payload/init script
StandardOutput=file:/dev/ttyS0
UNIT
    exec /lib/systemd/systemd --unit=script.service --show-status=false
    ;;
  script)
    run_script
    ;;
esac
