# For `warband rate`: nine scripted players and your policies, on held-out maps
preset: nmmo-train
env: {worlds: 4, held_out: true, held_out_maps: 32, respawn: false}
population:
  - {scripted: Meander}
  - {scripted: Fisher}
  - {scripted: Herbalist}
  - {scripted: Prospector}
  - {scripted: Carver}
  - {scripted: Alchemist}
  - {scripted: Melee}
  - {scripted: Range}
  - {scripted: Mage}
  - {name: learner, share: 7}
rating: {anchor: Meander, preset: null}
