# A narrower FCMNet on 5m_vs_6m, tuned for two cores: about 20 minutes
seed: 1
env: {id: smac/5m_vs_6m, worlds: 256}
network:
  id: fcmnet
  encoder: 64
  critic_encoder: 64
  channel: 8
  memory: 32
  last_step: true
  normalize_inputs: true
rollout_length: 16
minibatches: 8
epochs: 1
bptt_steps: 1
lr: 3e-3
lr_decay: true
gamma: 0.97
gae_lambda: 0.92
entropy_weight: 0.05
entropy_decay: true
clip_value_loss: false
grad_clip_apart: true
normalize_values: true
stop: {env_steps: 1.4e7}
