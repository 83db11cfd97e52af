#!/bin/bash
# Fetches this pool's executor script from the shoot and runs it.
set -euo pipefail
declare -r SECRET_NAME=''

declare -r CREDENTIALS=/var/lib/cloud-config-downloader/credentials
declare -r EXECUTOR=/var/lib/cloud-config-downloader/downloads/execute-cloud-config.sh
declare -r CHECKSUM=/var/lib/cloud-config-downloader/downloads/execute-cloud-config-checksum

# request CREDENTIAL SECRET ACCEPT
request() {
  local -a curl=(curl --fail --silent --show-error --max-time 60 --header "Accept: $3"
    --cacert "$CREDENTIALS/ca.crt" "$(<"$CREDENTIALS/server")/api/v1/namespaces/kube-system/secrets/$2")
  if [[ $1 == client.crt ]]; then
    "${curl[@]}" --cert "$CREDENTIALS/client.crt" --key "$CREDENTIALS/client.key"
  else
    # Through a pipe, since every user can read a process's arguments.
    echo "Authorization: Bearer $(<"$CREDENTIALS/$1")" | "${curl[@]}" --header @-
  fi
}

# field NAME: prints a text field of the JSON on standard input, or fails if it is empty.
field() {
  grep --only-matching "\"$1\": *\"[^\"]*\"" | cut -d '"' -f 4 | grep .
}

# store PATH MODE: replaces a file with standard input, if they differ.
store() {
  (umask 077 && cat >"$1.new")
  chmod "$2" "$1.new"
  if cmp --silent "$1.new" "$1"; then rm "$1.new"; else mv "$1.new" "$1"; fi
}

renew_token() {
  local credential token
  for credential in token bootstrap-token client.crt; do
    if [[ -s $CREDENTIALS/$credential ]] &&
      token=$(request "$credential" cloud-config-downloader application/json | field token | base64 --decode); then
      printf %s "$token" | store "$CREDENTIALS/token" 600
      return
    fi
  done
  echo "no credential in $CREDENTIALS can read the downloader's token" >&2
  return 1
}

update_executor() {
  local checksum secret script
  checksum=$(request token "$SECRET_NAME" 'application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1' |
    field checksum/data-script)
  if [[ -x $EXECUTOR && -f $CHECKSUM && $(<"$CHECKSUM") == "$checksum" ]]; then return; fi
  secret=$(request token "$SECRET_NAME" application/json)
  script=$(field script <<<"$secret")
  checksum=$(field checksum/data-script <<<"$secret")
  base64 --decode <<<"$script" | store "$EXECUTOR" 700
  printf %s "$checksum" | store "$CHECKSUM" 644
}

mkdir -p "${EXECUTOR%/*}"
renew_token
update_executor
exec "$EXECUTOR"
