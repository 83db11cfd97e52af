#!/usr/bin/env bash
# Shared by the scripts that choose the cgroup driver.

host_has_cgroup_v2() {
  [[ $(stat -f -c %T /sys/fs/cgroup) == cgroup2fs ]]
}

# These scripts run before containerd does, so the shims' own records stand in for its answer.
kubernetes_tasks_are_running() {
  local pid_file
  for pid_file in /run/containerd/io.containerd.runtime.v2.task/k8s.io/*/init.pid; do
    if [[ -s $pid_file && -d /proc/$(<"$pid_file") ]]; then return 0; fi
  done
  return 1
}

# replace_text PATH TEXT: replaces the content of a file in one step, and keeps its mode.
replace_text() {
  local staged
  staged=$(mktemp "$1.XXXXXX")
  printf '%s\n' "$2" >"$staged"
  chmod --reference="$1" "$staged"
  mv -fT "$staged" "$1"
}
