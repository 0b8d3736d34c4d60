"""End-to-end checks on a head node and two workers. Start them with `tests/cluster/run`.

The tests share one cluster and one run, so they depend on their order.
"""

import json
import os
import re
import secrets
import signal
import subprocess
import time
from types import SimpleNamespace
from urllib.parse import urlencode

import boto3
import pytest
from browser import start_chromium
from moto.server import ThreadedMotoServer
from ruamel.yaml import YAML
from virtual_nodes import (
    GATEWAY,
    REPOSITORY,
    SSH_COMMAND,
    VENV_BIN,
    VirtualNode,
    create_network,
    run_shell,
    wait_until,
)

from warband.common.filesystem import RemoteDirectory

CLUSTERS_DIRECTORY = REPOSITORY / "tune_configs" / "clusters"
RUN_URI = f"s3://runs/first?scheme=http&endpoint_override={GATEWAY}:9000&region=us-east-1"
USER_ENV_SOURCE = """
import time
from warband.envs import make
from constants import ENV_ID

def make_env(worlds, seed, first_world):
    env = make(ENV_ID, worlds, seed, first_world)
    step = env.step
    env.step = lambda actions: time.sleep(0.02) or step(actions)  # leaves CPU time to the tests
    return env
"""
USER_CONFIG = """
preset: smac-debug
env: {id: "user_env:make_env"}
shards: {count: 2}
learners: {threads: 1}
stop: {env_steps: null}
checkpoint: {every_seconds: 3}
"""


@pytest.fixture(scope="module")
def testbed(tmp_path_factory):
    """Three nodes without Ray, an S3 server, and a client's home directory."""
    client_home = tmp_path_factory.mktemp("client")
    create_network(client_home)
    nodes = [VirtualNode(index, client_home) for index in (1, 2, 3)]
    for node in nodes:
        node.boot()
    os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test")
    s3_server = ThreadedMotoServer(GATEWAY, 9000, verbose=False)
    s3_server.start()
    s3_client = boto3.client("s3", "us-east-1", endpoint_url=f"http://{GATEWAY}:9000")
    s3_client.create_bucket(Bucket="runs")

    token = secrets.token_hex(32)
    files = {
        ".ray/auth_token": token,
        "ray_bootstrap_config.yaml": "{}",
        "work/user.yaml": USER_CONFIG,
        "work/user_env.py": USER_ENV_SOURCE,
        "work/constants.py": "ENV_ID = 'smac/3m'",
    }
    for name, text in files.items():
        (client_home / name).parent.mkdir(exist_ok=True)
        (client_home / name).write_text(text)
    # The shipped cluster file, with this test's key and files, and without the installation.
    cluster_config = YAML(typ="safe").load(CLUSTERS_DIRECTORY / "ssh.yaml")
    cluster_config["auth"] = {"ssh_user": "root", "ssh_private_key": str(client_home / "id")}
    cluster_config["setup_commands"] = cluster_config["setup_commands"][:1]
    cluster_config["file_mounts"]["~/warband-work"] = str(client_home / "work")
    del cluster_config["file_mounts"]["~/warband-wheel"]
    (client_home / "cluster.yaml").write_text(json.dumps(cluster_config))
    yield SimpleNamespace(client_home=client_home, head=nodes[0], workers=nodes[1:], token=token)
    for node in nodes:
        node.power_off()
    s3_server.stop()


def submit_and_disconnect(testbed, expected_text):
    """Run `ray submit`, kill it once its output has `expected_text`, and return the output."""
    home = testbed.client_home
    log_path = home / f"submit-{time.time():.0f}.log"
    command = [VENV_BIN / "ray", "submit", "cluster.yaml", CLUSTERS_DIRECTORY / "submit.py"]
    command += ["--start", "--no-config-cache", "--", "user.yaml", "--out", f"'{RUN_URI}'"]
    variables = {"HOME": str(home), "RAY_TMPDIR": str(home), "PYTHONUNBUFFERED": "1"}
    with open(log_path, "w") as log_file:
        process = subprocess.Popen(
            command,
            cwd=home,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            start_new_session=True,
        )
    wait_until(
        lambda: expected_text in log_path.read_text() or process.poll() is not None,
        f"{expected_text!r} in {log_path}",
        timeout_seconds=400,
    )
    assert process.poll() is None, log_path.read_text()
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return log_path.read_text()


def read_metrics():
    run = RemoteDirectory(RUN_URI)
    parts = [run.read_file(name) for name in run.list_files() if name.startswith("metrics/")]
    return [json.loads(line) for part in parts for line in part.splitlines()]


def read_summary():
    return json.loads(RemoteDirectory(RUN_URI).read_file("summary.json"))


def wait_for_shard_count(shard_count):
    """Return the next metrics record whose batch came from `shard_count` shards."""
    start = len(read_metrics())

    def find_record():
        records = read_metrics()[start:]
        return next((r for r in records if r["cluster"]["shards"] == shard_count), None)

    return wait_until(find_record, f"an update with {shard_count} shards")


def get_process_titles(node):
    return node.run_command("ps -eo args | grep ^ray::").stdout


def test_submitted_run_continues_after_client_disconnects(testbed):
    assert "32 worlds in 2 shards" in submit_and_disconnect(testbed, "steps/s")
    assert wait_for_shard_count(2)
    assert "Learner" in get_process_titles(testbed.head)
    assert any("Shard" in get_process_titles(worker) for worker in testbed.workers)
    assert "A job is already writing" in submit_and_disconnect(testbed, "steps/s")


def test_cluster_requires_token_and_dashboard_listens_on_loopback(testbed):
    head = testbed.head
    worker = testbed.workers[0]
    assert worker.run_command(f"curl -s -m 5 {head.ip}:8265").returncode == 7  # refused
    request = "curl -s -o /dev/null -w %{http_code} 127.0.0.1:8265/api/jobs/"
    assert head.run_command(request).stdout == "401"
    for prefix, port, message in [
        ("RAY_AUTH_TOKEN=wrong", 6379, "requires its authentication token"),
        ("env -u RAY_AUTH_MODE HOME=/tmp", 6379, "requires its authentication token"),
        ("", 6380, "Check that the head node is running"),
    ]:
        process = worker.run_command(
            f"{prefix} timeout 60 warband train smac-debug --address {head.ip}:{port}"
        )
        assert process.returncode == 2, process.stderr
        assert message in process.stderr


def test_grafana_queries_return_data_from_prometheus(testbed):
    head = testbed.head
    scrape_config = {
        "job_name": "ray",
        "file_sd_configs": [{"files": ["/tmp/ray/prom_metrics_service_discovery.json"]}],
    }
    config = json.dumps({"global": {"scrape_interval": "2s"}, "scrape_configs": [scrape_config]})
    head.run_command(
        f"echo '{config}' > p.yml; setsid prometheus --config.file=p.yml --storage.tsdb.path=p"
        " --web.listen-address=127.0.0.1:9090 >/dev/null 2>&1 &"
    )

    def query_prometheus(query):
        url = f"127.0.0.1:9090/api/v1/query?{urlencode({'query': query})}"
        text = head.run_command(f"curl -s '{url}'").stdout
        return json.loads(text) if text else {"data": {"result": []}}

    speed_query = "ray_warband_env_steps_per_second > 0"
    wait_until(lambda: query_prometheus(speed_query)["data"]["result"], "a scrape")
    for panel in json.loads((CLUSTERS_DIRECTORY / "grafana.json").read_text())["panels"]:
        has_data = panel["title"] not in ("Lifetime", "GPU utilisation")  # for SMAC on CPUs
        for target in panel["targets"]:
            response = query_prometheus(target["expr"].replace("$run", ".*"))
            assert response["status"] == "success"
            assert bool(response["data"]["result"]) == has_data, target
            legend_labels = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
            for series in response["data"]["result"]:
                assert legend_labels <= series["metric"].keys()
    head.run_command("pkill -x prometheus")  # the only one in that node's PID namespace


def test_dashboard_shows_actor_names(testbed, tmp_path):
    tunnel_command = [*SSH_COMMAND, "-N", "-i", testbed.client_home / "id"]
    tunnel_command += ["-L", "8265:127.0.0.1:8265", f"root@{testbed.head.ip}"]
    names = ("learner 0", "shard 0 of user_env:make_env", "shard 1 of user_env:make_env")
    with (
        subprocess.Popen(tunnel_command) as tunnel,
        start_chromium("window-size=1500,800") as browser,
    ):
        try:
            wait_until(lambda: "8265" in run_shell("ss -ltn"), "the tunnel")
            browser.get("http://127.0.0.1:8265/#/actors")
            fields = wait_until(
                lambda: browser.find_elements("css selector", "input[type=password]"),
                "the login form",
            )
            fields[0].send_keys(testbed.token + "\n")
            wait_until(
                lambda: all(name in browser.page_source for name in names),
                "the actors' names",
                timeout_seconds=90,
            )
            browser.save_screenshot(os.environ.get("SCREENSHOT", tmp_path / "dashboard.png"))
        finally:
            tunnel.terminate()


def test_rebooted_worker_gets_its_shard_back(testbed):
    worker = next(node for node in testbed.workers if "Shard" in get_process_titles(node))
    other_nodes = [node for node in (testbed.head, *testbed.workers) if node is not worker]
    # Another job takes the free CPU, so that only the rebooted worker can host the shard.
    blocking_script = (
        "import ray, time; ray.init('auto'); ray.get(ray.remote(lambda: time.sleep(9e3)).remote())"
    )
    testbed.head.run_command(f'setsid python -c "{blocking_script}" >/dev/null 2>&1 &')
    wait_until(
        lambda: any("<lambda>" in get_process_titles(node) for node in other_nodes),
        "the free CPU to be taken",
    )
    worker.power_off()
    wait_for_shard_count(1)
    worker.boot()  # Ray's autoscaler then restarts Ray on it
    metrics = wait_for_shard_count(2)["cluster"]
    assert "Shard" in get_process_titles(worker)
    assert (metrics["shard_restarts"], metrics["learner_restarts"]) == (1, 0)


def test_resubmission_resumes_after_head_node_loss(testbed):
    head = testbed.head
    head.power_off()
    saved_steps = read_summary()["env_steps"]
    head.boot(erase_home=True)
    (testbed.client_home / "ray/cluster-warband.state").unlink()  # as docs/clusters.md instructs
    output = submit_and_disconnect(testbed, "steps/s")
    resumed_steps = int(re.search(r"Resuming after ([\d,]+)", output)[1].replace(",", ""))
    assert resumed_steps >= saved_steps
    job_id = re.search(r"ray job stop (\S+)", output)[1]
    assert head.run_command(f"ray job stop {job_id}").returncode == 0
    assert "Stopped after" in head.run_command(f"ray job logs {job_id}").stdout
    update_counts = [record["updates"] for record in read_metrics()]
    assert update_counts == list(range(1, read_summary()["updates"] + 1))


def test_address_uploads_user_modules_and_runs_two_learners(testbed):
    head = testbed.head
    head.run_command("cp -r warband-work private")
    overrides = "stop.updates=3 learners.count=2"
    process = head.run_command(
        f"cd private; warband train user.yaml {overrides} --address {head.ip}:6379"
    )
    assert "Finished after 3,072 steps" in process.stdout, process.stderr


def test_ray_job_submit_keeps_run_directory_and_generates_maps_on_workers(testbed):
    process = testbed.head.run_command(
        "ray job submit --working-dir warband-work -- warband train nmmo-debug stop.updates=1"
    )
    assert "Finished after 2 steps" in process.stdout, process.stdout + process.stderr
    assert testbed.head.run_command("ls runs/nmmo-debug-*/summary.json").returncode == 0
    list_maps = "ls .cache/warband/*/*/*.npy"
    assert any(worker.run_command(list_maps).returncode == 0 for worker in testbed.workers)


def test_submitted_sweep_uses_all_nodes_and_writes_only_on_head(testbed):
    head = testbed.head
    process = head.run_command("python submit.py smac-debug-sweep stop.updates=5 sweep.seeds=1")
    assert "3 at a time" in process.stdout, process.stdout + process.stderr
    evaluation = head.run_command("warband eval runs/smac-debug-sweep-*/trials/point-2-seed-1")
    assert evaluation.returncode == 0
    assert all(worker.run_command("ls runs/*sweep*").returncode for worker in testbed.workers)


def test_version_mismatch_error_names_node(testbed):
    worker = testbed.workers[1]
    (metadata,) = VENV_BIN.parent.glob("lib/*/site-packages/numba-*.dist-info/METADATA")
    worker.run_command(
        f"sed 's/^Version: .*/Version: 0.1/' {metadata} > old; mount --bind old {metadata}"
    )
    process = testbed.head.run_command("warband train smac-debug --address auto")
    assert f"node {worker.ip} has numba 0.1" in process.stderr
    script = "import ray; ray.__version__ = '2.59.0'; from warband.cli.main import app; app()"
    process = testbed.head.run_command(f'python -c "{script}" train smac-debug --address auto')
    assert "Install the same Ray and Python versions" in process.stderr
