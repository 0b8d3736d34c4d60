# Neural MMO, tuned to survive longer than the scripted players: 45 minutes on two cores
seed: 1
env:
  id: nmmo
  worlds: 16
  horizon: 512
  respawn: true
  entities: 8
  offers: 4
  tasks: []
  death_penalty: 1
population: # includes scripted fighters, so that the policy learns to survive attacks
  - {name: players, share: 13}
  - Melee
  - Range
  - Mage
network: {id: nmmo, embedding: 32, hidden: 64}
rollout_length: 16
minibatches: 16
epochs: 1
bptt_steps: 8
lr: 2e-3
lr_decay: true
gamma: 0.99
gae_lambda: 0.9
entropy_weight: 0.01
entropy_decay: true
clip_value_loss: false
normalize_values: true
stop: {seconds: 2700}
rating: {preset: nmmo-eval}
