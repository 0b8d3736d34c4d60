"""The training workload on SMAC that warband and its peers are compared on."""

AGENT_SLOTS = 1760
SEQUENCE_LENGTH = 20
EPOCHS = 4
MINIBATCHES = 4


def get_world_count(agent_count):
    """Return a world count that gives about `AGENT_SLOTS` slots and divides into minibatches."""
    return AGENT_SLOTS // agent_count // MINIBATCHES * MINIBATCHES


def create_workload_settings(map_name, agent_count, network):
    return {
        "env": {"id": f"smac/{map_name}", "worlds": get_world_count(agent_count)},
        "network": {"id": network, "hidden": [64, 64], "critic": "shared", "agent_id": False},
        "rollout_length": SEQUENCE_LENGTH,
        "bptt_steps": SEQUENCE_LENGTH,
        "epochs": EPOCHS,
        "minibatches": MINIBATCHES,
        "lr": 3e-4,
    }
