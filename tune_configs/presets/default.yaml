# General-purpose settings for small tasks: set env.id=gym/ID or env.id=pettingzoo/MODULE
env: {id: gym/CartPole-v1, worlds: 64}
network: {id: mlp, hidden: [64, 64], normalize_inputs: true, normalize_actions: true}
learners: {count: 0} # in the main process, which starts faster
rollout_length: 16
minibatches: 4
epochs: 4
lr: 3e-3
lr_decay: true
gamma: 0.98
gae_lambda: 0.9
entropy_weight: 0.003
entropy_decay: true
clip_value_loss: false
grad_clip_apart: true
normalize_values: true
stop: {env_steps: 3e5}
eval: {episodes: 100}
