"""Builds the environments with the ids `gym/ID` and `pettingzoo/MODULE`."""

import pkgutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import gymnasium
import pettingzoo
from pettingzoo.env_registry.exceptions import FailedToImport

from warband.common.errors import ConfigError
from warband.common.options import suggest_name
from warband.envs.adapters.env import BatchEnvAdapter
from warband.envs.adapters.options import AdapterOptions


def create_gym_env(name: str, options: AdapterOptions, **batch_arguments: int) -> BatchEnvAdapter:
    """Build a batch of `gymnasium.make(name)`."""

    def create_env() -> Any:
        try:
            return gymnasium.make(name, **options.get_arguments(gymnasium.make))
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            raise ConfigError(str(error).rstrip(".")) from error

    return BatchEnvAdapter(f"gym/{name}", create_env, options, **batch_arguments)


def create_pettingzoo_env(
    name: str, options: AdapterOptions, **batch_arguments: int
) -> BatchEnvAdapter:
    """Build a batch of the PettingZoo environment `name`, which is a module or a registered id."""

    def create_env() -> Any:
        if "-" in name:
            factory = _get_registered_factory(name)
        else:
            factory = _get_module_factory(name.replace("/", "."))
        try:
            return factory(**options.model_extra or {})
        except (TypeError, FailedToImport) as error:
            raise ConfigError(str(error)) from error

    return BatchEnvAdapter(f"pettingzoo/{name}", create_env, options, **batch_arguments)


def _get_registered_factory(name: str) -> Callable[..., Any]:
    """Return the factory for an id such as `classic/tictactoe-v3`."""
    registry = pettingzoo.aec_registry | pettingzoo.parallel_registry
    if name not in registry:
        raise ConfigError(f"the id is not in PettingZoo's registry. {suggest_name(name, registry)}")
    api = "parallel" if name in pettingzoo.parallel_registry else "aec"
    return partial(pettingzoo.make, api, name)


def _get_module_factory(name: str) -> Callable[..., Any]:
    module = _import_env_module(name)
    factory = getattr(module, "parallel_env", None) or getattr(module, "env", None)
    if not factory:
        hint = _suggest_submodule(name, module)
        raise ConfigError(f"the module has no parallel_env or env. {hint}")
    return factory


def _import_env_module(name: str) -> ModuleType:
    """Import `name`. The prefix `pettingzoo.` is optional for PettingZoo's own modules."""
    package = name.partition(".")[0]
    if not package.isidentifier():
        raise ConfigError(f"{name} is not a module name, such as mpe2.simple_spread_v4")
    if not find_spec(package) and find_spec(f"pettingzoo.{package}"):
        name = f"pettingzoo.{name}"
    try:
        return import_module(name)
    except ImportError as error:
        hint = "Install its package"
        with suppress(ImportError, ValueError):
            if error.name == name:
                hint = _suggest_submodule(name, import_module(name.rpartition(".")[0]))
        raise ConfigError(f"{error}. {hint}") from error


def _suggest_submodule(name: str, package: ModuleType) -> str:
    """Return a hint that names the closest `NAME_vN` module of `package`, if it has any."""
    submodules = [entry.name for entry in pkgutil.iter_modules(getattr(package, "__path__", []))]
    versioned = [module for module in submodules if module.rpartition("_v")[2].isdigit()]
    return suggest_name(name.rpartition(".")[2], versioned).rstrip(".") if versioned else ""
