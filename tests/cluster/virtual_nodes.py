"""Cluster nodes in Linux namespaces, each with its own address, processes, home and /tmp."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

GATEWAY = "192.0.2.254"  # the address of the test process, which acts as the user's client
VENV_BIN = Path(sys.executable).parent
REPOSITORY = Path(__file__).resolve().parents[2]
SSH_COMMAND = ["ssh", "-F", "/dev/null", "-oStrictHostKeyChecking=no"]
SSH_COMMAND += ["-oUserKnownHostsFile=/dev/null"]
# The login environment of every node. Nodes share the installed software and nothing else.
PROFILE = f"""
export PATH={VENV_BIN}:$PATH RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_USAGE_STATS_REPORT_URL=disabled: AWS_EC2_METADATA_DISABLED=true
export AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test RAY_OVERRIDE_RESOURCES='{{"CPU": 1}}'
export AUTOSCALER_UPDATE_INTERVAL_S=2 AUTOSCALER_HEARTBEAT_TIMEOUT_S=15 RAY_worker_niceness=0
"""
BOOT_SCRIPT = """
set -e
read -r  # blocks until eth0 exists
ip link set lo up; ip address add {ip}/24 dev eth0; ip link set eth0 up
hostname {name}
mount -t tmpfs tmpfs /mnt; mkdir /mnt/home /mnt/tmp /mnt/etc
mkdir -p {state}/{name}; mount --bind {state}/{name} /mnt/home
cp {state}/host_key /mnt/etc; cp {state}/id.pub /mnt/etc/authorized_keys
cp -n {state}/profile /mnt/home/.bashrc
echo '. ~/.bashrc' > /mnt/home/.profile
echo "127.0.0.1 localhost
{ip} {name}" > /mnt/etc/hosts
sed 's|^root:.*|root:*:0:0::/mnt/home:/bin/bash|' /etc/passwd > /mnt/etc/passwd
mount --bind /mnt/etc/hosts /etc/hosts; mount --bind /mnt/etc/passwd /etc/passwd
mkdir /mnt/repo; mount --bind {repo} /mnt/repo
mount -t tmpfs tmpfs /dev/shm; mount --bind /mnt/tmp /tmp
mkdir -p {repo}; mount --bind /mnt/repo {repo}; mount -o remount,bind,ro {repo}
/usr/sbin/sshd -D -f /dev/null -h /mnt/etc/host_key \\
  -o AuthorizedKeysFile=/mnt/etc/authorized_keys \\
  -o StrictModes=no -o PasswordAuthentication=no -o PidFile=none &
wait
"""


def run_shell(command):
    """Run `command` in a shell and return its standard output. Raise if it fails."""
    return subprocess.run(command, shell=True, check=True, text=True, capture_output=True).stdout


def wait_until(condition, description, timeout_seconds=240):
    """Poll `condition` once a second, and return its first true result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_seconds} s for {description}"
        time.sleep(1)
    return result


def assert_in_pid_namespace():
    assert os.getpid() < 100, "start these checks with tests/cluster/run"


def create_network(state_directory):
    """Create the nodes' bridge, and write their ssh keys and profile to `state_directory`."""
    assert_in_pid_namespace()
    run_shell("ip link add lan type bridge")
    run_shell(f"ip address add {GATEWAY}/24 dev lan; ip link set lan up")
    for name in ("id", "host_key"):
        run_shell(f"ssh-keygen -q -t ed25519 -N '' -f {state_directory / name}")
    (state_directory / "profile").write_text(PROFILE)


class VirtualNode:
    """A node that runs sshd. Its home directory, in `state_directory`, survives a reboot."""

    def __init__(self, index, state_directory):
        self.index = index
        self.name = f"node{index}"
        self.ip = f"192.0.2.{index}"
        self.state_directory = state_directory
        self.process = None

    def boot(self, erase_home=False):
        if erase_home:
            shutil.rmtree(self.state_directory / self.name)
        script = BOOT_SCRIPT.format(
            ip=self.ip, name=self.name, state=self.state_directory, repo=REPOSITORY
        )
        command = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child"]
        command += ["--mount-proc", "bash", "-c", script]
        self.process = psutil.Popen(command, stdin=subprocess.PIPE)
        (init_process,) = wait_until(self.process.children, "the node's namespaces")
        mac_address = f"02:00:00:00:00:{self.index:02}"
        run_shell(
            f"ip link add {self.name} type veth peer name eth0 address {mac_address}"
            f" netns {init_process.pid}"
        )
        run_shell(f"ip link set {self.name} master lan up")
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()
        wait_until(lambda: self.run_command("true").returncode == 0, "sshd")

    def power_off(self):
        """Disconnect the node and kill its processes, without a graceful shutdown."""
        if self.process and self.process.poll() is None:
            run_shell(f"ip link delete {self.name}")
            self.process.kill()
            self.process.wait()

    def run_command(self, command):
        """Run `command` on the node over ssh, and return the completed process."""
        ssh = [*SSH_COMMAND, "-oLogLevel=ERROR", "-oConnectTimeout=5"]
        ssh += ["-i", self.state_directory / "id", f"root@{self.ip}"]
        return subprocess.run([*ssh, f". ~/.bashrc; {command}"], text=True, capture_output=True)
