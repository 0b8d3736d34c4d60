name: smac-debug
rollout_length: 4
minibatches: 4
epochs: 2
bptt_steps: 2
lr: 0.003
critic_lr: null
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
target_kl: null
seed: 1
deterministic: true
init_from: null
address: null
dashboard: false
lag: 1
population:
- name: learner
  scripted: null
  options: {}
  checkpoint: null
  policy: null
  group: null
  share: 1.0
- name: old
  scripted: null
  options: {}
  checkpoint: /tmp/stored/opponent
  policy: null
  group: null
  share: 1.0
- name: null
  scripted: Random
  options: {}
  checkpoint: null
  policy: null
  group: null
  share: 1.0
env:
  id: smac/3m
  worlds: 2
  continuing_episode: false
network:
  id: mlp
  activation: relu
  last_step: false
  normalize_inputs: false
  hidden:
  - 2
  critic_hidden: null
  agent_id: true
  critic: state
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
  env_steps: 20480
  agent_steps: null
  updates: 2
  seconds: null
eval:
  every_steps: null
  episodes: 100
  greedy: true
  worlds: 256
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
