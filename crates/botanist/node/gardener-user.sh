#!/bin/bash
# Creates the user that operators log in as, with the shoot's SSH keys and sudo.
set -euo pipefail

id gardener &>/dev/null || useradd --create-home --user-group --shell /bin/bash gardener
declare home group
home=$(getent passwd gardener | cut -d : -f 6)
group=$(id --group gardener)
install --directory --owner gardener --group "$group" --mode 700 "$home/.ssh"
install --owner gardener --group "$group" --mode 600 /var/lib/gardener-user-authorized-keys "$home/.ssh/authorized_keys"
echo 'gardener ALL=(ALL) NOPASSWD:ALL' | install -D --mode 440 /dev/stdin /etc/sudoers.d/99-gardener-user
