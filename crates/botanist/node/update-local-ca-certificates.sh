#!/bin/bash
# Makes the system trust the shoot's certificate authorities.
set -euo pipefail

declare -r BUNDLE=/var/lib/ca-certificates-local/ROOTcerts.crt
declare -r ANCHORS=/var/lib/ssl/anchors
declare -a options=(--fresh)

# Where the tool lacks this option, it finds the bundle's twin in /etc/pki/trust/anchors.
if grep --quiet -e --localcertsdir "$(command -v update-ca-certificates)"; then
  rm -rf "$ANCHORS"
  mkdir -p "$ANCHORS"
  # OpenSSL indexes only files that hold a single certificate.
  awk -v folder="$ANCHORS" '/-----BEGIN CERTIFICATE-----/ { file = folder "/shoot-" ++count ".crt" } file { print >file }' "$BUNDLE"
  # The image's own additions must stay trusted.
  ln --symbolic /usr/local/share/ca-certificates "$ANCHORS/image"
  options+=(--localcertsdir "$ANCHORS")
fi
update-ca-certificates "${options[@]}"
