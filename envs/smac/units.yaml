# Unit stats of StarCraft II 4.10, from SC2Mapster/SC2GameData, except where a comment says otherwise.
# Times are game seconds of 16 loops. `cooldown_scale` is SMAC's, and `as_agent` is from its maps.
marine:
  {health: 45, speed: 2.25, radius: 0.375, sight: 9, traits: [light, biological],
   cooldown_scale: 15,
   weapon: {damage: 6, range: 5, scan_range: 5.5, period: 0.8608, wind_up: 0.05, backswing: 0.75,
            hits_air: true}}
marauder:
  {health: 125, armour: 1, speed: 2.25, radius: 0.5625, inner_radius: 0.375, sight: 10,
   traits: [armoured, biological], cooldown_scale: 25,
   weapon: {damage: 10, bonus: {armoured: 10}, range: 6, scan_range: 6.5, period: 1.5,
            backswing: 0, missile_speed: 20}} # an estimate
medivac:
  {health: 150, armour: 1, speed: 2.5, acceleration: 2.25, radius: 0.75, sight: 11, moves: air,
   traits: [armoured, mechanical], as_agent: {speed: 2.75, acceleration: 2.3125},
   healing: {rate: 9, cost: 0.33, range: 4, energy: 50, max_energy: 200, energy_regen: 0.5625,
             min_energy: 5}} # an estimate
stalker:
  {health: 80, shield: 80, armour: 1, speed: 2.9531, radius: 0.625, inner_radius: 0.5, sight: 10,
   traits: [armoured, mechanical], cooldown_scale: 35,
   weapon: {damage: 13, bonus: {armoured: 5}, range: 6, scan_range: 6.5, period: 1.87,
            wind_up: 0.167, missile_speed: 18.75, hits_air: true}}
zealot:
  {health: 100, shield: 50, armour: 1, speed: 2.25, radius: 0.5, inner_radius: 0.375, sight: 9,
   traits: [light, biological], cooldown_scale: 22,
   weapon: {damage: 8, hits: 2, hit_interval: 0.28, range: 0.1, period: 1.2}}
colossus:
  {health: 200, shield: 150, armour: 1, speed: 2.25, radius: 1, inner_radius: 0.5625, sight: 10,
   moves: cliffs, traits: [armoured, mechanical, massive], cooldown_scale: 24,
   # The beam's size and delay, and `auto_attack`, are from the deaths in replays of 2c_vs_64zg.
   weapon: {damage: 10, bonus: {light: 5}, hits: 2, range: 7, scan_range: 7.5, period: 1.5,
            wind_up: 0.0832, delay: 0.32, beam: [2.5, 0.4], auto_attack: true}}
zergling:
  {health: 35, regen: 0.2734, speed: 2.9531, radius: 0.375, sight: 8, traits: [light, biological],
   cooldown_scale: 11,
   weapon: {damage: 5, range: 0.1, period: 0.696, wind_up: 0.167}}
baneling:
  {health: 30, regen: 0.2734, speed: 2.5, radius: 0.375, sight: 8, traits: [biological],
   cooldown_scale: 1,
   weapon: {damage: 20, bonus: {light: 15}, range: 0.25, period: 0.833, blast: 2.2}}
hydralisk:
  {health: 90, regen: 0.2734, speed: 2.25, radius: 0.625, inner_radius: 0.375, sight: 9,
   traits: [light, biological], cooldown_scale: 10, as_agent: {health: 80},
   weapon: {damage: 12, range: 5, scan_range: 5.5, period: 0.825, wind_up: 0.208,
            missile_speed: 18.75, hits_air: true}}
spine_crawler:
  {health: 300, armour: 2, regen: 0.2734, speed: 0, radius: 0.875, sight: 11,
   traits: [armoured, biological, structure],
   weapon: {damage: 25, bonus: {armoured: 5}, range: 7, period: 1.85, wind_up: 0.3332}}
