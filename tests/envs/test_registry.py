"""`get_env_info`: its values, and that its cache is never stale."""

import dataclasses
import pickle
from contextlib import closing
from unittest.mock import Mock

import pytest
import toy_envs

from warband.common.errors import ConfigError
from warband.envs import make, registry
from warband.envs.registry import get_env_info


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("smac/3m", {"two_player": True}),
        ("smac/5M_VS_6M", {"two_player": True}),
        ("nmmo", {"map_size": "small", "players": 8, "tasks": ["TickGE(num_tick=5)"]}),
        ("pathfinding", {"agents": 3, "horizon": 7}),
        ("gym/CartPole-v1", {}),
        ("toy_envs:TwoGroupEnv", {}),
    ],
)
def test_env_info_matches_built_environment(env_id, options):
    info = pickle.loads(pickle.dumps(get_env_info(env_id, options)))
    with closing(make(env_id, 2, seed=3, **options)) as env:
        for name in ("groups", "rules_version", "statistic_bounds", "is_duel", "is_mirrored"):
            assert getattr(info, name) == getattr(env, name)
    assert list(info.action_starts) == list(info.groups)


def test_env_info_has_action_starts_of_gymnasium_space():
    info = get_env_info("adapter_envs:RandomSpaceEnv", {"action_space": "multi_discrete"})
    assert info.action_starts == {"agent": (1, 0, 0, -1)}
    assert get_env_info("pathfinding", {}).action_starts == {"agents": (0,)}


def test_builtin_environment_is_built_once_and_cache_cannot_be_modified(monkeypatch):
    monkeypatch.setattr(registry, "make", Mock(wraps=make))
    info = get_env_info("pathfinding", {"horizon": 12345})
    with pytest.raises(dataclasses.FrozenInstanceError):
        info.rules_version = 9
    info.groups.clear()
    assert list(get_env_info("pathfinding", {"horizon": 12345}).groups) == ["agents"]
    assert registry.make.call_count == 1


def test_env_info_follows_edited_scenario_file(tmp_path):
    path = tmp_path / "scenario.yaml"
    for map_name, agent_count in (("3m", 3), ("8m", 8)):
        path.write_text(f"like: {map_name}")
        assert (
            get_env_info("smac/custom", {"scenario": path}).groups["allies"].agents == agent_count
        )


def test_env_info_follows_redefined_class_and_closes_environment(monkeypatch):
    assert list(get_env_info("toy_envs:RandomLifecycleEnv", {}).groups) == ["all"]
    monkeypatch.setattr(toy_envs, "RandomLifecycleEnv", toy_envs.TwoGroupEnv)
    monkeypatch.setattr(toy_envs.TwoGroupEnv, "close", Mock())
    assert list(get_env_info("toy_envs:RandomLifecycleEnv", {}).groups) == ["pointers", "sliders"]
    toy_envs.TwoGroupEnv.close.assert_called_once()


def test_env_info_rejects_unknown_id():
    with pytest.raises(ConfigError, match="Did you mean smac/3m"):
        get_env_info("smac/3n", {})
