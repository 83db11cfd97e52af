#!/bin/bash
# Terminates containerd when it has not answered for a minute, so that systemd starts a new one.
set -uo pipefail

declare -ri PATIENCE_SECONDS=60
declare -i last_fine=$SECONDS

while sleep 10; do
  if ! systemctl is-active --quiet containerd.service ||
    timeout "$PATIENCE_SECONDS" ctr --namespace k8s.io containers list --quiet >/dev/null; then
    last_fine=$SECONDS
  elif ((SECONDS - last_fine >= PATIENCE_SECONDS)); then
    echo "containerd does not answer; terminating it"
    systemctl kill --kill-who=main containerd.service
    last_fine=$SECONDS
  fi
done
