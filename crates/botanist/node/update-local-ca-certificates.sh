#!/bin/bash
# Rebuilds the trust store with the shoot's certificate authorities in it.
set -euo pipefail
shopt -s nullglob

if [[ -f /etc/debian_version ]]; then
  # /usr is read-only on Garden Linux. Our directory takes the usual one's place, so it must hold
  # that one's certificates too.
  for certificate in /usr/local/share/ca-certificates/*.crt; do
    cp "$certificate" /var/lib/ca-certificates-local/
  done
  /usr/sbin/update-ca-certificates --fresh --localcertsdir /var/lib/ca-certificates-local
else
  /usr/sbin/update-ca-certificates --fresh
fi
