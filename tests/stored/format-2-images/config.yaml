name: default
rollout_length: 4
minibatches: 1
epochs: 4
bptt_steps: 2
optimizer: adam
lr: 0.05
critic_lr: null
lr_decay: true
adam_eps: 1e-05
gamma: 0.98
gae: true
gae_lambda: 0.9
clip_range: 0.2
clip_value_loss: false
huber_delta: null
policy_weight: 1.0
value_weight: 1.0
entropy_weight: 0.003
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
  id: atari/pong
  worlds: 2
  episodic_life: true
  clip_rewards: true
  sticky_actions: 0.0
  full_action_space: false
  max_frames: 60
network:
  id: mlp
  last_step: false
  normalize_inputs: false
  normalize_actions: true
  share_parameters: true
  activation: tanh
  conv:
  - - 2
    - 12
    - 12
  - - 2
    - 3
    - 2
  hidden:
  - 3
  critic_hidden: null
  agent_id: true
  critic: obs
  layer_norm: false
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
  env_steps: 300000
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
