"""Builds the torch modules that the `network` and `method` settings name."""

from collections.abc import Mapping
from functools import partial
from pkgutil import resolve_name
from typing import Any

from warband.common.import_by_name import import_subclass
from warband.envs.specs import GroupSpec
from warband.policies.algorithms.ppo.hooks import Method
from warband.policies.networks.base import Network
from warband.policies.networks.custom import CustomModuleAdapter
from warband.policies.networks.per_agent import PerAgentNetwork
from warband.policies.networks.registry import (
    CustomNetworkOptions,
    IndependentAgentOptions,
    NetworkEntry,
    NetworkOptions,
    import_custom_module,
)


def build_network(entry: NetworkEntry, spec: GroupSpec, options: NetworkOptions) -> Network:
    """Build the network of `entry` for a group with `spec`, or one per agent if `options` says."""
    build = partial(_build_single_network, entry, spec, options)
    if isinstance(options, IndependentAgentOptions) and not options.share_parameters:
        return PerAgentNetwork(build, spec.agents)
    return build()


def build_method(settings: Mapping[str, Any], spec: GroupSpec) -> Method:
    """Build the `Method` that `settings["id"]` names, with the other `settings` as its options."""
    options = dict(settings)
    method_id = options.pop("id", None)
    method_class = import_subclass(method_id, Method, options) if method_id else Method
    return method_class(spec, **options)


def _build_single_network(entry: NetworkEntry, spec: GroupSpec, options: NetworkOptions) -> Network:
    if isinstance(options, CustomNetworkOptions):
        return CustomModuleAdapter(spec, import_custom_module(entry.class_path, options))
    network: Network = resolve_name(entry.class_path)(spec, options)
    return network
