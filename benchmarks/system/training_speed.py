"""Training speed across environments, networks, sizes and interfaces."""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import ray
from measurement.commands import (
    SMAX_PYTHON,
    WARBAND,
    read_json_lines,
    run_json_command,
    run_training,
    time_command,
)
from measurement.flops import count_flops_per_step, measure_peak_flops
from measurement.tables import print_table
from ray import tune
from starcraft.workload import create_workload_settings, get_world_count

from warband.distributed import WarbandConfig, start_ray
from warband.envs import make, parallel_env
from warband.tune_configs import load_settings

SECONDS, CORES = 10, 2
PEER_MAPS = {"3m": 3, "5m_vs_6m": 5, "27m_vs_30m": 27}
EIGHT_POLICIES = "population=[" + ", ".join(f"{{name: p{n}}}" for n in range(8)) + "]"
FCMNET = ["fcmnet-5m6m", "rollout_length=64", "minibatches=2", "lag=1"]
PRESET_RUNS = {
    "`smac-5m6m`, 16 worlds": ["smac-5m6m", "env.worlds=16"],
    "`smac-5m6m`, 256 worlds": ["smac-5m6m"],
    "`smac-5m6m`, 4,096 worlds": ["smac-5m6m", "env.worlds=4096"],
    "`smac-5m6m`, 128 wide": ["smac-5m6m", "network.hidden=[128, 128]"],
    "`smac-5m6m`, 256 wide": ["smac-5m6m", "network.hidden=[256, 256]"],
    "The same, with Adam": ["smac-5m6m", "network.hidden=[256, 256]", "optimizer=adam"],
    "`smac` on 8m": ["smac", "env.id=smac/8m"],
    "`smac` on 8m, 8 policies": ["smac", "env.id=smac/8m", EIGHT_POLICIES],
    "`mappo env.obs_last_action=false` (GRU)": ["mappo", "env.obs_last_action=false"],
    "`fcmnet-5m6m`, 64 steps": FCMNET,
    "The same, `learners.threads=2`": [*FCMNET, "learners.threads=2"],
    "`fcmnet-5m6m-fast`": ["fcmnet-5m6m-fast"],
    "`pathfinding-fast`": ["pathfinding-fast"],
    "`nmmo-fast`": ["nmmo-fast"],
    "`nmmo-fast`, 8 policies": ["nmmo-fast", EIGHT_POLICIES],
    "`atari-pong-fast`": ["atari-pong-fast"],
    "`default` on CartPole": ["default", "env.id=gym/CartPole-v1"],
}
TIME_LIMIT_OVERRIDES = [f"stop.seconds={SECONDS}", "stop.env_steps=null", "eval.every_steps=null"]


def compute_rates(rows):
    """Return the counters' and phase timers' increase per second, after the first update."""
    elapsed = rows[-1]["train_seconds"] - rows[0]["train_seconds"]
    counts = {key: rows[-1][key] - rows[0][key] for key in ("env_steps", "agent_steps")}
    phases = {key: sum(row["seconds"][key] for row in rows[1:]) for key in rows[0]["seconds"]}
    return {key: amount / elapsed for key, amount in (counts | phases).items()}


def time_command_line(source, *overrides):
    with tempfile.TemporaryDirectory() as directory:
        run = run_training(
            source, [*overrides, *TIME_LIMIT_OVERRIDES], directory, memory_interval_seconds=6
        )
        rows = read_json_lines(Path(directory, "metrics.jsonl"))
        return run | compute_rates(rows), load_settings(Path(directory, "config.yaml"))


def measure_speed_row(name, *arguments):
    run, settings = time_command_line(*arguments)
    unit, sampling, learning = count_flops_per_step(settings)
    peak_flops = measure_peak_flops()
    learner_cores = run["learning"] * settings.learners.threads
    row = [
        name,
        f"{run['agent_steps']:,.0f}",
        f"{run[unit] * (sampling + learning) / (CORES * peak_flops):.0%}",
        f"{run[unit] * learning / (learner_cores * peak_flops):.0%}",
        f"{run['busy']:.0%}",
        f"{run['seconds_to_first_update']:.1f} s",
        f"{max(run['memory_gb']):.1f} GB",
    ]
    print(row, file=sys.stderr, flush=True)
    return run, row


def benchmark_training_speed():
    """Time training commands of 10 seconds. Percentages are of peak float32 matrix speed."""
    print(f"Matrix speed: {measure_peak_flops() / 1e9:.0f} GFLOP/s a core\n")
    header = ["Run", "Agent steps/s", "Machine", "Learner", "Busy", "First update", "Memory"]
    time_command_line("nmmo-debug")  # compiles the engine if it is not cached
    rows = []
    for map_name, agents in PEER_MAPS.items():
        for network in ("mlp", "lstm"):
            with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
                print(
                    json.dumps(create_workload_settings(map_name, agents, network)),
                    file=file,
                    flush=True,
                )
                run, row = measure_speed_row(f"{map_name}, {network.upper()}", file.name)
            rows.append([*row, *measure_peer_ratios(run, map_name, network)])
    print_table([*header, "Times RLlib", "Times JAX"], rows)
    print_table(
        header, [measure_speed_row(name, *arguments)[1] for name, arguments in PRESET_RUNS.items()]
    )


def measure_peer_ratios(run, map_name, network):
    """Return speed ratios: agent steps against RLlib, world steps against SMAX (another game)."""
    script = ["env", f"MAP={map_name}", sys.executable, "-m", "starcraft.throughput"]
    (rllib,) = run_json_command(*script, "rllib", network, SECONDS, 2).values()
    cells = [f"{run['agent_steps'] / rllib['agent_steps_per_second']:.1f}", ""]
    if network == "mlp":
        worlds = get_world_count(PEER_MAPS[map_name])
        jax = run_json_command(
            SMAX_PYTHON, "-m", "starcraft.smax_ppo", map_name, worlds, 64, SECONDS
        )
        cells[1] = f"{run['env_steps'] / jax['world_steps_per_second']:.1f}"
    return cells


def benchmark_interfaces():
    """Time `smac-5m6m` through each interface, and one world through each adapter."""

    def train_in_python(config):
        algorithm, rows = config.build_algo(), []
        while not (rows and rows[-1]["done"]):
            rows.append(algorithm.train())
        algorithm.stop()
        return rows

    def train_under_tune(config):
        with tempfile.TemporaryDirectory() as directory:
            storage = tune.RunConfig(storage_path=directory, verbose=0)
            (result,) = tune.Tuner("WarbandPPO", param_space=config, run_config=storage).fit()
            rows = Path(result.path, "result.json").read_text().splitlines()
        # Tune's own time between updates counts too.
        return [row | {"train_seconds": row["clock"]} for row in map(json.loads, rows)]

    rows = []
    for worlds in (16, 256, 4096):
        overrides = ["smac-5m6m", f"env.worlds={worlds}"]
        results = [time_command_line(*overrides)[0]]
        start_ray()
        config = WarbandConfig.from_preset(*overrides, *TIME_LIMIT_OVERRIDES)
        config.callbacks(on_train_result=lambda result, **_: result.update(clock=time.time()))
        results += [
            compute_rates(interface(config)) for interface in (train_in_python, train_under_tune)
        ]
        ray.shutdown()
        rows.append([f"{worlds:,}", *(f"{run['env_steps']:,.0f}" for run in results)])
    print_table(["Worlds", "Command line", "Python", "Tune"], rows)

    env_ids = ("smac/3m", "smac/27m_vs_30m", "pathfinding", "nmmo")
    rows = [
        [
            f"`{name}`",
            *(f"{interface(name):,.0f}" for interface in (time_batch_env, time_parallel_env)),
        ]
        for name in env_ids
    ]
    print_table(["Environment", "`make`", "`parallel_env`"], rows)
    time_short_commands()


def time_short_commands():
    times = {
        f"`warband {argument}`": median(time_command(WARBAND, argument) for _ in range(9))
        for argument in ("--help", "list")
    }
    print_table(list(times), [[f"{seconds:.2f} s" for seconds in times.values()]])


def measure_steps_per_second(step_env):
    step_env()
    steps, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < 2:
        step_env()
        steps += 1
    return steps / elapsed


def time_batch_env(env_id):
    """Return steps per second of `make`, where every agent takes its first legal action."""
    env = make(env_id, **({"respawn": True} if env_id == "nmmo" else {}))
    steps, ends = [env.reset()], np.cumsum(env.spec.heads)

    def step_env():
        heads = np.split(steps[0].action_mask, ends[:-1], axis=2)
        steps[0] = env.step(np.stack([head.argmax(axis=2) for head in heads], axis=2))

    return measure_steps_per_second(step_env)


def time_parallel_env(env_id):
    """Return the same for `parallel_env`, which replaces a masked action by the first legal."""
    env = parallel_env(env_id, seed=0, **({"respawn": True} if env_id == "nmmo" else {}))
    env.reset()
    actions = {agent: 0 * env.action_space(agent).sample() for agent in env.possible_agents}

    def step_env():
        env.step({agent: actions[agent] for agent in env.agents})
        if not env.agents:
            env.reset()

    return measure_steps_per_second(step_env)
