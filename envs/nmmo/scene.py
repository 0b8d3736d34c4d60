"""Extracts replay scenes from the first world, on either backend."""

from collections import deque
from typing import Protocol

import numpy as np

from warband.envs.nmmo import game, layout
from warband.envs.nmmo.backend import Backend
from warband.envs.nmmo.game import Material
from warband.envs.nmmo.options import NmmoOptions
from warband.envs.rendering.scene import (
    NO_VALUE,
    PaletteEntry,
    Scene,
    SceneExtractor,
    SceneSpec,
    SpriteSlot,
    SpriteType,
)

TILE_PALETTE = {
    Material.Void: PaletteEntry("", "#12161c"),
    Material.Water: PaletteEntry("Water", "#24476b"),
    Material.Grass: PaletteEntry("Grass", "#3f5a3c"),
    Material.Scrub: PaletteEntry("Eaten food", "#56573a"),
    Material.Foilage: PaletteEntry("Food", "#2a4a2c"),
    Material.Stone: PaletteEntry("Stone", "#555a61"),
    Material.Slag: PaletteEntry("", "#56573a"),
    Material.Ore: PaletteEntry("Ore", "#8a6a48"),
    Material.Stump: PaletteEntry("", "#56573a"),
    Material.Tree: PaletteEntry("Tree", "#17321c"),
    Material.Fragment: PaletteEntry("", "#56573a"),
    Material.Crystal: PaletteEntry("Crystal", "#6a5a8c"),
    Material.Weeds: PaletteEntry("", "#56573a"),
    Material.Herb: PaletteEntry("Herb", "#62803f"),
    Material.Ocean: PaletteEntry("", "#1e3c5c"),
    Material.Fish: PaletteEntry("Fish", "#35708f"),
}
SPRITE_TYPES = (  # indexed by `npc_type`
    SpriteType("Player"),
    SpriteType("Passive NPC", shape="diamond", color="#9aa3ad"),
    SpriteType("Neutral NPC", shape="diamond", color="#d9c9a3"),
    SpriteType("Hostile NPC", shape="diamond", color="#b5533c"),
)
ATTACK_LINE_PALETTE = [  # `game.STYLES`, then NPC attacks
    PaletteEntry("Melee", "#ff9d5c"),
    PaletteEntry("Range", "#d6ff7a"),
    PaletteEntry("Mage", "#e0b3ff"),
    PaletteEntry("NPC attack", "#ffffff"),
]
NPC_ATTACK_LINE = len(game.STYLES)
METERS = dict.fromkeys(("Health", "Food", "Water"), game.MAX_VITAL)
DETAIL_LABELS = {  # by entity column
    **{label.lower(): label for label in (*METERS, "Gold")},
    "time_alive": "Age",
    **dict(zip(layout.LEVELS, game.SKILLS, strict=True)),
}
NPC_DETAIL_COLUMNS = ("health", "time_alive", *layout.LEVELS[: len(game.STYLES)])
MAX_DISPLAYED_TASKS = 20
SPRITE_RADIUS = 0.45  # tiles
STEPS_PER_SECOND = 10


class SceneSource(Protocol):
    """The attributes of `NmmoEnv` that scene extraction reads."""

    worlds: int
    options: NmmoOptions
    last_tick: layout.Tick | None

    @property
    def backend(self) -> Backend: ...


class NmmoSceneExtractor(SceneExtractor):
    """A player's sprite slot is its agent index. A new NPC takes the least recently freed slot."""

    def __init__(self, env: SceneSource, group: str):
        options = env.options
        self._env = env
        self._player_count = options.player_count
        slots = [
            SpriteSlot(
                f"Player {agent_index + 1}",
                (group, agent_index),
                team=f"Team {agent_index // options.team_size}" if options.team_size > 1 else None,
            )
            for agent_index in range(self._player_count)
        ]
        slots += [SpriteSlot("")] * (2 * options.map_spec.npc_count)
        side = options.map_spec.side - 2 * game.BORDER + 1
        tile_palette = [TILE_PALETTE[material] for material in Material]
        self.scene_spec = SceneSpec(
            side,
            side,
            tile_palette,
            SPRITE_TYPES,
            ATTACK_LINE_PALETTE,
            slots,
            STEPS_PER_SECOND,
            METERS,
        )
        self._slot_entities = np.zeros(len(slots), layout.ENTITY)  # each slot's latest entity
        self._slot_by_id = {index + 1: index for index in range(self._player_count)}
        self._free_slots = deque(range(self._player_count, len(slots)))

    def get_scene(self) -> Scene:
        tables = self._env.backend.get_tables()
        tick = self._env.last_tick
        entities = tables.entities[0]
        if tick:  # players that died on this tick are in `tick.players`, but not in the table
            entities = np.append(entities[entities["id"] < 0], tick.players[0])
        entities = entities[entities["id"] != 0]
        entity_ids = entities["id"].tolist()
        occupied_slots = self._allocate_slots(entity_ids)
        slot_entities = self._slot_entities
        slot_entities[occupied_slots] = entities

        scene = Scene.create_empty(self.scene_spec)
        playable = slice(game.BORDER, game.BORDER + self.scene_spec.rows)
        scene.tiles[:] = tables.tiles[0, playable, playable].ravel()
        scene.sprite_type[occupied_slots] = entities["npc_type"]
        scene.x[:] = slot_entities["col"] - game.BORDER + 0.5
        scene.y[:] = slot_entities["row"] - game.BORDER + 0.5
        scene.radius[:] = SPRITE_RADIUS
        scene.health[:] = slot_entities["health"].clip(min=0)
        if tick:
            self._add_attack_lines(scene, tick, int(tables.tick[0]))
        for column, label in DETAIL_LABELS.items():
            has_value = (slot_entities["id"] > 0) | (column in NPC_DETAIL_COLUMNS)
            scene.details[label] = np.where(has_value, slot_entities[column], NO_VALUE)
        scene.details["Inventory"] = self._format_inventories(tables.items[0])
        scene.details["Tasks"] = self._format_tasks()
        for removed_id in self._slot_by_id.keys() - entity_ids:
            if removed_id < 0:
                self._free_slots.append(self._slot_by_id.pop(removed_id))
        return scene

    def _allocate_slots(self, entity_ids: list[int]) -> list[int]:
        """Return the sprite slot of each of `entity_ids`, allocating slots to new NPCs."""
        for entity_id in entity_ids:
            if entity_id not in self._slot_by_id:
                self._slot_by_id[entity_id] = self._free_slots.popleft()
        return [self._slot_by_id[entity_id] for entity_id in entity_ids]

    def _add_attack_lines(self, scene: Scene, tick: layout.Tick, current_tick: int) -> None:
        """Read players' attacks from the event log, and NPCs' from their victims' entities."""
        events = tick.events[0, : tick.event_counts[0]]
        hits = events[events["event"] == game.Event.SCORE_HIT]
        attacks = [
            (attacker_id, victim_id, style - 1)
            for attacker_id, victim_id, style in hits[["ent_id", "target_ent", "type"]].tolist()
        ]
        players = tick.players[0]
        is_npc_victim = (players["attacker_id"] < 0) & (players["damage"] > 0)
        victims = players[is_npc_victim & (players["latest_combat_tick"] == current_tick)]
        for attacker_id, victim_id in victims[["attacker_id", "id"]].tolist():
            attacks.append((attacker_id, victim_id, NPC_ATTACK_LINE))
        for attacker_id, victim_id, line_type in attacks:
            if attacker_id in self._slot_by_id and victim_id in self._slot_by_id:
                attacker_slot = self._slot_by_id[attacker_id]
                scene.target[attacker_slot] = self._slot_by_id[victim_id]
                scene.line_type[attacker_slot] = line_type

    def _format_inventories(self, items: np.ndarray) -> np.ndarray:
        texts = np.full(len(self._slot_entities), "", object)
        columns = ["owner_id", "type_id", "level", "quantity", "equipped", "listed_price"]
        owned_items = items[(items["id"] != 0) & (items["owner_id"] > 0)][columns]
        for owner_id, type_id, level, quantity, equipped, price in owned_items.tolist():
            status = "equipped" if equipped else f"for sale at {price}" if price else ""
            prefix = f"{quantity} x " if quantity > 1 else ""
            texts[owner_id - 1] += f"{prefix}{game.Item(type_id).name}, level {level}\t{status}\n"
        return texts

    def _format_tasks(self) -> np.ndarray:
        texts = np.full(len(self._slot_entities), "", object)
        player_mask = np.zeros((self._env.worlds, self._player_count), bool)
        player_mask[0] = True
        attempts = self._env.backend.get_attempts(player_mask)
        if not attempts:
            return texts
        task_counts = [0] * self._player_count
        columns = [attempts[name].tolist() for name in ("agent", "task", "progress")]
        for agent_index, label, progress in zip(*columns, strict=True):
            if task_counts[agent_index] < MAX_DISPLAYED_TASKS:
                texts[agent_index] += f"{' '.join(label.split())}\t{int(100 * progress)}%\n"
                task_counts[agent_index] += 1
        return texts
