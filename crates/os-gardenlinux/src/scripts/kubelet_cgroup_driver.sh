#!/usr/bin/env bash
# Gives the kubelet the cgroup driver that containerd uses.
set -o errexit -o nounset -o pipefail
# shellcheck source=/dev/null
source /opt/gardener/bin/g_functions.sh

config=/var/lib/kubelet/config/kubelet

driver=cgroupfs
effective=$(containerd --config=/etc/containerd/config.toml config dump)
if grep -Eq '^[[:space:]]*SystemdCgroup[[:space:]]*=[[:space:]]*true' <<<"$effective"; then
  driver=systemd
fi

if ! grep -qx "cgroupDriver: $driver" "$config"; then
  others=$(sed '/^cgroupDriver:/d' "$config")
  replace_text "$config" "$others"$'\n'"cgroupDriver: $driver"
  echo "set cgroupDriver to $driver"
fi
