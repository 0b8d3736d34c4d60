# A smoke test on 3m: a few seconds
seed: 1
env: {id: smac/3m, worlds: 32}
network: {id: mlp, hidden: [32, 32], critic: state}
shards: {count: 1}
rollout_length: 32
minibatches: 4
epochs: 2
lr: 3e-3
normalize_values: true
stop: {env_steps: 20_480}
eval: {episodes: 100}
