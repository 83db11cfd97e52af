#!/bin/bash
# boot.sh ROOT CGROUP: runs ROOT's systemd in private namespaces, until this process is killed.
# It shares the network, to reach the servers on loopback, but may not change it or the kernel.
set -euo pipefail
declare -r ROOT=$1 CGROUP=$2

if ((BASHPID != 1)); then
  echo $$ >"$CGROUP/cgroup.procs"
  exec setpriv --pdeathsig KILL unshare --pid --fork --kill-child --mount --uts --ipc --cgroup bash "$0" "$@"
fi

mount --bind "$ROOT" "$ROOT"
cd "$ROOT"
mount -t proc proc proc
declare path
for path in proc/sys proc/sysrq-trigger; do
  if [[ -e $path ]]; then mount --bind -o ro "$path" "$path"; fi
done
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
for path in dev/{null,zero,full,random,urandom}; do
  touch "$path"
  mount --bind "/$path" "$path"
done
mkdir -p .host
pivot_root . .host
hash -r
umount --lazy /.host

exec setpriv --bounding-set=-sys_time,-sys_module,-sys_boot,-sys_rawio,-mknod,-net_admin,-syslog \
  env -i container=test /lib/systemd/systemd --unit=test.target
