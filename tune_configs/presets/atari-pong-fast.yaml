# Pong with a small network on standardised frames, tuned for two cores: under 10 minutes
seed: 1
env: {id: atari/pong, worlds: 16}
network:
  id: mlp
  conv: [[16, 4, 4], [16, 3, 2], [32, 3, 1]]
  hidden: [128]
  critic: shared
  agent_id: false
  normalize_inputs: true
rollout_length: 64
minibatches: 8
epochs: 3
lr: 1e-3
lr_decay: true
gamma: 0.98
gae_lambda: 0.9
clip_value_loss: false
entropy_decay: true
stop: {env_steps: 6e5}
eval: {episodes: 16}
