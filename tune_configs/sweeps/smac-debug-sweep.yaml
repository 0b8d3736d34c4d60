# A smoke test with four points and two seeds: under a minute
preset: smac-debug
shards: {count: null}
eval: {greedy: false}
sweep:
  space:
    lr: {grid: [1e-5, 3e-3]}
    entropy_weight: {grid: [0.001, 0.03]}
  seeds: 2
