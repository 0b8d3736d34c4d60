# FCMNet on hidden-goal pathfinding at its published settings; intended for a GPU
# The values are those of marmotlab/FCMNet (Wang and Sartoretti, AAMAS 2022).
preset: fcmnet-5m6m
env: {id: pathfinding, worlds: 16}
network: {activation: tanh}
rollout_length: 2048
minibatches: 8
epochs: 8
lr: 4e-4
critic_lr: null
lr_decay: true
grad_clip: 15
stop: {env_steps: 1e8}
eval: {every_steps: null, episodes: 1000}
