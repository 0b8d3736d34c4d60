"""One nmmo `Realm`, stepped as `nmmo.Env` steps it, but without building its observations."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import nmmo
import numpy as np
from nmmo.core import action
from nmmo.core.game_api import DefaultGame
from nmmo.core.realm import Realm
from nmmo.core.tile import Tile
from nmmo.entity.player import Player
from nmmo.lib import material, seeding, spawn
from nmmo.lib.team_helper import TeamLoader

from warband.envs.nmmo import game
from warband.envs.nmmo.layout import ENTITY, EVENT, ITEM, Heads, as_records
from warband.envs.nmmo.maps import MapSet, load_heights
from warband.envs.nmmo.options import NmmoOptions

WEAPON_DROP_MATERIALS = (material.Ore, material.Tree, material.Crystal)
DIRECTIONS = action.Direction.edges
STYLES = action.Style.edges


class TickResult(NamedTuple):
    """The result of one tick in one world."""

    events: np.ndarray  # EVENT
    dead_players: np.ndarray  # ENTITY: the final state of the players that died


def build_config(options: NmmoOptions) -> Any:
    """Return the `nmmo.config.Config` that is equivalent to `options`."""
    teams = options.teams
    attributes = {
        **{f"{name.upper()}_SYSTEM_ENABLED": name in options.systems for name in game.SYSTEMS},
        "PLAYER_N": options.player_count,
        "TEAMS": {index: list(teams.get_members(index)) for index in range(teams.count)},
        "HORIZON": options.episode_ticks,
        "IMMORTAL": options.immortal,
        "MAP_N": options.map_count,
        "TERRAIN_FLIP_SEED": options.held_out,
        "DEATH_FOG_ONSET": options.fog_onset,
        "DEATH_FOG_SPEED": options.fog_speed,
        "DEATH_FOG_FINAL_SIZE": options.fog_safe,
        "ALLOW_MULTI_TASKS_PER_AGENT": True,
    }
    size_class = getattr(nmmo.config, options.map_size.capitalize())
    return type("Config", (size_class, nmmo.config.AllGameSystems), attributes)()


class HarvestedTileSet(dict[Any, None]):
    """Replaces nmmo's `OrderedSet` of harvested tiles, whose `remove` takes linear time."""

    add = dict.setdefault
    remove = dict.pop


class UpstreamWorld:
    """Wraps a `Realm`. It also serves as the `env` argument of nmmo's `DefaultGame`."""

    def __init__(self, options: NmmoOptions):
        self.options = options
        self.config = build_config(options)
        nmmo.MapGenerator(self.config)  # as a side effect, defines the materials of `Terrain`
        self._np_random, _ = seeding.np_random(0)
        self.realm = Realm(self.config, self._np_random)
        self._game = DefaultGame(self)
        self.tile_map = Tile.Query.get_map(self.realm.datastore, self.config.MAP_SIZE)
        self.spawn_positions: dict[int, tuple[int, int]] = {}
        self.event_count = 0
        # nmmo caches drop tables on the classes, from the first config in the process. They depend
        # on the enabled systems, so each world builds its own and installs them before a tick.
        for material_class in WEAPON_DROP_MATERIALS:
            material_class.table = None
        self._drop_tables = {
            material_class: material_class(self.config).table
            for material_class in WEAPON_DROP_MATERIALS
        }

    @property
    def tick(self) -> int:
        return int(self.realm.tick)

    def get_table(self, name: str) -> np.ndarray:
        """Return a view of the `Entity`, `Item` or `Event` table, including its free rows."""
        return np.asarray(self.realm.datastore.table(name)._data)

    @property
    def tiles(self) -> np.ndarray:
        return np.asarray(self.tile_map[..., Tile.State.attr_name_to_col["material_id"]])

    @property
    def entities(self) -> np.ndarray:
        return as_records(self.get_table("Entity"), ENTITY)

    @property
    def items(self) -> np.ndarray:
        return as_records(self.get_table("Item"), ITEM)

    def start_episode(self, seed: int, seize_targets: Mapping[tuple[int, int], bool]) -> None:
        """Reset the realm from `seed`. `seize_targets` is `NmmoOptions.seize_targets`."""
        options, realm = self.options, self.realm
        rng = self._np_random = seeding.np_random(seed)[0]
        self.map_id = options.map_id or int(rng.integers(self.config.MAP_N)) + 1
        heights = load_heights(MapSet.from_options(options), self.map_id)
        terrain = {"map": np.zeros(heights.shape, int), "fractal": heights}
        name_by_position = {
            options.map_spec.get_landmark_position(name): name
            for name in ("center", *game.QUADRANTS)
        }
        landmark_names = [
            name_by_position[position]
            for position, is_landmark in seize_targets.items()
            if is_landmark
        ]
        has_teams = options.team_size > 1
        realm.reset(rng, terrain, custom_spawn=has_teams, seize_targets=landmark_names)
        realm.map.update_list = HarvestedTileSet()
        realm.map.seize_targets = list(seize_targets)
        if has_teams:
            realm.players.spawn(TeamLoader(self.config, rng))
            realm.npcs.default_spawn()
        for player in realm.players.values():
            self._register_player(player)
        self.event_count = 1  # row 0 is padding

    def respawn_player(self, player_id: int) -> None:
        """Spawn a new player at its team's spawn position or, without teams, on the edge.

        nmmo's `resurrect` would keep the old skills, and freeze the player for 10 ticks.
        """
        if self.options.team_size > 1:
            position = self.spawn_positions[player_id]
        else:
            position = spawn.get_random_coord(self.config, self._np_random, edge=True)
        player = Player(self.realm, position, nmmo.Agent(self.config, player_id))
        self.realm.players.spawn_entity(player)
        self._register_player(player)

    def step(self, actions: np.ndarray) -> TickResult:
        """Advance by one tick, executing `[players, heads]` `actions` in order of player id."""
        for material_class, drop_table in self._drop_tables.items():
            material_class.table = drop_table
        action_rows = actions.tolist()
        living_players = self.realm.players.entities
        realm_actions = {
            id_: self._convert_action(living_players[id_], Heads._make(action_rows[id_ - 1]))
            for id_ in sorted(living_players)
        }
        dead_players, dead_npcs = self.realm.step(realm_actions)
        self._game._process_dead_npcs(dead_npcs)
        unread_rows = as_records(self.get_table("Event")[self.event_count :], EVENT)
        events = unread_rows[: np.count_nonzero(unread_rows["recorded"])]
        self.event_count += len(events)
        dead_rows = [
            tuple(getattr(player, name).val for name in ENTITY.names or ())
            for player in dead_players.values()
        ]
        return TickResult(events, np.array(dead_rows, ENTITY))

    def _register_player(self, player: Any) -> None:
        teams = self.options.teams
        self.spawn_positions[player.ent_id] = player.pos
        # nmmo reads a player's team from `my_task.assignee` when it seizes a tile.
        team_members = teams.get_members(teams.get_team_index(player.ent_id))
        player.my_task = SimpleNamespace(assignee=team_members)

    def _convert_action(self, player: Any, choices: Heads) -> dict[Any, dict[int, Any]]:
        """Return the realm's form of `choices`. It reads argument values in order, without keys."""
        get_entity, items = self.realm.entity, self.realm.items
        actions: dict[Any, dict[int, Any]] = {action.Move: {0: DIRECTIONS[choices.move]}}
        if choices.attack and self.config.COMBAT_SYSTEM_ENABLED:
            actions[action.Attack] = {0: STYLES[choices.style], 1: get_entity(choices.attack)}
        if choices.buy:
            actions[action.Buy] = {0: items[choices.buy]}
        if self.config.COMMUNICATION_SYSTEM_ENABLED and choices.message + 1 != player.message.val:
            actions[action.Comm] = {0: action.Token.classes[choices.message]}
        if choices.destroy:
            actions[action.Destroy] = {0: items[choices.destroy]}
        if choices.give_item and choices.give_to:
            actions[action.Give] = {0: items[choices.give_item], 1: get_entity(choices.give_to)}
        if choices.gold_to:
            actions[action.GiveGold] = {0: choices.gold + 1, 1: get_entity(choices.gold_to)}
        if choices.sell:
            actions[action.Sell] = {0: items[choices.sell], 1: choices.price + 1}
        if choices.use:
            actions[action.Use] = {0: items[choices.use]}
        return actions
