"""Loading, validating and documenting the settings of a run."""

import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from warband.common.yaml_io import dump_yaml, parse_yaml
from warband.policies.networks.registry import NETWORKS
from warband.tune_configs import ConfigError, load_settings
from warband.tune_configs.keys import get_fields_by_key
from warband.tune_configs.loader import dump_settings, list_presets

VALID_YAML = "env:\n  id: smac/3m  # a map\n  worlds: 1_024\nlr: 3e-4\nstop.env_steps: 1e7\n"


def load_from_bytes(tmp_path, content):
    (tmp_path / "custom.yaml").write_bytes(content)
    return load_settings(tmp_path / "custom.yaml")


@pytest.mark.parametrize("preset", list_presets())
def test_dumped_settings_load_unchanged(preset, tmp_path):
    settings = load_settings(preset)
    assert load_from_bytes(tmp_path, dump_settings(settings).encode()) == settings


def test_fcmnet_preset_has_the_published_values():
    s = load_settings("fcmnet-5m6m")
    assert (s.env.id, s.env.worlds, s.rollout_length) == ("smac/5m_vs_6m", 16, 512)
    assert (s.minibatches, s.epochs, s.lr, s.critic_lr, s.lr_decay) == (16, 10, 3e-4, 3e-4, False)
    assert (s.gamma, s.gae_lambda, s.clip_range, s.adam_eps) == (0.99, 0.95, 0.2, 1e-5)
    assert (s.entropy_weight, s.value_weight, s.policy_weight) == (0.01, 1, 1)
    assert (s.grad_clip, s.grad_clip_apart, s.clip_value_loss) == (20, True, True)
    assert (s.normalize_advantages, s.normalize_values, s.bptt_steps, s.lag) == (True, False, 1, 0)
    assert (s.stop.env_steps, s.seed, s.checkpoint.every_updates) == (10**7, 1234, 200)
    assert (s.eval.episodes, s.eval.every_steps, s.eval.greedy) == (16, 5000, True)


@pytest.mark.parametrize("text", ["1e7", "10_000_000", "10000000", "1.0e+7", "1E7"])
def test_integer_accepts_exponents_and_underscores(text):
    assert load_settings("smac-debug", [f"stop.env_steps={text}"]).stop.env_steps == 10**7


@pytest.mark.parametrize(
    "content",
    [
        VALID_YAML.encode("utf-8-sig"),
        VALID_YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        VALID_YAML.encode("utf-16"),
        f"---\n{VALID_YAML}eval:\n\n".encode(),
    ],
)
def test_encoding_and_line_endings_do_not_change_settings(tmp_path, content):
    settings = load_from_bytes(tmp_path, content)
    assert settings == load_from_bytes(tmp_path, VALID_YAML.encode())
    assert (settings.lr, settings.env.worlds, settings.stop.env_steps) == (3e-4, 1024, 10**7)


def test_file_inherits_from_preset(tmp_path):
    settings = load_from_bytes(tmp_path, b"preset: smac-debug\nenv: {worlds: 8}\n")
    assert (settings.name, settings.env.id, settings.env.worlds) == ("custom", "smac/3m", 8)


def test_overrides_replace_preset_values():
    changes = ["name=007", "stop.env_steps=null", "network.id=fcmnet", "network.channel=4"]
    settings = load_settings("smac-debug", changes)
    assert (settings.name, settings.stop.env_steps, settings.network.channel) == ("007", None, 4)
    assert load_settings("smac-debug", ["network.id=gru"]).network.hidden == [32, 32]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("gamma=99", "gamma=99 must be from 0 to 1"),
        ("gama=0.9", "gama is not a setting. The nearest is gamma"),
        ("worlds=8", "The nearest is env.worlds"),
        ("env.world=8", "env.world is not a setting. The nearest is env.worlds"),
        ("shard.count=1", "The nearest is shards.count"),
        ("network.hiden=[8]", "The nearest is network.hidden"),
        ("shards.count=33", "more shards than worlds. With env.worlds=32 it must be from 0 to 32"),
        ("env.id=smac/3n", "env.id: smac/3n is not an environment. Did you mean smac/3m"),
        ("env.id=nowhere:make", "No module named 'nowhere'"),
        ("env.id=toy_envs:RandomLifecycleEnv env.garbag=1", "unexpected keyword argument 'garbag'"),
        ("network.id=lstn", "Did you mean lstm"),
        ("network.id=lstm bptt_steps=5", "bptt_steps=5 must divide rollout_length=32"),
        ("network.hidden=[0]", "network.hidden.0=0"),
        ("learners.device=cuda", "must be one of auto, cpu, gpu"),
        ("lr=fast", "lr='fast' should be a valid number"),
        ("lr=.nan", "finite"),
        ("epochs=true", "epochs=True must be a number"),
        ("epochs=2.5", "epochs=2.5 should be a valid integer"),
        ("lr_decay=true stop.env_steps=null", "needs a stop limit"),
        ("env=smac/3m", "env is a section, so it takes keys such as env.id"),
        ("network=lstm network.id=gru", "network is a section"),
        ("env.id=smac/5m6m", "Did you mean smac/5m_vs_6m?"),
        ("env.id=MMM2", "Did you mean smac/MMM2?"),
        ("entropy_coeff=0.1", "The nearest is entropy_weight"),
        ("gae=n", "gae='n' must be true or false"),
        ("env.id=sc2/3m env.package=smacv2", "env.package has been removed"),
        ("lr", "not of the form key=value"),
        ("lr=1e-3 lr=1e-4", "lr is set twice"),
    ],
)
def test_invalid_override_error_names_the_key_and_valid_values(overrides, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load_settings("smac-debug", overrides.split())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VALID_YAML + "lr: 1e-3\n", 'line 6: found duplicate key "lr"'),
        (VALID_YAML + "env.worlds: 2\n", "env.worlds is set twice"),
        (VALID_YAML + "\tgamma: 1\n", "line 6"),
        ("lr: 1e-3\n", "env.id is missing"),
        ("", "must hold lines of `key: value`"),
        ("preset: smac-debgu\n", "Did you mean smac-debug"),
        pytest.param("x: " + "[" * 3000 + "]" * 3000, "maximum is 50 levels", id="deep"),
        pytest.param(f"x: {list(range(60_000))}", "too many values", id="long"),
        pytest.param(
            "x0: &x0 [1]\n" + "".join(f"x{i + 1}: &x{i + 1} [*x{i}, *x{i}]\n" for i in range(40)),
            "too many values",
            id="aliases",
        ),
        ("x: &x [*x]\n", "too many values"),
        ("lr: !!python/object/apply:os.getcwd []\n", "could not determine a constructor"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, content, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load_from_bytes(tmp_path, content.encode())


@pytest.mark.parametrize(
    ("word", "expected"), [("no", False), ("Off", False), ("YES", True), ("on", True)]
)
def test_boolean_words_parse_equally_in_settings_and_env_options(tmp_path, word, expected):
    text = f"gae: {word}\nenv: {{id: gym/FrozenLake-v1, is_slippery: {word}, {word}: '{word}'}}"
    settings = load_from_bytes(tmp_path, text.encode())
    assert settings.gae is settings.env.is_slippery is expected
    assert settings.env.model_extra[word] == word
    overrides = ["env.id=gym/FrozenLake-v1", f"env.is_slippery={word}"]
    assert load_settings("default", overrides).env.is_slippery is expected


@pytest.mark.parametrize("text", ["123", "007", "1e3", "4.10", "2027-01-07", "no", "café"])
def test_string_settings_are_not_coerced(tmp_path, text):
    lines = f"name: {text}\nwandb: {{tags: [{text}]}}\npopulation: [{{name: {text}}}]\n"
    settings = load_from_bytes(tmp_path, (VALID_YAML + lines).encode())
    assert (settings.name, *settings.wandb.tags, settings.population[0].name) == (text,) * 3


SCALARS = st.sampled_from(["no", "On", "n", "1e3", "007", "2027-01-07", "null", "", "a: b"])
SCALARS |= st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False)


@given(
    st.recursive(SCALARS, lambda s: st.lists(s) | st.dictionaries(st.text("no1"), s), max_leaves=8)
)
@hypothesis_settings(derandomize=True, deadline=None, max_examples=60)
def test_dumped_yaml_parses_to_the_same_value(value):
    assert parse_yaml(dump_yaml(value), "test") == value


def test_ids_and_difficulty_ignore_case_and_removed_keys_load():
    assert load_settings("smac", ["env.id=smac/mmm"]).env.id == "smac/MMM"
    env = load_settings("smac", ["env.id=sc2/3m", "env.difficulty=a", "env.package=smac"]).env
    assert (env.difficulty, "package" in env.model_extra) == ("A", False)


@pytest.mark.parametrize("env_id", ["smac/3m", "nmmo"])
def test_every_range_error_states_a_range(env_id):
    messages = []
    for key in get_fields_by_key({"env": {"id": env_id}}).keys() - {"env.id"}:
        try:
            load_settings("smac-debug", [f"env.id={env_id}", f"{key}=-7"])
        except ConfigError as error:
            messages.append(str(error))
    assert len(messages) > 80
    assert not [message for message in messages if "must be ." in message]


def test_network_exceeding_memory_is_rejected_before_it_is_built(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=8e9))
    load_settings("smac-debug", ["network.hidden=[8192, 8192]"]).check_trainable()
    with pytest.raises(ConfigError, match=r"at least 268,435,456 parameters.*8\.0 GB of memory"):
        load_settings("smac-debug", ["network.hidden=[8192, 8192, 8192]"]).check_trainable()


def test_mappo_observes_last_actions_where_the_environment_has_them():
    assert load_settings("ippo", ["env.id=smac/8m"]).env.obs_last_action is True
    assert (
        "obs_last_action" not in load_settings("mappo", ["env.id=gym/CartPole-v1"]).env.model_extra
    )


def test_rejecting_invalid_settings_imports_no_ray_torch_or_numba():
    script = (
        "import sys; from warband.cli.main import app;"
        "app(['list'], standalone_mode=False);"
        "app(['train', 'smac-5m6m', 'gamma=99'], standalone_mode=False);"
        "print({'ray', 'torch', 'numba'} & set(sys.modules))"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stderr == "error: gamma=99 must be from 0 to 1.\n"
    assert process.stdout.endswith("set()\n")


def test_docs_list_every_setting():
    def read_documented_keys(*pages):
        text = "".join((Path(__file__).parents[2] / "docs" / page).read_text() for page in pages)
        # The first cell of each table row, except in a header, which a separator row follows.
        return set(re.findall(r"^\| `([a-z_.]+)` \|.*\n(?!\| ---)", text, re.MULTILINE))

    choices = [{"network": {"id": name}} for name in NETWORKS]
    common_keys = {key for data in choices for key in get_fields_by_key(data)}
    assert (
        read_documented_keys("configuration.md", "self-play.md") - list_presets().keys()
        == common_keys
    )
    for env_ids, pages in (
        (["nmmo"], ["nmmo.md"]),
        (["pathfinding"], ["fcmnet.md"]),
        (["gym/CartPole-v1", "atari/pong"], ["environments.md"]),
        (["smac/3m", "sc2/3m"], ["smac.md", "smac-drop-in.md"]),
    ):
        env_keys = {
            key for name in env_ids for key in get_fields_by_key({"env": {"id": name}})
        } - common_keys
        assert {key for key in read_documented_keys(*pages) if key.startswith("env.")} == env_keys
