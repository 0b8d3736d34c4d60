# Learning rate, entropy weight and discount for survival in Neural MMO, with ASHA
preset: nmmo-fast
stop: {seconds: null, agent_steps: 3e6}
eval: {episodes: 2}
sweep:
  space:
    lr: {log_uniform: [3e-4, 1e-2]}
    entropy_weight: {log_uniform: [0.001, 0.05]}
    gamma: {uniform: [0.95, 0.995]}
  metric: lifetime
  points: 16
  seeds: 2
  scheduler: asha
  stages: 4
