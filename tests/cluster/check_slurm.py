"""Checks the batch script under Debian's Slurm, on one node. Start with `tests/cluster/run`."""

import json
import os
import subprocess

import pytest
from virtual_nodes import REPOSITORY, VENV_BIN, assert_in_pid_namespace, run_shell, wait_until

SLURM_CONFIG = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={0}/munge.socket
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
SlurmctldLogFile={0}/slurmctld.log
SlurmdLogFile={0}/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost CPUs=2 RealMemory=10000
PartitionName=all Nodes=localhost Default=YES State=UP
"""


@pytest.fixture
def slurm_directory(tmp_path_factory, monkeypatch):
    """The working directory, with Slurm's daemons running."""
    assert_in_pid_namespace()
    directory = tmp_path_factory.mktemp("slurm")
    (directory / "slurm.conf").write_text(SLURM_CONFIG.format(directory))
    (directory / "key").write_bytes(os.urandom(64))
    (directory / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("SLURM_CONF", str(directory / "slurm.conf"))
    monkeypatch.setenv("HOME", str(directory))
    monkeypatch.setenv("PATH", str(VENV_BIN), prepend=os.pathsep)
    monkeypatch.chdir(directory)
    # Slurm resolves host names only on a node that has an address other than loopback.
    run_shell("hostname localhost; ip address add 198.51.100.1/32 dev lo")
    run_shell("chmod 600 key; mkdir state spool")
    munged_command = [
        "munged",
        "-F",
        "-f",
        "--key-file=key",
        f"--socket={directory}/munge.socket",
        f"--seed-file={directory}/seed",
        f"--pid-file={directory}/munged.pid",
    ]
    daemons = [subprocess.Popen(munged_command)]
    wait_until((directory / "munge.socket").exists, "munge")
    daemons += [subprocess.Popen([name, "-D"]) for name in ("slurmctld", "slurmd")]
    wait_until(lambda: "idle" in subprocess.getoutput("sinfo"), "an idle node", 60)
    yield directory
    for daemon in reversed(daemons):
        daemon.terminate()
        daemon.wait()


def test_jobs_share_node_within_cpu_limits_and_requeue_at_time_limit(slurm_directory):
    def submit_job(overrides):
        script = REPOSITORY / "tune_configs/clusters/slurm.sbatch"
        limits = "--cpus-per-task=1 --mem=4G --time=2 --signal=B:USR1@60"
        return run_shell(f"sbatch --parsable {limits} {script} smac-debug {overrides}").strip()

    def read_output(job_id):
        path = slurm_directory / f"slurm-{job_id}.out"
        return path.read_text() if path.exists() else ""

    def get_job_states(options=""):
        return run_shell(f"squeue -h {options} -o %T").split()

    long_job = submit_job("stop.env_steps=null lag=0")
    short_job = submit_job("lag=0")
    wait_until(lambda: get_job_states() == ["RUNNING"] * 2, "both jobs to run", 60)
    wait_until(lambda: "Finished after 20,480 steps" in read_output(short_job), "the short job")
    assert "learner on CPU (1 thread)" in read_output(short_job)  # without the limit, 2 threads
    wait_until(lambda: "Stopped after" in read_output(long_job), "the time limit's signal")
    wait_until(lambda: get_job_states(f"-j {long_job}") == ["PENDING"], "the requeue", 90)
    run_shell(f"scontrol update job {long_job} StartTime=now+10")  # Slurm would wait two minutes
    wait_until(
        lambda: "steps/s" in read_output(long_job).partition("Resuming after")[2], "the restart"
    )
    run_shell(f"scancel {long_job}")
    wait_until(lambda: not get_job_states(), "an empty queue")

    run = slurm_directory / "runs" / f"slurm-{long_job}"
    lines = (run / "metrics.jsonl").read_text().splitlines()
    update_counts = [json.loads(line)["updates"] for line in lines]
    assert update_counts == list(range(1, len(lines) + 1))
    assert json.loads((run / "summary.json").read_text())["updates"] == len(lines)
