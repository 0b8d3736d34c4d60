# IPPO as in the MAPPO paper: mappo, with a critic on each agent's own observation
preset: mappo
network: {critic: obs}
