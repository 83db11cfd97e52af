#!/bin/bash
# Prepares containerd's configuration. systemd starts or restarts containerd afterwards.
set -euo pipefail
declare -r PAUSE_IMAGE=''

declare -r CONFIG=/etc/containerd/config.toml
declare -r IMPORTS='"/etc/containerd/conf.d/*.toml"'
declare -r RUNTIMES=/var/bin/containerruntimes
declare -r DROP_IN=/etc/systemd/system/containerd.service.d/30-env_config.conf

mkdir -p /etc/containerd/conf.d "$RUNTIMES" "${DROP_IN%/*}"
if [[ -s $CONFIG ]]; then cp "$CONFIG" "$CONFIG.new"; else containerd config default >"$CONFIG.new"; fi

# The key is sandbox_image in containerd 1 and sandbox in containerd 2.
sed --in-place --regexp-extended "s|^(\s*sandbox(_image)?\s*=).*|\1 \"$PAUSE_IMAGE\"|" "$CONFIG.new"
if ! grep --quiet --extended-regexp '^\s*sandbox(_image)?\s*=' "$CONFIG.new"; then
  declare -r TABLE='^\s*\[plugins\."io\.containerd\.grpc\.v1\.cri"\]'
  grep --quiet "$TABLE" "$CONFIG.new" || printf '\n[plugins."io.containerd.grpc.v1.cri"]\n' >>"$CONFIG.new"
  sed --in-place "/$TABLE/a sandbox_image = \"$PAUSE_IMAGE\"" "$CONFIG.new"
fi

if ! grep --quiet '^imports *= *\[' "$CONFIG.new"; then
  sed --in-place "1i imports = [$IMPORTS]" "$CONFIG.new"
elif ! grep --quiet --fixed-strings /etc/containerd/conf.d/ "$CONFIG.new"; then
  sed --in-place "/^imports *= *\[/ { s|\[|[$IMPORTS, |; s|, *]|]| }" "$CONFIG.new"
fi
chmod 644 "$CONFIG.new"
mv "$CONFIG.new" "$CONFIG"

if [[ ! -s $DROP_IN ]]; then
  printf '[Service]\nEnvironment="PATH=%s:%s"\n' "$RUNTIMES" "$PATH" >"$DROP_IN"
  systemctl daemon-reload
fi
