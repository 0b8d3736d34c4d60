# A smoke test of nmmo-train, with episodes of a few ticks
preset: nmmo-train
env: {worlds: 2, horizon: 6}
rollout_length: 1
bptt_steps: 1
minibatches: 128
learners: {device: cpu}
stop: {agent_steps: null, updates: 8}
eval: {episodes: 2}
rating: {preset: nmmo-debug-eval, episodes: 4}
