#!/bin/bash
# Fetches the log shipper's token from the shoot, with the downloader's credentials.
set -euo pipefail
umask 077

declare -r CREDENTIALS=/var/lib/cloud-config-downloader/credentials
declare -r TOKEN=/var/lib/valitail/auth-token

echo "Authorization: Bearer $(<"$CREDENTIALS/token")" |
  curl --fail --silent --show-error --max-time 60 --header @- --cacert "$CREDENTIALS/ca.crt" \
    "$(<"$CREDENTIALS/server")/api/v1/namespaces/kube-system/secrets/gardener-valitail" |
  grep --only-matching '"token": *"[^"]\+"' | cut -d '"' -f 4 | base64 --decode >"$TOKEN.new"
mv "$TOKEN.new" "$TOKEN"
