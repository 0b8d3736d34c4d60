# For `warband rate`: nmmo-eval with episodes of a few ticks
preset: nmmo-eval
env: {worlds: 2, horizon: 6}
rollout_length: 1
bptt_steps: 1
minibatches: 128
learners: {device: cpu}
stop: {agent_steps: null, updates: 8}
rating: {episodes: 4}
