# Pong with the Nature CNN at published settings: ten million steps
# The values are those of PaddlePaddle/PARL.
env: {id: atari/pong, worlds: 8}
network:
  id: mlp
  conv: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
  hidden: [512]
  critic: shared
  agent_id: false
rollout_length: 128
minibatches: 4
epochs: 4
lag: 0
lr: 2.5e-4
lr_decay: true
adam_eps: 1e-5
gamma: 0.99
gae_lambda: 0.95
clip_range: 0.1
clip_value_loss: true
policy_weight: 1
value_weight: 0.5
entropy_weight: 0.01
grad_clip: 0.5
normalize_advantages: true
normalize_values: false
stop: {env_steps: 1e7}
eval: {every_steps: 5000, episodes: 3, greedy: true}
