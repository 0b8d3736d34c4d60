# The grid that selected smac-5m6m's optimiser, learning rate and minibatch count
preset: smac-5m6m
stop: {env_steps: 2e6}
eval: {episodes: 500}
sweep:
  space:
    optimizer: {grid: [adam, muon]}
    lr: {grid: [5e-3, 1e-2]}
    minibatches: {grid: [4, 8]}
  metric: win_rate
  seeds: 2
