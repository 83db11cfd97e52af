#!/bin/bash
# make-root.sh FOLDER: installs the Debian that each test machine is a copy of. It needs root.
set -euo pipefail
declare -r ROOT=$1 STAGED=$1.partial
if [[ -d $ROOT ]]; then exit 0; fi

rm -rf --one-file-system "$STAGED"
mkdir -p "$STAGED"
# In its own mount namespace, so that an interrupted run leaves nothing mounted.
unshare --mount debootstrap --variant=minbase \
  --include=ca-certificates,curl,dbus,jq,logrotate,procps,systemd bookworm "$STAGED" >/dev/null
rm -rf "$STAGED"/var/cache/apt "$STAGED"/var/lib/apt/lists "$STAGED"/usr/share/{doc,locale,man}
mv "$STAGED" "$ROOT"
