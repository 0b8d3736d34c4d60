# Population-based training of eight PPO trials on 5m_vs_6m
preset: smac-5m6m
lr_decay: false
entropy_decay: false
stop: {env_steps: 6e6}
eval: {episodes: 500}
sweep:
  space:
    lr: {log_uniform: [3e-4, 1e-2]}
    entropy_weight: {log_uniform: [0.002, 0.1]}
    gae_lambda: {uniform: [0.8, 1]}
  points: 8
  scheduler: pbt
  stages: 12
