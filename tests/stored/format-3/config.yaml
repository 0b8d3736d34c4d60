name: smac-debug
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
gae_lambda: 0.95
clip_range: 0.2
clip_value_loss: true
huber_delta: null
policy_weight: 1.0
value_weight: 1.0
entropy_weight: 0.01
entropy_decay: false
grad_clip: 0.5
grad_clip_apart: false
normalize_advantages: true
normalize_values: true
target_kl: null
seed: 1
deterministic: true
init_from: null
address: null
dashboard: false
lag: 0
population: []
env:
  id: smac/3m
  worlds: 2
  continuing_episode: false
  step_mul: 8
  move_amount: 2
  obs_all_health: true
  obs_own_health: true
  obs_last_action: false
  obs_pathing_grid: false
  obs_terrain_height: false
  obs_timestep_number: false
  obs_instead_of_state: false
  state_last_action: true
  state_timestep_number: false
  reward_sparse: false
  reward_only_positive: true
  reward_negative_scale: 0.5
  reward_death_value: 10.0
  reward_win: 200.0
  reward_defeat: 0.0
  reward_scale: true
  reward_scale_rate: 20.0
  reward_type: dense
  reward_per_agent: false
  reward_shield_regeneration: true
  two_player: true
  scenario: null
network:
  id: lstm
  last_step: false
  normalize_inputs: false
  normalize_actions: false
  share_parameters: true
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
  hidden:
  - 2
  critic_hidden: null
  agent_id: true
  critic: state
  layer_norm: false
  memory: 2
algorithm:
  id: ppo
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
  deadline_seconds: null
  cuda_graphs: true
stop:
  env_steps: 20480
  agent_steps: null
  updates: 2
  seconds: null
eval:
  every_steps: null
  episodes: 2
  greedy: true
  worlds: 256
  max_episode_steps: 10000
self_play:
  pool: 3
  every_updates: 1
  fielded: 2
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
