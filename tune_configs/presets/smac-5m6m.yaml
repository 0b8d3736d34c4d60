# A small MLP tuned for time to win 5m_vs_6m: 2 to 5 minutes on two cores
seed: 1
env: {id: smac/5m_vs_6m, worlds: 256}
network: {id: mlp, hidden: [64, 64], critic: state, last_step: true, normalize_inputs: true}
rollout_length: 16
minibatches: 4
epochs: 1
optimizer: muon
lr: 1e-2
lr_decay: true
gamma: 0.95
gae_lambda: 0.97
entropy_weight: 0.06
entropy_decay: true
clip_value_loss: false
grad_clip_apart: true
normalize_values: true
stop: {env_steps: 6e6}
