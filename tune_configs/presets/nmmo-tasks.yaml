# A task-conditioned Neural MMO policy: a few minutes on two cores
preset: nmmo-fast
env:
  worlds: 2
  horizon: 64
  death_penalty: 0
  curriculum: weights
  tasks:
    - {name: drink, goal: "CountEvent(event=DRINK_WATER, N=40)"}
    - {name: eat, goal: "CountEvent(event=EAT_FOOD, N=20)"}
    - {name: cast, goal: "ScoreHit(combat_style=Mage, N=20)"}
    - {name: shoot, goal: "ScoreHit(combat_style=Range, N=20)"}
    - {name: drink more, goal: "CountEvent(event=DRINK_WATER, N=45)", held_out: true}
population: []
rollout_length: 16
bptt_steps: 4
minibatches: 4
lr: 3e-3
gamma: 0.9
gae_lambda: 0.8
stop: {agent_steps: 2.5e6, seconds: null}
