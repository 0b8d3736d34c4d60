"""Resolves environment ids. A lookup imports no simulator, so a typo is rejected immediately."""

import inspect
import json
from collections.abc import Callable, Mapping
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache, partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

from warband.common.errors import ConfigError
from warband.common.import_by_name import import_callable
from warband.common.options import match_case, suggest_name
from warband.envs.adapters.options import AdapterOptions
from warband.envs.base import BatchEnv, StatisticBounds
from warband.envs.options import EnvOptions
from warband.envs.scripts import COMMON_SCRIPTS, Script
from warband.envs.specs import GroupSpec


class EnvFamily(NamedTuple):
    """The environments with the ids `FAMILY/NAME` or `FAMILY`. Strings are `MODULE:NAME` paths.

    Attributes:
        factory: Called with the name, the options, `worlds`, `seed` and `first_world`.
        options_class: A subclass of `EnvOptions`.
        list_names: A function that returns each name with its description. If it is None, the
            names are defined by another package, and `factory` validates them.
        scripts: A dict of the family's own scripted players.
        is_info_cacheable: Whether the id and the validated options determine the `EnvInfo`. They
            do not if it comes from users' code, which can be redefined or can read files.
    """

    factory: str
    options_class: str
    list_names: str | None = None
    scripts: str | None = None
    is_info_cacheable: bool = False


@dataclass(frozen=True)
class EnvInfo:
    """The static properties of an environment. `BatchEnv` documents the fields."""

    groups: Mapping[str, GroupSpec]
    rules_version: int
    statistic_bounds: StatisticBounds
    is_duel: bool
    is_mirrored: bool
    action_starts: Mapping[str, tuple[int, ...]]  # `BatchEnv.get_action_starts`, by group


ENV_FAMILIES = {
    "smac": EnvFamily(
        "warband.envs.smac.env:SmacEnv",
        "warband.envs.smac.options:SmacOptions",
        "warband.envs.smac.scenarios:describe_scenarios",
        "warband.envs.smac.baselines:SCRIPTS",
        is_info_cacheable=True,
    ),
    "sc2": EnvFamily(
        "warband.envs.smac.starcraft:RealGameEnv",
        "warband.envs.smac.options:RealGameOptions",
        "warband.envs.smac.scenarios:describe_real_maps",
        "warband.envs.smac.baselines:SCRIPTS",
    ),
    "nmmo": EnvFamily(
        "warband.envs.nmmo.env:NmmoEnv",
        "warband.envs.nmmo.options:NmmoOptions",
        "warband.envs.nmmo.game:describe_variants",
        "warband.envs.nmmo.baselines:SCRIPTS",
        is_info_cacheable=True,
    ),
    "pathfinding": EnvFamily(
        "warband.envs.pathfinding.env:PathfindingEnv",
        "warband.envs.pathfinding.options:PathfindingOptions",
        "warband.envs.pathfinding.options:list_names",
        is_info_cacheable=True,
    ),
    "atari": EnvFamily(
        "warband.envs.atari.env:AtariEnv",
        "warband.envs.atari.options:AtariOptions",
        is_info_cacheable=True,
    ),
    "gym": EnvFamily(
        "warband.envs.adapters.sources:create_gym_env",
        "warband.envs.adapters.options:AdapterOptions",
    ),
    "pettingzoo": EnvFamily(
        "warband.envs.adapters.sources:create_pettingzoo_env",
        "warband.envs.adapters.options:AdapterOptions",
    ),
}
ENV_ID_PATTERNS = {
    "atari/GAME": "An Atari game, such as atari/pong",
    "gym/ID": "A Gymnasium environment, such as gym/CartPole-v1",
    "pettingzoo/MODULE": "A PettingZoo environment, such as pettingzoo/mpe2.simple_spread_v4",
    "MODULE:FUNCTION": "Your own Gymnasium, PettingZoo or batch environment",
}


def make(
    env_id: str, /, worlds: int = 1, seed: int = 0, first_world: int = 0, **options: Any
) -> BatchEnv:
    """Build a batch of worlds.

    Args:
        env_id: A built-in id, or `MODULE:FUNCTION`.
        worlds: The number of worlds.
        seed: With `first_world + i`, it determines the random stream of world i.
        first_world: The global index of the batch's first world.
        **options: The environment's options.

    Raises:
        ConfigError: The id is unknown, or the environment cannot be built.
    """
    if worlds < 1:
        raise ConfigError(f"worlds must be at least 1, not {worlds}")
    batch_arguments = {"worlds": worlds, "seed": seed, "first_world": first_world}
    env: BatchEnv
    if options_class := get_builtin_options_class(env_id):
        prefix, _, name = normalize_env_id(env_id).partition("/")
        factory = resolve_name(ENV_FAMILIES[prefix].factory)
        env = factory(name, options_class(**options), **batch_arguments)
        return env

    factory = load_env_factory(env_id, options)
    if _is_batch_factory(factory):
        env = factory(**batch_arguments, **options)
        if not isinstance(env, BatchEnv):
            raise ConfigError(
                f"{env_id} takes worlds, so it must return a warband.envs.BatchEnv,"
                f" not {type(env).__name__}"
            )
        return env

    from warband.envs.adapters.env import BatchEnvAdapter  # imports Gymnasium and PettingZoo

    adapter_options = AdapterOptions(**options)
    create_env = partial(factory, **adapter_options.get_arguments(factory))
    return BatchEnvAdapter(env_id, create_env, adapter_options, **batch_arguments)


def get_env_info(env_id: str, options: Mapping[str, Any]) -> EnvInfo:
    """Return the static properties of an environment, by building one world and closing it.

    The result is cached for built-in environments. The key is the validated options, which hold
    the content of any file that they name. Users' environments are built on every call.

    Args:
        env_id: Any id that `make` accepts.
        options: The keyword arguments for `make`, without `worlds`, `seed` and `first_world`.
    """
    family = ENV_FAMILIES.get(env_id.partition("/")[0].lower())
    if not (family and family.is_info_cacheable and get_builtin_options_class(env_id)):
        return _read_env_info(env_id, options)
    options_json = parse_env_options(env_id, options).model_dump_json()
    # A copy, so that a caller who modifies a nested dict cannot corrupt the cache.
    return deepcopy(_read_cached_env_info(env_id, options_json))


@lru_cache(maxsize=128)
def _read_cached_env_info(env_id: str, options_json: str) -> EnvInfo:
    return _read_env_info(env_id, json.loads(options_json))


def _read_env_info(env_id: str, options: Mapping[str, Any]) -> EnvInfo:
    with closing(make(env_id, 1, 0, 0, **options)) as env:
        return EnvInfo(
            groups=dict(env.groups),
            rules_version=env.rules_version,
            statistic_bounds=dict(env.statistic_bounds),
            is_duel=env.is_duel,
            is_mirrored=env.is_mirrored,
            action_starts={group: tuple(env.get_action_starts(group)) for group in env.groups},
        )


def list_environments() -> dict[str, str]:
    """Return the description of every id that is known without importing another package."""
    return {
        f"{prefix}/{name}".rstrip("/"): description
        for prefix, family in ENV_FAMILIES.items()
        if family.list_names
        for name, description in resolve_name(family.list_names)().items()
    }


def normalize_env_id(env_id: str) -> str:
    """Return a built-in id in its registered case, as `smac/MMM` for `smac/mmm`."""
    family = ENV_FAMILIES.get(env_id.partition("/")[0].lower())
    return match_case(env_id, list_environments()) if family and family.list_names else env_id


def format_env_label(env_id: str) -> str:
    """Return the label to show beside a score, which tells the simulator from StarCraft II."""
    return f"{env_id} (simulated)" if env_id.startswith("smac/") else env_id


def get_builtin_options_class(env_id: str) -> type[EnvOptions] | None:
    """Return the options class of a built-in id, or None for `MODULE:FUNCTION`.

    Raises:
        ConfigError: `env_id` is neither.
    """
    prefix, _, name = env_id.partition("/")
    is_validated_by_factory = (
        name and prefix in ENV_FAMILIES and not ENV_FAMILIES[prefix].list_names
    )
    if not is_validated_by_factory:
        if ":" in env_id:
            return None
        known_ids = list_environments()
        if match_case(env_id, known_ids) not in known_ids:
            fallback = f"See `warband list`, or use {', '.join(ENV_ID_PATTERNS)}."
            hint = suggest_name(env_id, known_ids, fallback)
            raise ConfigError(f"{env_id} is not an environment. {hint}")
    options_class: type[EnvOptions] = resolve_name(ENV_FAMILIES[prefix.lower()].options_class)
    return options_class


def get_options_class(env_id: str) -> type[EnvOptions]:
    """Return the options class of any id.

    For `MODULE:FUNCTION`, it is `EnvOptions` if the factory builds a batch, or `AdapterOptions`.
    """
    if options_class := get_builtin_options_class(env_id):
        return options_class
    return EnvOptions if _is_batch_factory(_import_factory(env_id)) else AdapterOptions


def parse_env_options(env_id: str, options: Mapping[str, Any]) -> EnvOptions:
    """Validate `options`. Those of a user's batch environment have no schema, and are dropped."""
    options_class = get_options_class(env_id)
    return EnvOptions() if options_class is EnvOptions else options_class(**options)


def get_render_options(env_id: str) -> dict[str, Any]:
    """Return the options that make a Gymnasium or PettingZoo environment render RGB arrays."""
    if get_options_class(env_id) is not AdapterOptions:
        return {}
    if not get_builtin_options_class(env_id):
        try:
            inspect.signature(_import_factory(env_id)).bind_partial(render_mode=None)
        except TypeError:  # the factory may set the mode itself
            return {}
    return {"render_mode": "rgb_array"}


def get_scripts(env_id: str) -> dict[str, Script]:
    """Return an environment's scripted players, by name."""
    family = ENV_FAMILIES.get(env_id.partition("/")[0])
    return COMMON_SCRIPTS | (resolve_name(family.scripts) if family and family.scripts else {})


def load_env_factory(env_id: str, options: Mapping[str, Any]) -> Callable[..., Any]:
    """Import the factory `MODULE:FUNCTION`, without calling it.

    Raises:
        ConfigError: It cannot be imported, or its signature does not accept `options`.
    """
    factory = _import_factory(env_id)
    if _is_batch_factory(factory):
        batch_arguments = {"worlds": 1, "seed": 0, "first_world": 0}
        arguments = options
    else:
        batch_arguments = {}
        arguments = AdapterOptions(**options).get_arguments(factory)
    try:
        inspect.signature(factory).bind(**batch_arguments, **arguments)
    except TypeError as error:
        raise ConfigError(f"cannot call {env_id}({', '.join(batch_arguments)}): {error}") from error
    return factory


def _import_factory(env_id: str) -> Callable[..., Any]:
    try:
        return import_callable(env_id)
    except ConfigError as error:
        raise ConfigError(f"{env_id} {error}") from error


def _is_batch_factory(factory: Callable[..., Any]) -> bool:
    is_batch_class = isinstance(factory, type) and issubclass(factory, BatchEnv)
    return is_batch_class or "worlds" in inspect.signature(factory).parameters
