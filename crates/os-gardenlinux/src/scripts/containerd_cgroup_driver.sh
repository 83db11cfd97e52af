#!/usr/bin/env bash
# Gives containerd the systemd cgroup driver if, and only if, the host has cgroup v2.
set -o errexit -o nounset -o pipefail
# shellcheck source=/dev/null
source /opt/gardener/bin/g_functions.sh

config=/etc/containerd/config.toml

if kubernetes_tasks_are_running; then
  echo 'keeping the cgroup driver, since running containers depend on it'
  exit 0
fi

wanted=false
if host_has_cgroup_v2; then wanted=true; fi

if [[ -s $config ]]; then
  before=$(<"$config")
else
  before=$(containerd config default)
  install -D -m 0644 /dev/null "$config"
fi

setting='^([[:space:]]*)SystemdCgroup[[:space:]]*=.*'
table='^[[:space:]]*\[.*\.runtimes\.runc\.options\]'
if grep -Eq "$setting" <<<"$before"; then
  after=$(sed -E "s/$setting/\\1SystemdCgroup = $wanted/" <<<"$before")
elif grep -Eq "$table" <<<"$before"; then
  after=$(sed -E "/$table/a SystemdCgroup = $wanted" <<<"$before")
else
  after=$(printf '%s\n' "$before" \
    '[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]' \
    'runtime_type = "io.containerd.runc.v2"' \
    '[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]' \
    "SystemdCgroup = $wanted")
  # TOML forbids a second header for a table that the file has already.
  if grep -Eq '^[[:space:]]*\[.*\.runtimes\.runc\]' <<<"$before"; then
    after=$(printf '%s\n' "$before" "$(tail -n 2 <<<"$after")")
  fi
fi

if [[ $after != "$(<"$config")" ]]; then
  replace_text "$config" "$after"
  echo "set SystemdCgroup to $wanted"
  # The kubelet starts after containerd, which waits for this script, so blocking would deadlock.
  if systemctl is-active --quiet kubelet.service; then
    systemctl restart --no-block kubelet.service
  fi
fi
