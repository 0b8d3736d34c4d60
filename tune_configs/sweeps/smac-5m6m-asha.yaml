# PPO's hyperparameters on 5m_vs_6m, with ASHA
preset: smac-5m6m
stop: {env_steps: 3e6}
eval: {episodes: 500}
sweep:
  space:
    lr: {log_uniform: [1e-4, 2e-2]}
    entropy_weight: {log_uniform: [0.002, 0.2]}
    gamma: {uniform: [0.9, 0.999]}
    gae_lambda: {uniform: [0.8, 1]}
    epochs: {integer: [1, 2]}
    minibatches: {choice: [2, 4, 8]}
  points: 32
  seeds: 3
  scheduler: asha
