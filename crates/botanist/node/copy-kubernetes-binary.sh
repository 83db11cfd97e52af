#!/bin/bash
# Installs the downloaded kubelet or kubectl, unless /opt/bin has that of the same image.
set -euo pipefail

declare -r BINARY=${1:?name kubelet or kubectl}
declare -r HYPERKUBE=/var/lib/cloud-config-downloader/downloads/hyperkube
declare -r DOWNLOADED=$HYPERKUBE/last_downloaded_hyperkube_image
declare -r INSTALLED=/opt/bin/hyperkube_image_used_for_last_copy_of_$BINARY

if [[ ! -x /opt/bin/$BINARY ]] || ! cmp --silent "$DOWNLOADED" "$INSTALLED"; then
  # A running binary can be renamed over, but not written to.
  install -D --mode 755 "$HYPERKUBE/$BINARY" "/opt/bin/$BINARY.new"
  mv "/opt/bin/$BINARY.new" "/opt/bin/$BINARY"
  cp "$DOWNLOADED" "$INSTALLED"
fi
