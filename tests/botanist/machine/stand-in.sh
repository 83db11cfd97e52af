#!/bin/bash
# Stands in for the programs that a test machine lacks, and logs each call to $DISK/calls.
set -euo pipefail
echo "${0##*/} $*" >>"$DISK/calls"

case "${0##*/} $*" in
'docker create '*) echo container ;;
'docker cp container:/kubectl '*) cp "$KUBECTL" "$3" ;;
'docker cp container:/kubelet '*) echo '#!/bin/true' >"$3" ;;
'containerd config default')
  printf 'imports = []\nversion = 2\n[plugins."io.containerd.grpc.v1.cri"]\n  sandbox_image = "other"\n'
  ;;
esac
