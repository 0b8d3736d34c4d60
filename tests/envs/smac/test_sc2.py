"""`sc2/MAP`, with test doubles for oxwhirl's package: recorded episodes, and the drop-in."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import starcraft_recordings
from smac_helpers import focus_fire

from warband.distributed import WarbandConfig
from warband.envs import TrainingError, make
from warband.envs.smac import StarCraft2Env, starcraft
from warband.experiments import evaluate
from warband.tune_configs import ConfigError


@pytest.fixture
def install_game_class(monkeypatch):
    def set_game_class(game):
        monkeypatch.setitem(sys.modules, "smac.env", SimpleNamespace(StarCraft2Env=game))

    monkeypatch.setenv("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "upb")  # restored afterwards
    starcraft._idle_games.clear()
    yield set_game_class
    starcraft._idle_games.clear()


class RecordedGame:
    """Replays the recorded episodes in order, and checks that it is given their actions."""

    def __init__(self, continuing_episode, **options):
        self.data, self.episode, self.continuing = (
            starcraft_recordings.load_3m_episodes(),
            -1,
            continuing_episode,
        )

    def reset(self):
        self.episode, self.step_index = self.episode + 1, 0

    def get_current(self, key):
        return self.data[key][self.episode, self.step_index]

    def step(self, actions):
        assert actions == self.get_current("actions")[:, 0].tolist()
        reward, self.step_index = self.get_current("reward").item(), self.step_index + 1
        dead = (
            starcraft_recordings.decode_recorded_units(self.get_current("state")[None])[
                "health"
            ].reshape(2, 3)
            == 0
        ).sum(1)
        info = {"battle_won": dead[1] == 3, "dead_allies": dead[0], "dead_enemies": dead[1]}
        if self.step_index == 60 and dead.max() < 3 and self.continuing:
            info["episode_limit"] = True
        return reward, self.step_index == 60 or dead.max() == 3, info

    def __getattr__(self, name):
        return lambda: self.get_current(name.removeprefix("get_"))


@pytest.mark.parametrize("continuing", [False, True])
def test_recorded_episodes_pass_through_and_timeouts_are_not_defeats(
    real_data, install_game_class, continuing
):
    install_game_class(RecordedGame)
    data, env, timeouts = (
        starcraft_recordings.load_3m_episodes(),
        make("sc2/3m", continuing_episode=continuing),
        0,
    )
    step = env.reset()
    for episode in range(60):
        length = int(data["filled"][episode].sum()) - 1
        for step_index in range(length):
            assert (step.obs[0] == data["obs"][episode, step_index]).all()
            assert (step.action_mask[0] == data["avail_actions"][episode, step_index]).all()
            assert step.first.all() == (step_index == 0)
            step = env.step(data["actions"][None, episode, step_index].astype(int))
            assert step.reward == pytest.approx(data["reward"][episode, step_index].item())
        total, timed_out = data["reward"][episode, :length].sum(), length == 60
        row = {key: values.item() for key, values in step.episodes.items()}
        assert (row["return"], row["length"]) == (pytest.approx(total), length)
        assert (row["win"], row["timeout"]) == (total > 19.9, timed_out)
        is_truncated = timed_out and continuing
        assert (step.truncated.all(), step.terminated.all()) == (is_truncated, not is_truncated)
        if is_truncated:
            assert (step.final_state[0] == data["state"][episode, 60]).all()
        timeouts += timed_out
    assert timeouts


def create_crashing_game_class(crash_steps, log):
    class CrashingGame(StarCraft2Env):
        def reset(self):
            log.append("reset")
            return super().reset()

        def step(self, actions):
            log.append("step")
            return (0, True, {}) if log.count("step") in crash_steps else super().step(actions)

        def close(self):
            log.append("close")

    return CrashingGame


def test_crashed_episode_is_dropped(install_game_class):
    install_game_class(create_crashing_game_class({8}, log := []))
    env = make("sc2/3m")
    env.reset()
    step = env.reset()
    for _ in range(8):
        before, step = step, env.step(focus_fire(step))
    assert (len(step.episodes["world"]), step.reward.any(), step.terminated.any()) == (
        0,
        False,
        False,
    )
    assert (step.truncated & step.first).all()
    assert (step.final_obs == before.obs).all()
    assert log == ["reset", *["step"] * 8, "close", "reset"]
    while not len(step.episodes["world"]):
        step = env.step(focus_fire(step))
    assert step.episodes["length"] == log.count("step") - 8


def test_reset_during_first_episode_closes_process(install_game_class):
    install_game_class(create_crashing_game_class((), log := []))
    env = make("sc2/3m")
    env.step(focus_fire(env.reset()))
    step = env.reset()
    assert log == ["reset", "step", "close", "reset"]
    while not len(step.episodes.get("world", ())):
        step = env.step(focus_fire(step))
    env.step(focus_fire(step))
    env.reset()
    assert log.count("close") == 1


@pytest.mark.parametrize("obs_instead_of_state", [False, True])
def test_timestep_feature_matches_simulator_layout(install_game_class, obs_instead_of_state):
    class PaddedGame(StarCraft2Env):
        """SMAC has a zero before the time, in observations and in a state made of them."""

        def get_obs(self):
            return [np.insert(obs, -1, 0) for obs in super().get_obs()]

    install_game_class(PaddedGame)
    env = make("sc2/3m", obs_timestep_number=True, obs_instead_of_state=obs_instead_of_state)
    step = env.step(focus_fire(env.reset()))
    assert (step.obs.shape[2:], step.state.shape[1:]) == (env.spec.obs.shape, env.spec.state.shape)
    assert step.obs[0, 0, -2:] == pytest.approx([1, 1 / 60])  # its own health, and the time


def test_repeated_crashes_raise_training_error(install_game_class):
    install_game_class(create_crashing_game_class(range(100), []))
    env = make("sc2/3m")
    env.reset()
    with pytest.raises(TrainingError, match="crashed in 5 episodes in a row"):
        [env.step(np.ones((1, 3, 1), int)) for _ in range(5)]


def test_missing_package_or_game_raises_config_error(install_game_class, monkeypatch):
    monkeypatch.setitem(sys.modules, "smac", None)
    with pytest.raises(ConfigError, match=r"--no-deps git\+https://github.com/oxwhirl/smac.git"):
        make("sc2/3m")

    class MissingGame(StarCraft2Env):
        def reset(self):
            raise OSError("no StarCraftII directory")

    install_game_class(MissingGame)
    with pytest.raises(ConfigError, match=r"did not start.*no StarCraftII directory.*SC2PATH"):
        make("sc2/3m").reset()


def test_simulator_checkpoint_is_evaluated_and_fine_tuned_on_sc2(
    cluster, install_game_class, tmp_path
):
    launch_seeds = []
    install_game_class(
        lambda **options: launch_seeds.append(options["seed"]) or StarCraft2Env(**options)
    )
    config = WarbandConfig.from_preset("smac-debug").set({"shards.count": 0, "learners.count": 0})
    algorithm = config.build_algo()
    algorithm.save_to_path(tmp_path)
    algorithm.stop()
    result = evaluate(tmp_path, ["env.id=sc2/3m", "eval.episodes=5"]).to_dict()
    assert (result["env"], result["episodes"], len(launch_seeds)) == ("sc2/3m", 5, 1)

    algorithm = config.set(
        {"env.id": "sc2/3m", "env.worlds": 2, "init_from": str(tmp_path)}
    ).build_algo()
    assert algorithm.train()["env_steps"] == 64
    assert len(set(launch_seeds)) == 2
    algorithm.stop()
