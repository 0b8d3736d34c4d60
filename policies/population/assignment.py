"""Assigns each agent to a player: a trainable policy, a frozen checkpoint or a script."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from warband.common.errors import CheckpointError, ConfigError
from warband.common.options import suggest_name
from warband.envs import GroupSpec
from warband.policies.checkpoints.compatibility import check_group_compatible, check_spec_compatible
from warband.policies.checkpoints.format import Checkpoint, SavedPolicy
from warband.policies.networks.registry import find_network
from warband.policies.policy import Policy
from warband.policies.population.opponent_pool import OpponentPoolController
from warband.policies.population.settings import PlayerSettings, PopulationSpec
from warband.policies.rollouts.controllers import (
    AgentAssignment,
    AgentController,
    PolicyController,
    ScriptedController,
)

FrozenPolicies = Mapping[str, SavedPolicy]
NO_FROZEN_POLICIES: FrozenPolicies = {}
# Returns the controller of a trainable policy, given its name and its agents.
ControllerFactory = Callable[[str, AgentAssignment], AgentController]

POOL_NAME_PREFIX = "past "  # checkpoints store each opponent pool under this prefix
# Multiples of this modulo 1 are spread evenly over [0, 1), however many there are.
GOLDEN_RATIO_FRACTION = 0.6180339887


class Population:
    """The players of an environment, and the agents that each controls.

    Players get complete teams, in list order. A group that is a single team is split by agent. A
    group without a listed player gets a trainable policy that is named after it.

    Args:
        spec: The players and the environment.
        groups: The environment's group specs.
        frozen: Checkpoint players that are already loaded, by name. Any other is loaded here.

    Attributes:
        players_by_name: Every player's settings with `group` filled in, trainable players first.
        trainable_groups: Maps each trainable policy's name to its group.
        pool_owners: In self-play, maps each opponent pool's name to the policy that it holds.
        frozen: Every checkpoint player's policy, by name.

    Raises:
        ConfigError: The players cannot be assigned to `groups`.
        CheckpointError: A checkpoint cannot be loaded, or is incompatible with its group.
    """

    def __init__(
        self,
        spec: PopulationSpec,
        groups: Mapping[str, GroupSpec],
        frozen: FrozenPolicies = NO_FROZEN_POLICIES,
    ):
        self.spec = spec
        self.groups = groups
        players = [
            player.model_copy(update={"group": self._resolve_group(player)})
            for player in spec.players
        ]
        # In self-play an opponent pool may play a whole group, which then has no player.
        played_groups = self._select_self_play_groups(players) if spec.uses_self_play else groups
        listed_groups = {player.group for player in players}
        for group in played_groups:
            if group in listed_groups:
                continue
            if any(player.label == group for player in players):
                raise ConfigError(
                    f"population has a player named {group}, which is the name of the default"
                    f" policy of group {group}. Rename it, or list a player for that group."
                )
            players.append(PlayerSettings(name=group, group=group))

        trainable_first = sorted(players, key=lambda player: not player.is_trainable)
        self.players_by_name = {player.label: player for player in trainable_first}
        self.trainable_groups = {
            player.label: str(player.group) for player in players if player.is_trainable
        }
        self.pool_owners: dict[str, str] = {}
        if spec.uses_self_play:
            self.pool_owners = {POOL_NAME_PREFIX + name: name for name in self.trainable_groups}
        self.frozen = {
            player.label: frozen.get(player.label) or load_frozen_policy(player)
            for player in players
            if player.checkpoint
        }
        self._blocks_by_group = {name: partition_agents(group) for name, group in groups.items()}
        self._block_ranges: dict[str, range] = {}  # each player's rows of its group's blocks
        for group in played_groups:
            self._allocate_blocks(group, [player for player in players if player.group == group])

    def for_evaluation(self) -> "Population":
        """Return the same players in an environment with its evaluation options."""
        return Population(self.spec.with_evaluation_options(), self.groups, self.frozen)

    def assign_agents(self, name: str, worlds: range, rotate: bool = False) -> AgentAssignment:
        """Return the agents that player `name` controls.

        Args:
            name: A key of `players_by_name`.
            worlds: The worlds' global indices.
            rotate: Whether to shift all players' agents by an offset that depends on the world
                index, so that no player keeps advantageous agent indices.
        """
        group = str(self.players_by_name[name].group)
        blocks = self._blocks_by_group[group]
        block_range = self._block_ranges[name]
        if len(block_range) == len(blocks):
            return AgentAssignment.for_all_agents(group, self.groups[group], len(worlds))
        offsets = np.zeros(len(worlds), int)
        if rotate:
            offsets = (np.array(worlds) * GOLDEN_RATIO_FRACTION % 1 * len(blocks)).astype(int)
        agents = blocks[(np.array(block_range) + offsets[:, None]) % len(blocks)]
        return AgentAssignment(group, self.groups[group], agents.reshape(len(worlds), -1))

    def create_controllers(
        self,
        worlds: range,
        create_trainable: ControllerFactory,
        greedy: bool = False,
        rotate: bool = False,
    ) -> dict[str, AgentController]:
        """Return a controller for each entry of `players_by_name`.

        Args:
            worlds: The worlds' global indices.
            create_trainable: Creates the controller of each trainable policy.
            greedy: Whether frozen policies take their most likely action.
            rotate: See `assign_agents`.
        """
        controllers: dict[str, AgentController] = {}
        for name, player in self.players_by_name.items():
            assignment = self.assign_agents(name, worlds, rotate)
            if player.is_trainable:
                controllers[name] = create_trainable(name, assignment)
            elif player.checkpoint:
                policy = self._frozen_modules[name]
                controllers[name] = PolicyController(assignment, policy, greedy)
            else:
                script = player.resolve_script(self.spec.env_id)
                controllers[name] = ScriptedController(assignment, script)
        return controllers

    def create_training_controllers(
        self, worlds: range, create_trainable: ControllerFactory
    ) -> dict[str, AgentController]:
        """Return the controllers for training, including one for each opponent pool.

        In self-play with two policies, each plays the other's pool in every second world. See
        `create_controllers` for the arguments.
        """
        # The worlds in which a policy's pool plays instead of the policy.
        pool_masks: dict[str, np.ndarray] = {}
        if len(self.pool_owners) == 2:
            for index, name in enumerate(self.trainable_groups):
                pool_masks[name] = np.array(worlds) % 2 != index

        def create_masked(name: str, assignment: AgentAssignment) -> AgentController:
            if pool_masks:
                assignment = assignment._replace(world_mask=~pool_masks[name])
            return create_trainable(name, assignment)

        controllers = self.create_controllers(worlds, create_masked)
        for pool_name, owner in self.pool_owners.items():
            assignment = self._assign_pool_agents(owner, worlds)
            assignment = assignment._replace(world_mask=pool_masks.get(owner))
            create_policy = partial(Policy, assignment.spec, self.spec.network)
            controllers[pool_name] = OpponentPoolController(assignment, create_policy)
        return controllers

    def create_evaluation_controllers(
        self, policies: Mapping[str, Policy], worlds: range, rotate: bool = False
    ) -> dict[str, AgentController]:
        """Return the controllers for an evaluation of the trainable `policies`, given by name.

        In self-play with one policy, that policy plays both sides. See `create_controllers` for the
        other arguments.
        """
        greedy = self.spec.eval_greedy

        def create_trainable(name: str, assignment: AgentAssignment) -> AgentController:
            return PolicyController(assignment, policies[name], greedy)

        controllers = self.create_controllers(worlds, create_trainable, greedy, rotate)
        if len(self.pool_owners) == 1:
            ((pool_name, owner),) = self.pool_owners.items()
            assignment = self._assign_pool_agents(owner, worlds)
            controllers[pool_name] = create_trainable(owner, assignment)
        return controllers

    def _assign_pool_agents(self, owner: str, worlds: range) -> AgentAssignment:
        """A pool plays the group without a trainable policy, or else its owner's group."""
        unassigned = [group for group in self.groups if group not in self.trainable_groups.values()]
        group = unassigned[0] if unassigned else self.trainable_groups[owner]
        return AgentAssignment.for_all_agents(group, self.groups[group], len(worlds))

    @cached_property
    def _frozen_modules(self) -> dict[str, Policy]:
        return {
            name: Policy.from_saved(saved, self.groups[str(self.players_by_name[name].group)])
            for name, saved in self.frozen.items()
        }

    def _resolve_group(self, player: PlayerSettings) -> str:
        if player.group in self.groups or (player.group is None and len(self.groups) == 1):
            return player.group or next(iter(self.groups))
        raise ConfigError(
            f"population: player {player.label} needs one of {self.spec.env_id}'s groups."
            f" {suggest_name(player.group or '', self.groups)}"
        )

    def _select_self_play_groups(self, players: Sequence[PlayerSettings]) -> list[str]:
        """Return the groups that get a trainable policy in self-play.

        A symmetric game needs only one, unless `players` lists one for each side.
        """
        env_info = self.spec.get_env_info()
        if not env_info.is_duel:
            raise ConfigError(
                "self_play.pool needs a two-player game, such as smac/MAP with env.two_player=true."
            )
        listed_groups = [str(player.group) for player in players]
        has_shared_group = len(set(listed_groups)) < len(listed_groups)
        if has_shared_group or not all(player.is_trainable for player in players):
            raise ConfigError(
                "with self_play.pool, population may list only learning policies, and at most one"
                " per group."
            )
        groups = list(self.groups)
        if env_info.is_mirrored:
            groups = listed_groups or groups[:1]
        if self.spec.world_count < len(groups):
            raise ConfigError("self-play with a policy for each side needs env.worlds=2 or more.")
        return groups

    def _allocate_blocks(self, group: str, players: Sequence[PlayerSettings]) -> None:
        blocks = self._blocks_by_group[group]
        if len(players) > 1 and len(players) > len(blocks):
            unit = "agents" if blocks.shape[1] == 1 else "teams"
            raise ConfigError(
                f"population has {len(players)} players for the {len(blocks)} {unit} of {group}."
            )
        block_counts = apportion([player.share for player in players], len(blocks))
        has_complete_teams = len(players) == 1 or len(set(self.groups[group].teams or ())) > 1
        start = 0
        for player, block_count in zip(players, block_counts.tolist(), strict=True):
            self._block_ranges[player.label] = range(start, start + block_count)
            start += block_count
            if not player.scripted:
                self._check_policy_compatible(player, group, has_complete_teams)

    def _check_policy_compatible(
        self, player: PlayerSettings, group: str, has_complete_teams: bool
    ) -> None:
        saved = self.frozen.get(player.label)
        if saved:
            check_spec_compatible(saved, self.spec.env_id, self.groups[group], player.label)
            if not player.policy:
                check_group_compatible(
                    saved, group, self.groups, lambda: self.spec.get_env_info().is_mirrored
                )
        network_id = (saved.network if saved else self.spec.network)["id"]
        if not has_complete_teams and find_network(network_id).needs_complete_teams:
            raise ConfigError(
                f"network {network_id} needs complete teams, but population splits group {group}."
            )


def partition_agents(group: GroupSpec) -> np.ndarray:
    """Return `[blocks, block_size]` agent indices. A player gets whole blocks.

    A block is a team, or a single agent if `group` is one team or its teams differ in size.
    """
    teams = np.array(group.teams or (0,) * group.agents)
    _, team_sizes = np.unique(teams, return_counts=True)
    if len(team_sizes) == 1 or len(set(team_sizes)) > 1:  # unequal teams cannot be rotated
        return np.arange(group.agents)[:, None]
    return teams.argsort(kind="stable").reshape(len(team_sizes), -1)


def apportion(shares: Sequence[float], total: int) -> np.ndarray:
    """Split `total` into positive integers proportional to `shares`, by the Sainte-Laguë method."""
    counts = np.ones(len(shares), int)
    for _ in range(total - len(shares)):
        counts[np.argmax(np.divide(shares, 2 * counts + 1))] += 1
    return counts


def load_frozen_policy(player: PlayerSettings) -> SavedPolicy:
    """Load the policy that `player.checkpoint` and `player.policy` select."""
    try:
        checkpoint = Checkpoint.load(str(player.checkpoint))
        policy_name = player.policy or checkpoint.get_policy_name_for_group(str(player.group))
        return checkpoint.get_policy(policy_name)
    except CheckpointError as error:
        raise CheckpointError(f"population, {player.label}: {error}") from None


def select_reusable_frozen_policies(
    saved: Checkpoint, players: Iterable[PlayerSettings]
) -> FrozenPolicies:
    """Return the frozen policies in `saved` that `players` still lists with the same source."""

    def get_sources(players: Iterable[PlayerSettings]) -> dict[str, tuple[str | None, ...]]:
        return {player.label: (player.checkpoint, player.policy) for player in players}

    saved_players = map(PlayerSettings.model_validate, saved.settings.get("population", ()))
    saved_sources = get_sources(saved_players)
    sources = get_sources(players)
    return {
        name: policy
        for name, policy in saved.frozen.items()
        if sources.get(name) == saved_sources[name]
    }
