# A results table of three networks on three maps, with three seeds
preset: smac-5m6m
stop: {env_steps: 2e6}
sweep:
  maps: [smac/3m, smac/8m, smac/5m_vs_6m]
  methods:
    MLP: {}
    GRU: {network.id: gru, bptt_steps: 8}
    FCMNet: {preset: fcmnet-5m6m-fast}
  metric: win_rate
  seeds: 3
