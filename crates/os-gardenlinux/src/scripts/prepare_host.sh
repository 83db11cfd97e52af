if ! grep -qsx nfsd /etc/modules; then
  printf '\nnfsd\n' >>/etc/modules
fi
# A node is still of use without these two, so they only warn.
modprobe nfsd || echo 'warning: cannot load the module nfsd' >&2
if ! getent hosts "$(uname -n)" >/dev/null; then
  systemctl restart systemd-networkd.service || echo 'warning: cannot restart the network' >&2
fi
systemctl daemon-reload
