# Muon against Adam on three maps that smac-5m6m was not tuned on
preset: smac-5m6m
stop: {env_steps: 1.5e6}
eval: {episodes: 500}
sweep:
  maps: [smac/2s3z, smac/8m_vs_9m, smac/3s5z]
  methods:
    Muon: {}
    Adam: {optimizer: adam, lr: 5e-3}
  metric: win_rate
  seeds: 2
