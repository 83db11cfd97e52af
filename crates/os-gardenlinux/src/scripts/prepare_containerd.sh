if [[ ! -s /etc/containerd/config.toml ]]; then
  default_config=$(containerd config default)
  put_file /etc/containerd/config.toml 0644 <<<"$default_config"
fi
put_file /etc/systemd/system/containerd.service.d/11-exec_config.conf 0644 <<'END_OF_FILE'
[Service]
ExecStart=
ExecStart=/usr/bin/containerd --config=/etc/containerd/config.toml
END_OF_FILE
