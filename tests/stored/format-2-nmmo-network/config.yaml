name: nmmo-debug
rollout_length: 4
minibatches: 1
epochs: 4
bptt_steps: 2
optimizer: adam
lr: 0.05
critic_lr: null
lr_decay: false
adam_eps: 1e-05
gamma: 0.99
gae: true
gae_lambda: 1.0
clip_range: 0.3
clip_value_loss: true
huber_delta: null
policy_weight: 1.0
value_weight: 1.0
entropy_weight: 0.0
entropy_decay: false
grad_clip: 0.5
grad_clip_apart: false
normalize_advantages: true
normalize_values: false
target_kl: null
seed: 1
deterministic: true
init_from: null
address: null
dashboard: false
lag: 0
population: []
env:
  id: nmmo
  worlds: 2
  backend: auto
  map_size: small
  maps: 1
  held_out_maps: 1
  held_out: false
  map_id: null
  systems:
  - terrain
  - resource
  - combat
  - npc
  - progression
  - item
  - equipment
  - profession
  - exchange
  - communication
  players: 2
  team_size: 1
  horizon: 6
  respawn: true
  immortal: false
  fog_onset: null
  fog_speed: 1.0
  fog_safe: 8
  entities: 2
  offers: 1
  death_penalty: 0.0
  achievements:
    player_kills:
    - 1
    - 2
    - 3
    equipment:
    - 1
    - 5
    - 10
    exploration:
    - 16
    - 32
    - 64
    gathering:
    - 2
    - 3
    - 4
  achievement_rewards:
  - 0.26666666666666666
  - 0.4
  - 0.7333333333333333
  tasks: []
  curriculum: null
  task_size: 1
  predicates: {}
  make_task_fn: null
network:
  id: nmmo
  last_step: false
  normalize_inputs: false
  normalize_actions: false
  activation: tanh
  embedding: 1
  hidden: 3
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
  env_steps: null
  agent_steps: null
  updates: 2
  seconds: null
eval:
  every_steps: null
  episodes: 2
  greedy: false
  worlds: 256
self_play:
  pool: 0
  every_updates: 50
  fielded: 4
  focus: 2.0
rating:
  episodes: 4
  anchor: null
  every_steps: null
  preset: nmmo-debug-eval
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
