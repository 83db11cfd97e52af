#!/bin/bash
# Restarts an unhealthy kubelet, and reboots a node whose readiness keeps flipping.
set -uo pipefail

declare -ri FLIP_LIMIT=5 FLIP_WINDOW_SECONDS=600 STARTUP_SECONDS=120
declare -a flips=()
declare last_readiness=''

is_healthy() {
  curl --fail --silent --show-error --max-time 10 --output /dev/null http://127.0.0.1:10248/healthz
}

readiness() {
  local node=${HOSTNAME,,}
  if [[ -s /var/lib/kubelet/nodename ]]; then node=$(</var/lib/kubelet/nodename); fi
  [[ -f /var/lib/kubelet/kubeconfig-real ]] &&
    /opt/bin/kubectl --kubeconfig /var/lib/kubelet/kubeconfig-real --request-timeout 10s \
      get node "$node" --output 'jsonpath={.status.conditions[?(@.type=="Ready")].status}'
}

count_flips() {
  local current
  current=$(readiness) || return 0
  if [[ $last_readiness == True && $current != True ]]; then flips+=("$SECONDS"); fi
  last_readiness=$current
  while ((${#flips[@]} > 0 && SECONDS - ${flips[0]:-0} > FLIP_WINDOW_SECONDS)); do
    flips=("${flips[@]:1}")
  done
}

sleep "$STARTUP_SECONDS"
while sleep 20; do
  if ! is_healthy; then
    echo "the kubelet is unhealthy; restarting it"
    systemctl restart kubelet.service
    sleep "$STARTUP_SECONDS"
  fi
  count_flips
  if ((${#flips[@]} >= FLIP_LIMIT)); then
    echo "the node lost its readiness $FLIP_LIMIT times in $FLIP_WINDOW_SECONDS seconds; rebooting"
    systemctl reboot
  fi
done
