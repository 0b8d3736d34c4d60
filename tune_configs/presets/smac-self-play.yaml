# Ten minutes of self-play against a pool of past policies, on 3m or any other map
preset: smac
env:
  two_player: true
  worlds: 1024 # each active opponent costs one forward pass per step
  # Rewarded only for damage dealt, both sides converge on trading shots and never learn to dodge.
  reward_only_positive: false
  reward_negative_scale: 1
rollout_length: 16
minibatches: 8
gamma: 0.95
gae_lambda: 0.9
self_play: {pool: 40, every_updates: 10, fielded: 2}
checkpoint: {snapshot_steps: 1e6}
stop: {seconds: 599}
