# start_unit UNIT [OPTION]
start_unit() {
  systemctl enable "$1"
  systemctl restart "${@:2}" "$1"
}
