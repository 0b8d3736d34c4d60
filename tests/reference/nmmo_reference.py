"""Steps an unmodified `nmmo.Env` with the same actions as `NmmoEnv`."""

from time import process_time

import nmmo
import numpy as np
from nmmo.core.game_api import DefaultGame, TeamGameTemplate

from warband.envs import make
from warband.envs.nmmo import layout
from warband.envs.nmmo.env import derive_episode_seed
from warband.envs.nmmo.features import create_noop_action
from warband.envs.nmmo.upstream.world import build_config
from warband.envs.scripts import ScriptInput, sample_random_actions

SMALL_OPTIONS = {"map_size": "small", "players": 16, "maps": 2}
# For each head: nmmo's action, its argument, and the observation table that it points into.
HEADS = [
    ("Attack", "Style", None),
    ("Attack", "Target", "Entity"),
    ("Buy", "MarketItem", "Market"),
    ("Comm", "Token", None),
    ("Destroy", "InventoryItem", "Inventory"),
    ("Give", "InventoryItem", "Inventory"),
    ("Give", "Target", "Entity"),
    ("GiveGold", "Price", None),
    ("GiveGold", "Target", "Entity"),
    ("Move", "Direction", None),
    ("Sell", "InventoryItem", "Inventory"),
    ("Sell", "Price", None),
    ("Use", "InventoryItem", "Inventory"),
]


def make_small_env(**options):
    return make("nmmo", **SMALL_OPTIONS | options)


def choose_actions(env, step, rng, compute_actions=sample_random_actions, agent_mask=True):
    """Return actions from `compute_actions` for living agents in `agent_mask`, and otherwise 0."""
    selected = step.alive & agent_mask
    obs = {name: part[selected] for name, part in step.obs.items()}
    noise = rng.uniform(1e-6, 1 - 1e-6, (selected.sum(), len(HEADS))).astype(np.float32)
    script_input = ScriptInput(env.spec, obs, step.action_mask[selected], noise)
    actions = np.zeros((*step.alive.shape, len(HEADS)), int)
    actions[selected] = compute_actions(script_input)
    return actions


def create_noop_actions(env):
    return np.tile(create_noop_action(env.spec.heads), (env.worlds, env.spec.agents, 1))


def get_observed_entities(step, agent_index, world_index=0):
    return layout.as_records(step.obs["entities"][world_index, agent_index], layout.SEEN)


class TeamGame(TeamGameTemplate, DefaultGame):
    def is_compatible(self):
        return True


class ReferenceEnv:
    """The `nmmo.Env` for world 0 of `warband_env`. It generates its own maps in `map_directory`.

    `seconds` accumulates the CPU time of `nmmo.Env.step`.
    """

    def __init__(self, warband_env, map_directory, agent_classes=(nmmo.Agent,)):
        config = build_config(warband_env.options)
        config.set("PLAYERS", list(agent_classes))
        config.set("PATH_CWD", str(map_directory))
        config.set("MAP_FORCE_GENERATION", False)
        self.warband_env = warband_env
        self.env = nmmo.Env(config, seed=0)
        self.seconds = 0.0
        if warband_env.options.team_size > 1:
            self.env.default_game = TeamGame(self.env)
        self.env.default_game.assign_dead_reward = False

    def reset(self, episode_index=0, make_task_fn=None):
        env = self.warband_env
        seed = derive_episode_seed(env.seed, env.first_world, episode_index)
        map_id = env.options.map_id
        self.obs, _ = self.env.reset(seed=seed, map_id=map_id, make_task_fn=make_task_fn)

    def map_rows(self, player_id, table_name, step):
        """Return the row of nmmo's observation for each non-empty row in that of `step`."""
        reference_ids = self.obs[player_id][table_name][:, 0].tolist()
        if table_name == "Entity":
            ids = get_observed_entities(step, player_id - 1)["id"].tolist()
        elif table_name == "Market":
            ids = self.warband_env._observations.pointer_ids["market"][0, player_id - 1].tolist()
        else:
            ids = reference_ids
        return [reference_ids.index(id_) for id_ in ids if id_]

    def step(self, step, actions):
        """Apply `actions`, chosen from `step`. Return nmmo's rewards, terminated and truncated."""
        nmmo_actions = {
            player_id: self._convert_action(player_id, step, actions[0, player_id - 1])
            for player_id in self.env.agents
        }
        start_time = process_time()
        self.obs, rewards, terminated, truncated, _ = self.env.step(nmmo_actions)
        self.seconds += process_time() - start_time
        return rewards, terminated, truncated

    def _convert_action(self, player_id, step, action):
        obs = self.obs[player_id]
        row_maps = {
            name: self.map_rows(player_id, name, step)
            for name in ("Entity", "Inventory", "Market")
            if name in obs
        }
        nmmo_action = {}
        for (name, argument, table_name), choice in zip(HEADS, action.tolist(), strict=True):
            if table_name in row_maps:
                rows = row_maps[table_name]
                choice = rows[choice] if choice < len(rows) else len(obs[table_name])
            nmmo_action.setdefault(name, {})[argument] = choice
        return nmmo_action
