# Armies, start points, orders and step limits of the maps in oxwhirl/smac.
3m:
  allies: [{type: marine, count: 3, at: [9, 16]}]
  enemies: [{type: marine, count: 3, at: [23, 16]}]
  enemy_goal: [9, 16]
  step_limit: 60
8m:
  allies: [{type: marine, count: 8, at: [9, 16]}]
  enemies: [{type: marine, count: 8, at: [23, 16]}]
  enemy_goal: [9, 16]
  step_limit: 120
25m:
  allies: [{type: marine, count: 25, at: [9, 16]}]
  enemies: [{type: marine, count: 25, at: [23, 16]}]
  enemy_goal: [9, 16]
  step_limit: 150
5m_vs_6m:
  allies: [{type: marine, count: 5, at: [9, 16]}]
  enemies: [{type: marine, count: 6, at: [23, 16]}]
  enemy_goal: [9, 16]
  step_limit: 70
8m_vs_9m:
  allies: [{type: marine, count: 8, at: [9, 16]}]
  enemies: [{type: marine, count: 9, at: [23, 16]}]
  enemy_goal: [9, 16]
  step_limit: 120
10m_vs_11m:
  allies: [{type: marine, count: 10, at: [9, 16]}]
  enemies: [{type: marine, count: 11, at: [23, 16]}]
  enemy_goal: [9, 16]
  step_limit: 150
27m_vs_30m:
  allies: [{type: marine, count: 27, at: [9, 16]}]
  enemies: [{type: marine, count: 30, at: [23, 16]}]
  enemy_goal: [9, 16]
  step_limit: 180
MMM:
  allies: # both armies equal the allies of MMM2, and spawn like them
    - {type: marine, count: 7, at: [9, 16]}
    - {type: marauder, at: [9, 16], offset: [-0.831, 0.966]}
    - {type: marauder, at: [9, 16], offset: [-1.125, -1.125]}
    - {type: medivac, count: 1, at: [9, 16]}
  enemies:
    - {type: marine, count: 7, at: [23, 16]}
    - {type: marauder, at: [23, 16], offset: [-0.831, 0.966]}
    - {type: marauder, at: [23, 16], offset: [-1.125, -1.125]}
    - {type: medivac, count: 1, at: [23, 16]}
  enemy_goal: [9, 16]
  step_limit: 150
MMM2:
  allies: # the marauders have their most frequent positions in replays
    - {type: marine, count: 7, at: [9, 16]}
    - {type: marauder, at: [9, 16], offset: [-0.831, 0.966]}
    - {type: marauder, at: [9, 16], offset: [-1.125, -1.125]}
    - {type: medivac, count: 1, at: [9, 16]}
  enemies:
    - {type: marine, count: 8, at: [23, 16]}
    - {type: marauder, at: [23, 16], offset: [-0.831, -0.966]}
    - {type: marauder, at: [23, 16], offset: [0, -1.6875]}
    - {type: marauder, at: [23, 16], offset: [1.6875, 0]}
    - {type: medivac, count: 1, at: [23, 16]}
  enemy_goal: [9, 16]
  step_limit: 180
2s3z:
  allies: # the zealots stand where replays show them
    - {type: stalker, count: 2, at: [9, 16]}
    - {type: zealot, at: [9, 16], offset: [0.9414, -0.4946]}
    - {type: zealot, at: [9, 16], offset: [0.7517, 0.7517]}
    - {type: zealot, at: [9, 16], offset: [-0.7520, 0.7517]}
  enemies:
    - {type: stalker, count: 2, at: [23, 16]}
    - {type: zealot, at: [23, 16], offset: [0.9414, -0.4946]}
    - {type: zealot, at: [23, 16], offset: [0.7517, 0.7517]}
    - {type: zealot, at: [23, 16], offset: [-0.7520, 0.7517]}
  enemy_goal: [9, 16]
  step_limit: 120
  foe_type_order: [zealot, stalker]
3s5z:
  allies:
    - {type: stalker, count: 3, at: [9, 16]}
    - {type: zealot, count: 5, at: [9, 16]}
  enemies:
    - {type: stalker, count: 3, at: [23, 16]}
    - {type: zealot, count: 5, at: [23, 16]}
  enemy_goal: [9, 16]
  step_limit: 150
  foe_type_order: [zealot, stalker]
3s5z_vs_3s6z:
  allies:
    - {type: stalker, count: 3, at: [9, 16]}
    - {type: zealot, count: 5, at: [9, 16]}
  enemies:
    - {type: stalker, count: 3, at: [23, 16]}
    - {type: zealot, count: 6, at: [23, 16]}
  enemy_goal: [9, 16]
  step_limit: 170
  foe_type_order: [zealot, stalker]
1c3s5z:
  allies:
    - {type: colossus, count: 1, at: [9, 16]}
    - {type: stalker, count: 3, at: [9, 16]}
    - {type: zealot, count: 5, at: [9, 16]}
  enemies:
    - {type: colossus, count: 1, at: [23, 16]}
    - {type: stalker, count: 3, at: [23, 16]}
    - {type: zealot, count: 5, at: [23, 16]}
  enemy_goal: [9, 16]
  step_limit: 180
3s_vs_3z:
  allies: [{type: stalker, count: 3, at: [9, 16]}]
  enemies: [{type: zealot, count: 3, at: [23, 16]}]
  enemy_goal: [9, 16]
  terrain: square
  step_limit: 150
3s_vs_4z:
  allies: [{type: stalker, count: 3, at: [9, 16]}]
  enemies: [{type: zealot, count: 4, at: [23, 16]}]
  enemy_goal: [9, 16]
  terrain: square
  step_limit: 200
3s_vs_5z:
  allies: [{type: stalker, count: 3, at: [9, 16]}]
  enemies: [{type: zealot, count: 5, at: [23, 16]}]
  enemy_goal: [9, 16]
  terrain: square
  step_limit: 250
2m_vs_1z:
  allies:
    - {type: marine, count: 1, at: [13, 12]}
    - {type: marine, count: 1, at: [19, 12]}
  enemies: [{type: zealot, count: 1, at: [16, 19]}]
  enemy_goal: [13, 12]
  enemy_goal_to: [19, 12]
  terrain: octagon
  step_limit: 150
2s_vs_1sc:
  allies:
    - {type: stalker, count: 1, at: [11.1208, 10.338]}
    - {type: stalker, count: 1, at: [16.976, 10.3662]}
  enemies: [{type: spine_crawler, count: 1, at: [13.92, 20.0397]}]
  enemy_order: hold
  terrain: yard
  step_limit: 300
6h_vs_8z:
  allies: [{type: hydralisk, count: 6, at: [14.5998, 9.49]}]
  enemies: [{type: zealot, count: 8, at: [14.41, 16.7597]}]
  enemy_goal: [14.5998, 9.49]
  terrain: pit
  step_limit: 150
corridor:
  allies: [{type: zealot, count: 6, at: [19.0397, 19.1198]}]
  enemies: [{type: zergling, count: 24, at: [27.91, 28.24]}]
  enemy_goal: [4.47, 4.3298]
  terrain: corridor
  step_limit: 400
so_many_baneling:
  allies: [{type: zealot, count: 7, at: [11.469, 12.0234]}]
  enemies: [{type: baneling, count: 32, at: [27.91, 28.24]}]
  enemy_goal: [4.47, 4.3298]
  terrain: gorge
  step_limit: 100
bane_vs_bane:
  allies:
    - {type: zergling, count: 20, at: [16, 11]}
    - {type: baneling, count: 4, at: [16, 8]}
  enemies:
    - {type: zergling, count: 20, at: [16, 21]}
    - {type: baneling, count: 4, at: [16, 24]}
  enemy_goal: [16, 8]
  terrain: octagon
  step_limit: 200
2c_vs_64zg:
  allies: [{type: colossus, count: 2, at: [16, 16]}]
  enemies: [{type: zergling, count: 64, at: [16, 9]}]
  enemy_order: hunt
  terrain: plateau
  step_limit: 400
