#cloud-config
# Turns a fresh Debian or Ubuntu VM into a worker. Fill in the secret, the coordinator, and a place
# that serves the package from `make deb` and bitfront-worker.service. Whoever can read a VM's user
# data can read the secret: prefer your cloud's secret store where others share the account.
package_update: true
packages: [curl]
write_files:
  - path: /etc/bitfront/cluster.key
    permissions: "0600"
    content: replace this with the line that bitfront keygen writes
  - path: /etc/bitfront/worker.env
    content: |
      COORDINATOR=tcp://head-node.example.com:7711
runcmd:
  - curl -fsSL -o /run/bitfront.deb https://files.example.com/bitfront.deb
  - curl -fsSL -o /etc/systemd/system/bitfront-worker.service https://files.example.com/bitfront-worker.service
  - apt-get install --yes /run/bitfront.deb
  - systemctl daemon-reload
  - systemctl enable --now --no-block bitfront-worker
