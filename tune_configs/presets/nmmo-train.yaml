# Neural MMO at the settings of its 1.6 baseline: a billion agent steps
# The values are those of NeuralMMO/baselines 1.6, apart from bptt_steps.
seed: 1
deterministic: true
env:
  id: nmmo
  worlds: 8
  map_size: medium
  maps: 256
  players: 128
  horizon: 512
  respawn: true
  tasks: []
  achievements:
    player_kills: [1, 2, 3]
    equipment: [1, 5, 10]
    exploration: [16, 32, 64]
    gathering: [2, 3, 4]
network: {id: nmmo, embedding: 64, hidden: 64}
rollout_length: 512
minibatches: 576
epochs: 1
bptt_steps: 32
lag: 0
lr: 5e-5
lr_decay: false
adam_eps: 1e-5
gamma: 0.99
gae_lambda: 1.0
clip_range: 0.3
clip_value_loss: true
policy_weight: 1
value_weight: 1
entropy_weight: 0
grad_clip: 0.5
normalize_advantages: true
normalize_values: false
stop: {agent_steps: 1e9}
rating: {preset: nmmo-eval}
