# A GPU head node and spot CPU workers on AWS. It matches Ray's schema, but has never been started.
# Ray's default security group allows only ssh from outside the cluster.
cluster_name: warband
provider: {type: aws, region: us-west-2}
auth: {ssh_user: ubuntu}
max_workers: 4
head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: g5.4xlarge
      ImageId: ami-REPLACE-ME # Ubuntu with NVIDIA's driver, and Python 3.11 or later with venv
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}]
  spot:
    min_workers: 4
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: c7i.4xlarge
      ImageId: ami-REPLACE-ME # the same image
      InstanceMarketOptions: {MarketType: spot}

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
    ~/warband-env/bin/pip install --quiet boto3 "$wheel" &&
    ~/warband-env/bin/pip install --quiet --force-reinstall --no-deps "$wheel"
  - >-
    grep -qs warband-env ~/.bashrc ||
    echo 'export PATH=~/warband-env/bin:$PATH RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0'
    >> ~/.bashrc
head_setup_commands: []

head_start_ray_commands:
  - >-
    ray health-check --address=127.0.0.1:6379 2>/dev/null ||
    RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1
    --metrics-export-port=8080 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - >-
    pgrep -u "$(id -u)" -f "[r]aylet.*--gcs-address=$RAY_HEAD_IP:6379" ||
    RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080
