start_unit() {
  systemctl enable "$1"
  systemctl restart "$1"
}

start_unit_if_installed() {
  if systemctl cat "$1" >/dev/null 2>&1; then start_unit "$1"; fi
}
