# A narrower FCMNet on hidden-goal pathfinding, tuned for two cores: about 7 minutes
seed: 1
env: {id: pathfinding, worlds: 256}
network:
  id: fcmnet
  encoder: 32
  channel: 16
  memory: 2
  random_order: true
  critic_channels: false
  critic_encoder: 64
rollout_length: 16
minibatches: 8
epochs: 1
bptt_steps: 1
lr: 1e-2
lr_decay: true
gamma: 0.7
gae_lambda: 0.3
entropy_weight: 0.03
entropy_decay: true
clip_value_loss: false
grad_clip_apart: true
normalize_values: true
stop: {env_steps: 6e6}
