#!/bin/bash
# Brings this node to its pool's configuration, and reports that to the shoot.
# It runs twice a minute and may be stopped at any line, so each step records its result last.
set -euo pipefail
declare -r KUBERNETES_VERSION=''
declare -r HYPERKUBE_IMAGE=''
declare -r MAX_DELAY_SECONDS=''
declare -r DATA_VOLUME_BYTES=''
declare -r BOOTSTRAP_TOKEN=''
declare -r HANDS_OVER=''
declare -r APPLY_COMMAND=''
declare -ra UNITS=()
declare -ra FILES=()
declare -r COPY_SCRIPT_BASE64=''
declare -r CLOUD_CONFIG_BASE64=''

declare -r STATE=/var/lib/cloud-config-downloader
declare -r DOWNLOADS=$STATE/downloads
declare -r HYPERKUBE=$DOWNLOADS/hyperkube
declare -r KUBELET=/var/lib/kubelet
declare -r DOWNLOADER_UNIT=cloud-config-downloader.service
declare -r RESTART_ANNOTATION=worker.gardener.cloud/restart-systemd-services

# store PATH MODE: replaces a file with standard input, if they differ.
store() {
  (umask 077 && cat >"$1.new")
  chmod "$2" "$1.new"
  if cmp --silent "$1.new" "$1"; then rm "$1.new"; else mv "$1.new" "$1"; fi
}

# holds PATH TEXT
holds() {
  [[ -f $1 && $(<"$1") == "$2" ]]
}

kubectl() {
  "$HYPERKUBE/kubectl" --kubeconfig "$KUBELET/kubeconfig-real" --request-timeout 30s "$@"
}

# Prints the first disk of the data volume's size that has no partition, file system or mount.
unused_disk() {
  local name size type
  while read -r name size type; do
    if [[ $type == disk && $size == "$DATA_VOLUME_BYTES" &&
      -z $(lsblk --noheadings --output PTTYPE,FSTYPE,MOUNTPOINT "$name" | tr -d '[:space:]') ]]; then
      echo "$name"
      return
    fi
  done < <(lsblk --bytes --nodeps --noheadings --paths --output NAME,SIZE,TYPE)
  echo "no unused disk has $DATA_VOLUME_BYTES bytes" >&2
  return 1
}

mount_data_volume() {
  if [[ -z $DATA_VOLUME_BYTES ]] || [[ $(findmnt --noheadings --output LABEL /var/lib) == KUBEDEV ]]; then return; fi
  local disk staging=/run/kubelet-data-volume
  if ! disk=$(blkid --label KUBEDEV); then
    # The disk gets its real label only once the copy is whole.
    if ! disk=$(blkid --label KUBEDEV-copying); then
      disk=$(unused_disk)
      mkfs.ext4 -q -L KUBEDEV-copying -O quota,project -E quotatype=usrquota:grpquota:prjquota "$disk"
    fi
    mkdir -p "$staging"
    mountpoint --quiet "$staging" || mount "$disk" "$staging"
    cp --archive /var/lib/. "$staging"
    umount "$staging"
    e2label "$disk" KUBEDEV
  fi
  mount --options defaults,prjquota "$disk" /var/lib
  # They still hold files of the directory that the mount hides.
  systemctl try-restart containerd.service docker.service || true
}

download_binaries() {
  if holds "$HYPERKUBE/last_downloaded_hyperkube_image" "$HYPERKUBE_IMAGE"; then return; fi
  local container binary
  docker pull "$HYPERKUBE_IMAGE"
  container=$(docker create "$HYPERKUBE_IMAGE" /kubelet)
  for binary in kubelet kubectl; do
    docker cp "$container:/$binary" "$HYPERKUBE/$binary.new"
    chmod 755 "$HYPERKUBE/$binary.new"
    mv "$HYPERKUBE/$binary.new" "$HYPERKUBE/$binary"
  done
  docker rm "$container"
  echo "$HYPERKUBE_IMAGE" | store "$HYPERKUBE/last_downloaded_hyperkube_image" 644
}

has_joined() {
  [[ -f $KUBELET/kubeconfig-real && -f $KUBELET/pki/kubelet-client-current.pem ]]
}

update_bootstrap_kubeconfig() {
  if has_joined; then
    rm -f "$KUBELET/kubeconfig-bootstrap" "$STATE/credentials/bootstrap-token"
    return
  fi
  # The machine's own token comes first, since the shared one may have expired in an old script.
  local token
  token=$(grep --no-messages --line-regexp --extended-regexp '[a-z0-9]{6}\.[a-z0-9]{16}' "$STATE/credentials/bootstrap-token") ||
    token=$BOOTSTRAP_TOKEN
  if [[ -z $token ]]; then
    echo "the kubelet has no client certificate, and there is no bootstrap token to get one with" >&2
    return
  fi
  store "$KUBELET/kubeconfig-bootstrap" 600 <<KUBECONFIG
apiVersion: v1
kind: Config
current-context: kubelet-bootstrap
contexts:
- name: kubelet-bootstrap
  context: {cluster: kubelet-bootstrap, user: kubelet-bootstrap}
clusters:
- name: kubelet-bootstrap
  cluster:
    server: "$(<"$STATE/credentials/server")"
    certificate-authority-data: "$(base64 --wrap 0 "$STATE/credentials/ca.crt")"
users:
- name: kubelet-bootstrap
  user:
    token: "$token"
KUBECONFIG
}

# Prints the name of this machine's Node, or nothing while there is none.
node_name() {
  if [[ ! -s $KUBELET/nodename && -f $KUBELET/kubeconfig-real ]]; then
    local host=${HOSTNAME,,} name
    # Newer API servers let a kubelet read its own Node, but not search for it.
    name=$(kubectl get nodes --selector "kubernetes.io/hostname=$host" --output 'jsonpath={.items[*].metadata.name}' ||
      kubectl get node "$host" --output 'jsonpath={.metadata.name}' || true)
    if [[ -n $name && $name != *' '* ]]; then echo "$name" | store "$KUBELET/nodename" 644; fi
  fi
  if [[ -s $KUBELET/nodename ]]; then cat "$KUBELET/nodename"; fi
}

# restart_requested_units NODE
restart_requested_units() {
  local requested unit restart_downloader=false
  local -a units
  # A broken kubelet credential must not keep the node from taking the configuration that mends it.
  requested=$(kubectl get node "$1" --output "jsonpath={.metadata.annotations.${RESTART_ANNOTATION//./\\.}}") || return 0
  if [[ -z $requested ]]; then return; fi
  IFS=', ' read -ra units <<<"$requested"
  for unit in "${units[@]}"; do
    if [[ ${unit%.service}.service == "$DOWNLOADER_UNIT" ]]; then
      restart_downloader=true
    else
      systemctl restart -- "$unit" || true
    fi
  done
  kubectl annotate node "$1" "$RESTART_ANNOTATION-"
  if $restart_downloader; then
    systemctl restart --no-block "$DOWNLOADER_UNIT"
    exit 0
  fi
}

# Each node keeps its own pace, so that the kubelets of a pool do not restart together.
is_due() {
  local delay=0 last=0
  if [[ -s $STATE/execution_delay_seconds ]]; then delay=$(<"$STATE/execution_delay_seconds"); fi
  if ((delay < 30 || delay > 30 + MAX_DELAY_SECONDS)); then
    delay=$((30 + RANDOM % (MAX_DELAY_SECONDS > 0 ? MAX_DELAY_SECONDS : 1)))
    echo "$delay" | store "$STATE/execution_delay_seconds" 644
  fi
  if [[ -s $STATE/execution_last_date ]]; then last=$(<"$STATE/execution_last_date"); fi
  (($(date +%s) - last >= delay))
}

# What, beside the configuration itself, makes it necessary to apply it again.
fingerprint() {
  echo "$HYPERKUBE_IMAGE $(sha256sum <"$STATE/download-cloud-config.sh")"
}

remove_orphans() {
  local path
  local -A wanted=()
  for path in "${FILES[@]}"; do wanted[$path]=1; done
  if [[ -f $STATE/applied_files ]]; then
    while IFS= read -r path; do
      if [[ -n $path && -z ${wanted[$path]:-} ]]; then rm -f -- "$path"; fi
    done <"$STATE/applied_files"
  fi
  printf '%s\n' "${FILES[@]}" | store "$STATE/applied_files" 644
}

apply_configuration() {
  if cmp --silent "$DOWNLOADS/cloud_config" "$DOWNLOADS/cloud_config.old" &&
    holds "$STATE/applied_fingerprint" "$(fingerprint)"; then return; fi
  local unit
  echo "applying a new configuration"
  rm -f "$STATE/applied_fingerprint"
  bash -c "$APPLY_COMMAND"
  systemctl daemon-reload
  for unit in "${UNITS[@]}"; do
    if [[ $unit != docker.service && $unit != var-lib.mount && $unit != "$DOWNLOADER_UNIT" ]]; then
      # Failing the run would restart all the other units again, twice a minute.
      systemctl enable --quiet -- "$unit" || echo "cannot enable $unit" >&2
      systemctl restart --no-block -- "$unit" || echo "cannot restart $unit" >&2
    fi
  done
  remove_orphans
  store "$DOWNLOADS/cloud_config.old" 600 <"$DOWNLOADS/cloud_config"
  fingerprint | store "$STATE/applied_fingerprint" 644
}

# report NODE
report() {
  kubectl label --overwrite node "$1" "worker.gardener.cloud/kubernetes-version=$KUBERNETES_VERSION"
  kubectl annotate --overwrite node "$1" "checksum/cloud-config-data=$(<"$DOWNLOADS/execute-cloud-config-checksum")"
  date +%s | store "$STATE/execution_last_date" 644
}

main() {
  local node
  mount_data_volume
  mkdir -p "$HYPERKUBE" "$KUBELET"
  download_binaries
  base64 --decode <<<"$COPY_SCRIPT_BASE64" | store "$KUBELET/copy-kubernetes-binary.sh" 755
  base64 --decode <<<"$CLOUD_CONFIG_BASE64" | store "$DOWNLOADS/cloud_config" 600
  update_bootstrap_kubeconfig
  node=$(node_name)
  if [[ -n $node ]]; then
    restart_requested_units "$node"
    is_due || exit 0
  fi
  apply_configuration
  if [[ $HANDS_OVER == true ]]; then
    # The configuration has installed gardener-node-agent, which fetches tokens and reports.
    systemctl disable --now valitail-fetch-token.service || true
  elif [[ -n $node ]]; then
    report "$node"
  fi
}

main
