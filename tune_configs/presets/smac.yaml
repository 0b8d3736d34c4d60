# Five minutes on any SMAC map: set env.id=smac/MAP
seed: 1
env: {id: smac/3m, worlds: 128, reward_shield_regeneration: false}
network: {id: mlp, hidden: [64, 64], critic: state, last_step: true, normalize_inputs: true}
rollout_length: 32
minibatches: 4
epochs: 1
lr: 5e-3
lr_decay: true
entropy_weight: 0.03
entropy_decay: true
clip_value_loss: false
grad_clip_apart: true
normalize_values: true
stop: {seconds: 299}
