#!/bin/bash
# Terminates containerd when it stops answering, so that systemd starts a new one.
set -uo pipefail

while sleep 10; do
  if systemctl is-active --quiet containerd.service &&
    ! timeout 60 ctr --namespace k8s.io containers list --quiet >/dev/null; then
    echo "containerd does not answer; terminating it"
    systemctl kill --kill-who=main containerd.service
    sleep 120
  fi
done
