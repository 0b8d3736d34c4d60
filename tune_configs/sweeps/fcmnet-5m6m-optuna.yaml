# FCMNet's learning rate, entropy weight and widths on 5m_vs_6m, with Optuna and ASHA
preset: fcmnet-5m6m-fast
stop: {env_steps: 4e6}
eval: {episodes: 500}
sweep:
  space:
    lr: {log_uniform: [3e-4, 1e-2]}
    entropy_weight: {log_uniform: [0.005, 0.1]}
    network.channel: {choice: [4, 8, 16]}
    network.memory: {choice: [16, 32, 64]}
  points: 24
  seeds: 2
  search: optuna
  scheduler: asha
