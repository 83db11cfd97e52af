#!/bin/bash
# enter.sh DISK COMMAND...: runs a node's command with DISK's folders in place of the system's.
# It must be started in mount and PID namespaces of its own.
set -euo pipefail
((BASHPID == 1)) || { echo "refusing to run outside a private namespace" >&2; exit 1; }

declare -r DISK=$1
declare folder
for folder in etc opt run var/lib; do
  mkdir -p "$DISK/$folder"
  mount --bind "$DISK/$folder" "/$folder"
done
export DISK PATH=$DISK/bin:$PATH HOSTNAME=Real-1
exec "${@:2}"
