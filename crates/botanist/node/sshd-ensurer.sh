#!/bin/bash
# Keeps the SSH server running or stopped, as the Shoot says.
set -euo pipefail
declare -r SSH_ACCESS=''

declare unit=sshd.service
# On Debian, sshd.service is an alias that disappears while the server is disabled.
if systemctl cat ssh.service &>/dev/null; then unit=ssh.service; fi

if [[ $SSH_ACCESS == true ]]; then
  systemctl is-enabled --quiet "$unit" || systemctl enable "$unit"
  systemctl is-active --quiet "$unit" || systemctl start "$unit"
else
  for unit in "${unit%.service}.socket" "$unit"; do
    if systemctl is-enabled --quiet "$unit" 2>/dev/null || systemctl is-active --quiet "$unit"; then
      systemctl disable --now "$unit"
    fi
  done
  # Stopping the server leaves open sessions alive. Those inside pods are none of our business.
  pkill --ns 1 --nslist mnt --exact 'sshd(-session)?' || true
fi
