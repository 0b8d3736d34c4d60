"""Attacks, damage and loot."""

from warband.envs.jit import jit_noinline
from warband.envs.nmmo import game
from warband.envs.nmmo.engine import items
from warband.envs.nmmo.engine.exchange import transfer_gold
from warband.envs.nmmo.engine.progression import gain_experience, get_max_level
from warband.envs.nmmo.engine.records import LEVEL, Record, World
from warband.envs.nmmo.engine.rng import draw_uniform, shuffle_in_place
from warband.envs.nmmo.engine.tables import log_event, log_item_event
from warband.envs.nmmo.game import Event
from warband.envs.nmmo.rules import compute_distance, get_main_style

STYLE_COUNT = len(game.STYLES)
SKILL_COUNT = len(game.SKILLS)
BASE_OFFENSE = 10
BONUS_PER_LEVEL = 5  # to a player's offense and defense
WEAKNESS_MULTIPLIER = 1.5  # of the offense
MIN_DAMAGE_FRACTION = 0.25  # of the offense
HIT_EXPERIENCE = 6


@jit_noinline
def execute_attack(world: World, attacker_row: int, target_row: int, style: int) -> None:
    """Attack in `style`, unless the target is immune, dead, out of range or the attacker itself."""
    attacker = world.entities[attacker_row]
    target = world.entities[target_row]
    is_immune = attacker.id > 0 and target.id > 0 and target.time_alive < game.SPAWN_IMMUNITY_TICKS
    if is_immune or attacker_row == target_row or target.health <= 0:
        return
    if compute_distance(attacker, target) > game.ATTACK_RANGE:
        return
    target.attacker_id = attacker.id
    world.state.npcs[target_row].attacker = attacker_row
    attacker.latest_combat_tick = target.latest_combat_tick = world.state.tick + 1

    # Each style beats the next. `target_style` counts from 1, and `style` from 0.
    target_style = get_main_style(target)
    is_weakness = target_style != 0 and style == (target_style + 1) % STYLE_COUNT
    multiplier = WEAKNESS_MULTIPLIER if is_weakness else 1.0
    offense = compute_offense(world, attacker_row, style)
    defense = compute_defense(world, target_row, style)
    damage = max(int(max(multiplier * offense - defense, MIN_DAMAGE_FRACTION * offense)), 0)
    if attacker.id > 0:
        fire_ammunition(world, attacker, style)
        hit_event = log_event(world, Event.SCORE_HIT, attacker)
        hit_event.type = style + 1
        hit_event.number = damage
        hit_event.target_ent = target.id
        gain_experience(world, attacker, style, HIT_EXPERIENCE)
    if apply_damage(world, target, damage):
        kill_event = log_event(world, Event.PLAYER_KILL, attacker)
        kill_event.level = get_max_level(target, STYLE_COUNT)
        kill_event.target_ent = target.id
        loot_victim(world, attacker, target_row)


@jit_noinline
def compute_offense(world: World, entity_row: int, style: int) -> int:
    """Return the attack strength in `style` of the entity in `entity_row`."""
    entity = world.entities[entity_row]
    if entity.id < 0:
        return int(world.state.npcs[entity_row].offense) if world.rules.equipment else BASE_OFFENSE
    total = BASE_OFFENSE + BONUS_PER_LEVEL * entity.skills[style, LEVEL]
    for item_id in items.get_inventory(world, entity):
        if world.rules.equipment and world.items[item_id].equipped:
            total += world.items[item_id].attack[style]
    return int(total)


@jit_noinline
def compute_defense(world: World, entity_row: int, style: int) -> int:
    """Return the defense against `style` of the entity in `entity_row`."""
    entity = world.entities[entity_row]
    if entity.id < 0:
        return int(world.state.npcs[entity_row].defense)
    total = BONUS_PER_LEVEL * get_max_level(entity, SKILL_COUNT)
    for item_id in items.get_inventory(world, entity):
        if world.rules.equipment and world.items[item_id].equipped:
            total += world.items[item_id].defense[style]
    return total


@jit_noinline
def fire_ammunition(world: World, player: Record, style: int) -> None:
    """Consume one unit of the equipped ammunition, if it matches `style`."""
    ammunition = items.get_equipped_item(world, player, items.AMMUNITION_SLOT)
    if world.rules.equipment and ammunition.attack[style]:
        ammunition.quantity -= 1
        log_item_event(world, Event.FIRE_AMMO, player, ammunition)
        if not ammunition.quantity:
            items.destroy_item(world, ammunition)


@jit_noinline
def apply_damage(world: World, entity: Record, damage: int) -> bool:
    """Subtract `damage` from the health of `entity`, and return whether it is now dead."""
    if entity.id > 0 and world.rules.immortal:
        return False
    entity.damage = damage
    entity.health = max(entity.health - damage, 0)
    return bool(entity.health == 0)


@jit_noinline
def loot_victim(world: World, killer: Record, victim_row: int) -> None:
    """Transfer the victim's gold and items to `killer`. An NPC destroys the items instead."""
    victim = world.entities[victim_row]
    if victim.gold:
        event = log_event(world, Event.LOOT_GOLD, killer)
        event.gold = victim.gold
        event.target_ent = victim.id
        transfer_gold(victim, killer, victim.gold)
    if killer.id < 0:
        items.destroy_inventory(world, victim)
        return
    loot_ids = world.scratch.indices
    loot_count = 0
    if victim.id > 0:
        for item_id in items.get_inventory(world, victim):
            loot_ids[loot_count] = item_id
            loot_count += 1
        shuffle_in_place(world.state.generator, loot_ids[:loot_count])
    else:
        npc = world.state.npcs[victim_row]
        level = get_max_level(victim, STYLE_COUNT)
        for type_id in (npc.armour, npc.tool):
            if type_id:
                draw_uniform(world.state.generator)  # nmmo samples this drop of probability 1
                loot_ids[loot_count] = items.create_item(world, type_id, level).id
                loot_count += 1
    for item_id in loot_ids[:loot_count]:
        if items.transfer_item(world, world.items[item_id], killer):
            log_item_event(world, Event.LOOT_ITEM, killer, world.items[item_id])
