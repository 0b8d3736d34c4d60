# MAPPO at its published settings for SMAC: a recurrent actor, and a critic that sees the state
# The values are those of marlbenchmark/on-policy (Yu et al., NeurIPS 2022).
seed: 1
env: {id: smac/3m, worlds: 8, obs_last_action: true}
network:
  id: gru
  hidden: [64, 64]
  memory: 64
  activation: relu
  layer_norm: true
  share_parameters: true
  agent_id: true
  critic: obs_state
rollout_length: 400
minibatches: 1
epochs: 15
bptt_steps: 10
lag: 0
lr: 5e-4
critic_lr: 5e-4
adam_eps: 1e-5
gamma: 0.99
gae_lambda: 0.95
clip_range: 0.2
clip_value_loss: true
huber_delta: 10
value_weight: 1
entropy_weight: 0.01
grad_clip: 10
grad_clip_apart: true
normalize_advantages: true
normalize_values: true
stop: {env_steps: 1e7}
eval: {every_steps: 80_000, episodes: 32, greedy: true}
