"""Creates the learners' torch process group, which listens only on Ray's node address."""

import os
import socket
from datetime import timedelta

import psutil
import ray
import torch
import torch.distributed as dist

COLLECTIVE_TIMEOUT = timedelta(minutes=30)  # Ray detects a dead learner long before this


def create_store() -> tuple[dist.TCPStore, str, int]:
    """Start the rendezvous store on a free port, and return it with its host and port."""
    host = ray.util.get_node_ip_address()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, 0), family=family)
    port = listener.getsockname()[1]
    store = dist.TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    return store, host, port


def init_process_group(
    host: str, port: int, rank: int, world_size: int, device: torch.device
) -> None:
    """Join the default process group through the store at `host` and `port`.

    Args:
        host: From `create_store`.
        port: From `create_store`.
        rank: This learner's index.
        world_size: The number of learners.
        device: Selects the backend: NCCL for CUDA, and otherwise gloo.
    """
    node_address = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == node_address for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
    dist.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        store=dist.TCPStore(host, port),
        rank=rank,
        world_size=world_size,
        timeout=COLLECTIVE_TIMEOUT,
    )
