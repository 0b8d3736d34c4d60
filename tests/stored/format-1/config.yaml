name: smac-debug
rollout_length: 4
minibatches: 4
epochs: 2
bptt_steps: 2
lr: 0.003
critic_lr:
lr_decay: false
adam_eps: 1e-05
gamma: 0.99
gae: true
gae_lambda: 0.95
clip_range: 0.2
clip_value_loss: true
policy_weight: 1.0
value_weight: 1.0
entropy_weight: 0.01
entropy_decay: false
grad_clip: 0.5
grad_clip_apart: false
normalize_advantages: true
normalize_values: true
target_kl:
seed: 1
deterministic: true
init_from:
address:
lag: 1
env:
  id: smac/3m
  worlds: 2
  continuing_episode: false
network:
  id: gru
  activation: relu
  last_step: true
  normalize_inputs: true
  hidden:
  - 2
  critic_hidden:
  agent_id: true
  critic: state
  memory: 2
shards:
  count: 0
learners:
  count: 0
  device: cpu
  threads: 1
stop:
  env_steps: 20480
  agent_steps:
  updates: 2
  seconds:
eval:
  every_steps:
  episodes: 100
  greedy: true
  worlds: 256
checkpoint:
  every_updates:
  every_seconds: 300.0
  keep: 3
wandb:
  project:
  entity:
