#!/bin/bash
# Fetches gardener-node-agent from its image, and has it install itself.
set -euo pipefail
declare -r IMAGE=''
declare -r CONFIG_FLAG=''

declare -r BINARY=/opt/bin/gardener-node-agent
declare -a pull_options=(--hosts-dir /etc/containerd/certs.d)

# Since version 2, ctr also asks for other platforms' manifests, which a mirror may lack.
if [[ $(ctr version 2>/dev/null || true) =~ Version:\ +v?([0-9]+) ]] && ((BASH_REMATCH[1] >= 2)); then
  pull_options=(--skip-metadata "${pull_options[@]}")
fi
ctr images pull "${pull_options[@]}" "$IMAGE"

image_root=$(mktemp --directory)
release_image() {
  ctr images unmount --rm "$image_root" || true
  rmdir "$image_root" 2>/dev/null || true
}
trap release_image EXIT
ctr images mount "$IMAGE" "$image_root"

# A running program cannot be written to, but it can be replaced.
install -D --mode 755 "$image_root/${BINARY##*/}" "$BINARY.new"
mv "$BINARY.new" "$BINARY"
"$BINARY" bootstrap "$CONFIG_FLAG"
