#!/bin/bash
# Stands in for containerd, ctr, docker and the kubelet. Images come from a real registry, and the
# kubelet's stand-in joins a real API server; nothing runs a container.
set -euo pipefail
declare -r STORE=/var/lib/stand-in

unpacked() {
  echo "$STORE/images/${1//[^a-zA-Z0-9]/-}"
}

# pull HOST/PATH:TAG
pull() {
  local path=${1#*/} folder layer
  local api="http://${1%%/*}/v2/${path%:*}"
  local -a get=(curl --fail --silent --show-error)
  [[ $1 == 127.0.0.1:* ]] || { echo "$1 is not in the test's registry" >&2 && return 1; }
  folder=$(mktemp -d -p "$STORE")
  "${get[@]}" --header 'Accept: application/vnd.oci.image.manifest.v1+json' "$api/manifests/${path##*:}" |
    jq --raw-output '.layers[].digest' | while read -r layer; do
    "${get[@]}" "$api/blobs/$layer" | tar --extract --gzip --directory "$folder"
  done
  mkdir -p "$STORE/images"
  mv -T "$folder" "$(unpacked "$1")" 2>/dev/null || rm -r "$folder"
  echo "$1" >>"$STORE/pulled"
}

kubelet() {
  local flag labels="kubernetes.io/hostname=${HOSTNAME,,}" state=/var/lib/kubelet
  for flag in "$@"; do
    if [[ $flag == --node-labels=* ]]; then labels+=" ${flag#*=}"; fi
  done
  if [[ ! -f $state/kubeconfig-real ]]; then
    # Nothing signs certificates here, so whoever may ask for one gets the test's own credential.
    kubectl --kubeconfig $state/kubeconfig-bootstrap auth can-i create certificatesigningrequests
    install -D /dev/null $state/pki/kubelet-client-current.pem
    cp "$STORE/kubeconfig" $state/kubeconfig-real
  fi
  export KUBECONFIG=$state/kubeconfig-real
  kubectl get node "${HOSTNAME,,}" >/dev/null || jq --null-input --arg name "${HOSTNAME,,}" --arg labels "$labels" '{
      apiVersion: "v1", kind: "Node",
      metadata: {name: $name, labels: ($labels | split(" ") | map(split("=") | {(.[0]): .[1]}) | add)}
    }' | kubectl create --validate=false --filename -
  exec sleep infinity
}

case "${0##*/} $*" in
'kubelet '*) kubelet "$@" ;;
'containerd '*'config default') printf 'version = 2\n[plugins."io.containerd.grpc.v1.cri"]\n  sandbox_image = "other"\n' ;;
'containerd '*'config dump') cat /etc/containerd/config.toml ;;
'containerd '*--version) echo 'containerd stand-in v1.7.0' ;;
'containerd '*) exec sleep infinity ;;
'ctr '*version) printf 'Client:\n  Version:  v1.7.0\nServer:\n  Version:  v1.7.0\n' ;;
'ctr '*'containers list'*) ;;
'ctr '*' pull '* | 'docker pull '*) pull "${*: -1}" ;;
'ctr '*' mount '*) mount --bind -o ro "$(unpacked "${*: -2:1}")" "${*: -1}" ;;
'ctr '*' unmount '*) umount "${*: -1}" ;;
'docker create '*) unpacked "$2" ;;
'docker cp '*) cp "${2/:/}" "$3" ;;
'docker rm '*) ;;
*) echo "the stand-in does not know: ${0##*/} $*" >&2 && exit 1 ;;
esac
