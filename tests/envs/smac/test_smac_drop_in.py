"""`StarCraft2Env`, called as PyMARL and MAPPO call it."""

import subprocess
import sys
from argparse import Namespace

import numpy as np
import pytest
import torch
import wandb
from smac_helpers import focus_fire

from warband.envs import make
from warband.envs.smac import StarCraft2Env, get_map_params
from warband.envs.smac.scenarios import load_scenarios

PYMARL_ARGS = {
    **{"difficulty": "7", "game_version": None, "move_amount": 2, "step_mul": 8, "debug": False},
    **{"replay_dir": "", "replay_prefix": "", "heuristic_ai": False, "heuristic_rest": False},
    **{"reward_sparse": False, "reward_defeat": 0, "obs_own_health": True},
}


def test_drop_in_matches_batch_env():
    env, batch = StarCraft2Env(map_name="2s3z", seed=5, **PYMARL_ARGS), make("smac/2s3z", seed=5)
    step, wins = batch.reset(), 0
    for _ in range(4):
        (obs, state), terminated = env.reset(), False
        assert (np.array(obs) == step.obs[0]).all()
        assert (state == step.state[0]).all()
        while not terminated:
            assert (np.array(env.get_obs()) == step.obs[0]).all()
            assert (env.get_state() == step.state[0]).all()
            assert env.get_avail_actions() == step.action_mask[0].tolist()
            actions = focus_fire(step)
            reward, terminated, info = env.step(torch.tensor(actions[0, :, 0]))
            step = batch.step(actions)
            assert (reward, terminated) == (step.reward[0, 0], step.terminated[0, 0])
        expected = [step.episodes[key][0] for key in ("win", "dead_allies", "dead_enemies")]
        assert list(info.values()) == expected
        wins += info["battle_won"]
    assert env.get_stats() == {
        **{"battles_won": wins, "battles_game": 4, "win_rate": wins / 4},
        **{"battles_draw": 0, "timeouts": 0, "restarts": 0},
    }
    sizes = {
        "state_shape": 120,
        "obs_shape": 80,
        "n_actions": 11,
        "n_agents": 5,
        "episode_limit": 120,
    }
    assert env.get_env_info().items() >= sizes.items()


@pytest.mark.parametrize("continuing", [False, True])
def test_episode_limit_is_reported_only_with_continuing_episode(continuing):
    env = StarCraft2Env("2s_vs_1sc", continuing_episode=continuing)
    env.reset()
    results = [env.step([1, 1]) for _ in range(300)]
    assert [terminated for _, terminated, _ in results] == [False] * 299 + [True]
    assert ("episode_limit" in results[-1][2], env.timeouts) == (continuing, 1)
    with pytest.raises(RuntimeError, match="reset"):
        env.step([1, 1])


def test_mappo_interface():
    env = StarCraft2Env(Namespace(map_name="3m", use_obs_instead_of_state=False))
    assert env.observation_space[0] == [64, [2, 14], [3, 5], [1, 4], [1, 17]]
    assert env.share_observation_space[0] == [81, [2, 17], [3, 8], [1, 4], [1, 19]]
    assert (env.action_space[0].n, get_map_params("3m")["n_agents"]) == (9, 3)
    env.seed(3)
    smac_env = StarCraft2Env("3m", seed=3, obs_last_action=True)
    (obs, state, masks), _, dones = env.reset(), smac_env.reset(), [False]
    while not all(dones):
        for agent, (mappo_obs, smac_obs) in enumerate(zip(obs, smac_env.get_obs(), strict=True)):
            assert (
                mappo_obs[:47] == np.hstack([smac_obs[19:47], smac_obs[4:19], smac_obs[:4]])
            ).all()
            assert (mappo_obs[-3:] == state[agent][-3:]).all() and mappo_obs[-3 + agent] == 1  # noqa: PT018
            enemy_state, enemy_obs = state[agent][34:58].reshape(3, 8), smac_obs[4:19].reshape(3, 5)
            assert enemy_state[:, [0, 1, 2, 3, 5]] * enemy_state[:, 4:5] == pytest.approx(
                enemy_obs, abs=1e-6
            )
        actions = np.array(
            [[np.flatnonzero(row)[-1] if any(row[6:]) else row.index(1)] for row in masks]
        )
        obs, state, rewards, dones, infos, masks = env.step(actions)
        reward, terminated, info = smac_env.step(actions[:, 0])
        assert rewards == [[reward]] * 3
        assert dones.tolist() == [terminated or bool(row[0]) for row in masks]
    assert infos[0].items() >= {"won": info["battle_won"], "battles_game": 1}.items()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"map_name": "3n"}, "Did you mean 3m"),
        ({"difficulty": "1"}, "only difficulty"),
        ({"heuristic_ai": True}, "heuristic_ai is not simulated"),
        ({"obs_all_helth": True}, "obs_all_helth"),
        (
            {"map_name": Namespace(map_name="3m", use_stacked_frames=True)},
            "use_stacked_frames=False",
        ),
    ],
)
def test_unsupported_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        StarCraft2Env(options.pop("map_name", "3m"), **options)


def test_mappo_flags_are_read_from_wandb_config():
    config = wandb.Config()
    config.update({"map_name": "3m"})
    assert StarCraft2Env(config).n_agents == 3
    config.update({"use_stacked_frames": True})
    with pytest.raises(ValueError, match="use_stacked_frames=False"):
        StarCraft2Env(config)


def test_assigning_seed_attribute_reseeds():
    def play_episode(env):
        env.reset()
        while not env.step([1 - row[0] for row in env.get_avail_actions()])[1]:
            yield env.get_state().tolist()

    assigned = StarCraft2Env("3m", seed=1)
    assigned._seed = 101
    states = list(play_episode(assigned))
    assert states == list(play_episode(StarCraft2Env("3m", seed=101)))
    assert states != list(play_episode(StarCraft2Env("3m", seed=1)))


@pytest.mark.parametrize("obs_instead_of_state", [False, True])
def test_pymarl_fork_attributes(obs_instead_of_state):
    env = StarCraft2Env(
        "2s3z", seed=0, state_timestep_number=True, obs_instead_of_state=obs_instead_of_state
    )
    reference = StarCraft2Env("2s3z", seed=0, state_timestep_number=True)
    assert (env.map_x, env.map_y, env.map_type) == (32, 32, "stalkers_and_zealots")
    assert env.max_reward == 2 * 160 + 3 * 150 + 5 * 10 + 200
    assert (env.last_action.sum(), env.death_tracker_ally.sum()) == (0, 0)
    env.reset(), reference.reset()
    assert [env.unit_max_shield(unit) for unit in env.agents.values()] == [80, 80, 50, 50, 50]
    units = [*env.agents.values(), *env.enemies.values()]
    assert env.get_unit_types() == [unit.unit_type for unit in units]
    terminated = False
    while not terminated:
        actions = [np.flatnonzero(row)[-1] for row in env.get_avail_actions()]
        (_, terminated, info), _ = env.step(actions), reference.step(actions)
        assert env.last_action.argmax(axis=1).tolist() == actions
        parts = [np.ravel(part) for part in env.get_state_dict().values()]
        assert np.array_equal(np.concatenate(parts), reference.get_state())
        deaths = env.death_tracker_ally.sum(), env.death_tracker_enemy.sum()
        assert deaths == (info["dead_allies"], info["dead_enemies"])


def test_every_map_has_map_type():
    assert "custom" not in {StarCraft2Env(name).map_type for name in load_scenarios()}


def test_import_loads_neither_torch_nor_ray():
    program = (
        "import sys; from warband.envs.smac import StarCraft2Env;"
        "env = StarCraft2Env(map_name='3m'); env.reset(); env.step([1, 1, 1]);"
        "print({'torch', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
