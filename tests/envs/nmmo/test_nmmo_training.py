"""Tests the Neural MMO network and presets, and training with custom tasks on Ray."""

import json

import numpy as np
import pytest
import torch
from harness import DEFAULT_SETTINGS, SMALL_NMMO, TrainingHarness

from warband.common import import_by_name
from warband.distributed import WarbandConfig
from warband.envs.nmmo import game, layout
from warband.policies.networks.nmmo import TileEncoder
from warband.policies.policy import PolicyInput
from warband.tune_configs import load_settings


def test_update_reproduces_sampled_log_probs_and_reaches_every_weight():
    overrides = {"env.respawn": False, "rollout_length": 64, "env.horizon": 60}
    harness = TrainingHarness(overrides, DEFAULT_SETTINGS | SMALL_NMMO).perturb_weights()
    rollout = harness.collect_rollout()
    row_count = 0
    for minibatch in harness.build_minibatches(rollout):
        output = harness.forward(minibatch)
        log_probs = output["action_logp"]
        torch.testing.assert_close(log_probs, minibatch.targets.log_prob, atol=1e-3, rtol=0)
        (log_probs.sum() + output["vf_preds"].sum()).backward()
        row_count += len(minibatch.inputs.obs["tiles"])
    assert row_count == rollout.alive.sum() < rollout.alive.size  # dead agents are not computed
    names_without_gradient = [
        name for name, parameter in harness.policy.named_parameters() if not parameter.grad.any()
    ]
    assert names_without_gradient == ["network.task.0.weight"]  # the default task is all zeros


@pytest.mark.parametrize("part", layout.POINTERS)
def test_swapping_rows_swaps_pointer_logits(part):
    harness = TrainingHarness(SMALL_NMMO).perturb_weights()
    policy = harness.policy
    step = harness.env.reset()
    table = step.obs[part]
    table[:, :, 1:3] = np.random.default_rng(0).integers(1, 4, table[:, :, 1:3].shape)
    table[:, :, 1:3, 0] = 0  # excludes both rows from pooling, whose weights depend on row index

    def compute_logits():
        memory = policy.create_initial_memory(1)
        return policy._run_network(PolicyInput.from_step(step), memory).logits

    original_logits = compute_logits()
    table[:, :, [1, 2]] = table[:, :, [2, 1]]
    permutation = np.arange(sum(harness.env.spec.heads))
    for head in layout.POINTERS[part]:
        offset = layout.head_starts(harness.env.spec.heads)[head]
        permutation[[offset + 1, offset + 2]] = offset + 2, offset + 1
    torch.testing.assert_close(compute_logits(), original_logits[:, permutation])
    assert not torch.allclose(compute_logits(), original_logits)


def test_tile_encoder_shares_weights_between_directions():
    side, centre = game.VISION_DIAMETER, game.VISION_RADIUS
    tiles = torch.full((4, side, side), game.Material.Grass, dtype=torch.uint8)
    for move, (row_offset, col_offset) in enumerate(game.MOVES):
        tiles[move, centre + 2 * row_offset, centre + 2 * col_offset] = game.Material.Water
    features = TileEncoder(5)(tiles)
    facing_water = features[range(4), range(4)]
    torch.testing.assert_close(facing_water, facing_water[:1].expand(4, 5))
    assert not torch.allclose(features[0, 0], features[0, 1])


def test_presets_match_published_hyperparameters():
    train = load_settings("nmmo-train")
    options = train.env.options
    assert (train.env.worlds, options.player_count, options.episode_ticks) == (8, 128, 512)
    assert (options.maps, options.respawn) == (256, True)
    assert (train.rollout_length, train.minibatches, train.epochs) == (512, 576, 1)
    assert (train.bptt_steps, train.lag) == (32, 0)
    assert (train.lr, train.gamma, train.gae_lambda) == (5e-5, 0.99, 1)
    assert (train.clip_range, train.entropy_weight, train.grad_clip) == (0.3, 0, 0.5)
    assert (train.stop.agent_steps, train.seed, train.normalize_values) == (1e9, 1, False)

    debug = load_settings("nmmo-debug")
    assert (debug.env.worlds, debug.env.horizon) == (2, 6)
    assert (debug.rollout_length, debug.minibatches) == (1, 128)
    assert debug.env.achievements == train.env.achievements


USER_SCRIPT = """
from nmmo.task.task_api import OngoingTask, make_same_task

progress = 0.25

def get_constant_progress(gs, subject):
    return progress

make_task_fn = lambda: make_same_task(get_constant_progress, range(1, 9), task_cls=OngoingTask)
"""


def test_tasks_defined_in_main_script_reach_shards_and_rating(command, tmp_path, monkeypatch):
    pytest.importorskip("nmmo")
    registry = {}
    monkeypatch.setattr(import_by_name, "_registry", registry)
    script_globals = {"__name__": "__main__"}  # so no actor can import the functions
    exec(USER_SCRIPT, script_globals)
    config = WarbandConfig.from_preset("nmmo-debug", "env.map_size=small", "env.players=8").set(
        {
            "env.make_task_fn": script_globals["make_task_fn"],
            "env.achievements": {},
            "rollout_length": 6,
            "minibatches": 2,
            "shards.count": 1,
            "learners.count": 0,
            "population": [{}, "Forage"],
            "eval.every_steps": 12,
            "rating": {"every_steps": 24, "episodes": 2, "preset": None},
        }
    )
    algorithm = config.build_algo()
    try:
        first_result, second_result = algorithm.train(), algorithm.train()
        algorithm.save_to_path(tmp_path)
    finally:
        algorithm.stop()
    assert first_result["return"] == first_result["evaluation"]["return"] == 6 * 0.25
    assert first_result["agent_steps"] == 2 * 6 * 4
    assert [task["progress"] for task in first_result["tasks"].values()] == [0.25]
    assert "rating" not in first_result
    assert second_result["rating"].keys() == {"learner", "Forage"}

    registry.clear()  # as in a new process
    output = command("eval", tmp_path).output
    assert "env.make_task_fn='__main__:<lambda>' cannot be imported" in output
    tasks = "env.tasks=[{goal: Success, held_out: true, name: unseen}]"
    result = json.loads(command("eval", tmp_path, "env.make_task_fn=null", tasks, "--json").stdout)
    assert (result["lifetime"], result["tasks"]["unseen"]["completion_rate"]) == (6, 1)
