name: pathfinding-fast
rollout_length: 4
minibatches: 1
epochs: 4
bptt_steps: 2
optimizer: adam
lr: 0.05
critic_lr: null
lr_decay: false
adam_eps: 1e-05
gamma: 0.7
gae: true
gae_lambda: 0.3
clip_range: 0.2
clip_value_loss: false
huber_delta: null
policy_weight: 1.0
value_weight: 1.0
entropy_weight: 0.03
entropy_decay: true
grad_clip: 0.5
grad_clip_apart: true
normalize_advantages: true
normalize_values: true
target_kl: null
seed: 1
deterministic: true
init_from: null
address: null
dashboard: false
lag: 1
population: []
env:
  id: pathfinding
  worlds: 2
  agents: 2
  horizon: 6
  goal_jumps: 0.005
network:
  id: fcmnet
  last_step: false
  normalize_inputs: true
  normalize_actions: false
  activation: tanh
  conv:
  - - 32
    - 8
    - 4
  - - 64
    - 4
    - 2
  - - 64
    - 3
    - 1
  encoder: 4
  critic_encoder: 3
  channel: 2
  memory: 2
  critic_channels: true
  message_loss: 0.2
  random_order: true
  message_bits: 1
method:
  id: null
shards:
  count: 0
  deadline_seconds: null
  max_lag: null
learners:
  count: 0
  device: cpu
  threads: 1
  gpu_share: null
  cuda_graphs: true
stop:
  env_steps: 6000000
  agent_steps: null
  updates: 2
  seconds: null
eval:
  every_steps: null
  episodes: 2
  greedy: true
  worlds: 256
self_play:
  pool: 0
  every_updates: 50
  fielded: 4
  focus: 2.0
rating:
  episodes: 32
  anchor: null
  every_steps: null
  preset: null
checkpoint:
  every_updates: null
  every_steps: null
  every_seconds: 300.0
  keep: 3
  metric: return
  snapshot_steps: null
wandb:
  project: null
  entity: null
  group: null
  tags: []
  clips: false
