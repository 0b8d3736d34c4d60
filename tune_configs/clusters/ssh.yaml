# A cluster of your own nodes, over ssh. Set the addresses and the user; see docs/clusters.md.
cluster_name: warband
provider:
  type: local
  head_ip: 192.0.2.1
  worker_ips: [192.0.2.2, 192.0.2.3]
auth:
  ssh_user: you
  ssh_private_key: ~/.ssh/id_ed25519

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token # created by `ray get-auth-token --generate`
  ~/warband-wheel: ./dist # created by `uv build --wheel`
  # ~/warband-work: ./my-project # your own configs, environments and scripted players

setup_commands:
  - chmod 600 ~/.ray/auth_token
  - test -d ~/warband-env || python3 -m venv ~/warband-env
  # Install the newest wheel, then force a reinstall: pip skips a rebuilt wheel of the same version.
  - >-
    wheel=$(ls -t ~/warband-wheel/*.whl | head -n 1) &&
    ~/warband-env/bin/pip install --quiet "$wheel" &&
    ~/warband-env/bin/pip install --quiet --force-reinstall --no-deps "$wheel"
  # For the nmmo package, add the two pip commands of docs/nmmo.md here.
  - >-
    grep -qs warband-env ~/.bashrc ||
    echo 'export PATH=~/warband-env/bin:$PATH RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0'
    >> ~/.bashrc

# Ray's default commands begin with `ray stop`, which would kill a run and any other Ray on the node.
# Autoscaler v2 counts the head node as a worker with this provider, and so leaves one node idle.
# By default, autoscaler v1 permanently drops a worker that is unreachable for 15 minutes.
head_start_ray_commands:
  - >-
    ray health-check --address=127.0.0.1:6379 2>/dev/null ||
    RAY_enable_autoscaler_v2=0 AUTOSCALER_NODE_START_WAIT_S=2592000
    RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1
    --metrics-export-port=8080 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - >-
    pgrep -u "$(id -u)" -f "[r]aylet.*--gcs-address=$RAY_HEAD_IP:6379" ||
    RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080
