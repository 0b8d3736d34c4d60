"""The settings schema as an RLlib `AlgorithmConfig`."""

import os
from collections.abc import Mapping
from functools import cache
from inspect import signature
from typing import Any, ClassVar, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from warband.common.errors import ConfigError
from warband.common.import_by_name import find_registered_callables, register_callables
from warband.distributed.env_runners.runner import ShardEnvRunner
from warband.distributed.learners.learner import WarbandLearner
from warband.distributed.loggers.prometheus import PrometheusLogger
from warband.distributed.loggers.wandb import WandbLogger
from warband.distributed.module import build_module_spec
from warband.distributed.rllib_settings import check_rllib_settings
from warband.policies.population.assignment import FrozenPolicies, Population
from warband.tune_configs import Settings, load_settings
from warband.tune_configs.keys import get_fields_by_key
from warband.tune_configs.loader import apply_changes
from warband.tune_configs.schema import SECTIONS
from warband.tune_configs.validation import format_unknown_key_error, validate_settings

# Each setting is stored in exactly one attribute, so that Tune can search over it and mutate it.
# Where RLlib has the same setting, that is RLlib's attribute.
RLLIB_NAMES = {
    "env.id": "env",
    "epochs": "num_epochs",
    "rollout_length": "rollout_fragment_length",
    "shards.count": "num_env_runners",
    "learners.count": "num_learners",
    "eval.episodes": "evaluation_duration",
}
ATTRIBUTES = {key: RLLIB_NAMES.get(key, key.replace(".", "_")) for key in get_fields_by_key()}
# The attribute that stores a section's other keys, which depend on its `id`.
OPTION_ATTRIBUTES = {
    "env": "env_config",
    "network": "network_options",
    "method": "method_options",
    "algorithm": "algorithm_options",
}


class WarbandConfig(AlgorithmConfig):
    """The config of `WarbandPPO`, which accepts every key of the settings.

    Attributes:
        default_algo_class: What `build_algo` builds if the constructor got no `algo_class`. The
            module that defines that class sets it, because it imports this one.
        frozen: The weights of frozen players, for actors that cannot read their checkpoints.
        functions: Users' callables by name, for actors that cannot import them.
        logger_classes: Each is called with the settings and a run id, and returns a
            `MetricsLogger`.
    """

    default_algo_class: ClassVar[type]
    env_runner_cls: Any
    num_cpus_per_env_runner: Any

    def __init__(self, algo_class: type | None = None):
        super().__init__(algo_class=algo_class or self.default_algo_class)
        self.env_runner_cls = ShardEnvRunner
        self.create_local_env_runner = False
        self.validate_env_runners_after_construction = (
            False  # shards and learners start in parallel
        )
        self.restart_failed_env_runners = False
        self.network_options: dict[str, Any] = {}
        self.method_options: dict[str, Any] = {}
        self.algorithm_options: dict[str, Any] = {}
        self.frozen: FrozenPolicies = {}
        self.functions: dict[str, Any] = {}
        self.logger_classes: list[type] = [WandbLogger, PrometheusLogger]
        for key, field in get_fields_by_key().items():
            setattr(self, ATTRIBUTES[key], None if field.is_required() else field.default)

    @classmethod
    def from_preset(cls, preset: str | os.PathLike[str], *overrides: str) -> Self:
        """Load a preset by name or a YAML file, with `overrides` such as `"env.worlds=64"`."""
        return cls.from_settings(load_settings(preset, overrides))

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Return a config with the values of `settings`."""
        return cls().set_all(settings)

    @property
    def settings(self) -> Settings:
        """The validated settings."""
        register_callables(self.functions)
        return validate_settings(self._get_settings_data())

    def set_all(self, settings: Settings) -> Self:
        """Set every key to its value in `settings`, and return this config."""
        return self.set(settings.model_dump(mode="json"))

    def set(self, changes: Mapping[str, Any]) -> Self:
        """Apply `changes`, and return this config.

        Keys may be nested or dotted. Values may be Tune search spaces, so they are not validated.

        Raises:
            ConfigError: A key is not a setting.
        """
        data = apply_changes(self._get_settings_data(), changes)
        self.functions = self.functions | find_registered_callables(data)
        if unknown_keys := [key for key in data if key not in Settings.model_fields]:
            raise ConfigError(format_unknown_key_error(unknown_keys[0], get_fields_by_key(data)))
        for section in SECTIONS:
            if not isinstance(data[section], dict):
                validate_settings(data)  # raises, with an explanation
            options = {k: v for k, v in data[section].items() if f"{section}.{k}" not in ATTRIBUTES}
            if section in OPTION_ATTRIBUTES:
                setattr(self, OPTION_ATTRIBUTES[section], options)
            elif options:
                unknown_key = f"{section}.{next(iter(options))}"
                raise ConfigError(format_unknown_key_error(unknown_key, ATTRIBUTES))
        for key, attribute in ATTRIBUTES.items():
            section, separator, section_key = key.partition(".")
            setattr(self, attribute, data[section][section_key] if separator else data[key])
        return self

    def training(self, **changes: Any) -> Self:
        """Set RLlib's training arguments, and any top-level setting or section by name."""
        # RLlib's `optimizer` is a dict, and ours a string.
        rllib_keys = changes.keys() & signature(super().training).parameters.keys() - {"optimizer"}
        super().training(**{key: changes.pop(key) for key in rllib_keys})
        return self.set(changes)

    def update_from_dict(self, config_dict: Mapping[str, Any]) -> Self:
        """Apply a dict of settings keys and of attribute names, such as Tune passes to a trial."""
        attributes = {
            key: value
            for key, value in config_dict.items()
            if key in _get_attribute_names() or key.startswith("__")
            if not (key == "env" and isinstance(value, Mapping))
        }
        super().update_from_dict(attributes)
        return self.set({key: value for key, value in config_dict.items() if key not in attributes})

    def validate(self) -> None:
        """Raise ConfigError if a setting is invalid, or an RLlib setting would have no effect."""
        _ = self.settings
        consumed = {*ATTRIBUTES.values(), *OPTION_ATTRIBUTES.values()}
        consumed |= {"frozen", "functions", "logger_classes"}
        defaults = WarbandConfig()
        if type(self) is not WarbandConfig:  # a subclass reads the attributes that it adds
            consumed |= vars(self).keys() - vars(defaults).keys()
        check_rllib_settings(self, defaults, consumed)

    def get_default_learner_class(self) -> type:
        return WarbandLearner

    def get_default_rl_module_spec(self) -> Any:
        settings = self.settings
        groups = settings.env.get_info().groups
        population = Population(settings.build_population_spec(), groups, self.frozen)
        return build_module_spec(settings, population)

    def _get_settings_data(self) -> dict[str, Any]:
        """Return the settings as nested dicts, without validating them."""
        data = apply_changes({}, {key: getattr(self, name) for key, name in ATTRIBUTES.items()})
        for section, attribute in OPTION_ATTRIBUTES.items():
            data[section] = data[section] | getattr(self, attribute)
        return data


@cache
def _get_attribute_names() -> frozenset[str]:
    config = WarbandConfig()
    return frozenset([*vars(config), *config.to_dict()])
