#!/usr/bin/env bash
# Single quotes below hold paths, whose dollar signs, backslashes and quotation marks are literal.
# shellcheck disable=SC1003,SC1112,SC2016
set -o errexit -o nounset -o pipefail

# put_file PATH [MODE]: replaces PATH with standard input in one step, so that no reader sees a
# half-written file, or a secret before its mode is set. Without MODE a file keeps the one it has.
put_file() {
  local path=$1 mode=${2:-} folder=${1%/*}/ staged
  if [[ -z $mode ]]; then
    mode=644
    if [[ -f $path ]]; then mode=$(stat -L -c %a "$path"); fi
  fi
  mkdir -p "$folder"
  staged=$(mktemp "$folder.staged-XXXXXX")
  if ! { cat >"$staged" && chmod "$mode" "$staged" && mv -fT "$staged" "$path"; }; then
    rm -f "$staged"
    return 1
  fi
}
