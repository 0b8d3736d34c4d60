# FCMNet on 5m_vs_6m at its published settings; intended for a GPU
# The values are those of marmotlab/FCMNet (Wang and Sartoretti, AAMAS 2022).
seed: 1234
env: {id: smac/5m_vs_6m, worlds: 16, continuing_episode: false}
network: {id: fcmnet, encoder: 128, critic_encoder: 256, activation: relu, channel: 64, memory: 64}
rollout_length: 512
minibatches: 16
epochs: 10
bptt_steps: 1
lag: 0
lr: 3e-4
critic_lr: 3e-4
lr_decay: false
adam_eps: 1e-5
gamma: 0.99
gae_lambda: 0.95
clip_range: 0.2
clip_value_loss: true
policy_weight: 1
value_weight: 1
entropy_weight: 0.01
grad_clip: 20
grad_clip_apart: true
normalize_advantages: true
normalize_values: false
stop: {env_steps: 1e7}
eval: {every_steps: 5000, episodes: 16, greedy: true}
checkpoint: {every_updates: 200, every_seconds: null}
