"""Replays a minibatch's forward and backward pass as one CUDA graph.

The networks are small, so a GPU otherwise spends its time waiting for Python to launch kernels.
"""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from warband.policies.algorithms.ppo.minibatches import DeviceBatch, Minibatch, MinibatchIndices

MAX_GRAPHS = 64
T = TypeVar("T")


class CapturedGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    indices: MinibatchIndices  # the graph's inputs, on the device
    outputs: Any


class CudaGraphCache(Generic[T]):
    """Captures one graph for each shape of padded minibatch.

    A graph reads and writes fixed addresses, so its inputs are copied into persistent tensors.

    Args:
        function: The computation to capture.
    """

    def __init__(self, function: Callable[[Minibatch], T]):
        self.function = function
        self.device_batch: DeviceBatch | None = None
        self._graphs: dict[tuple[Any, ...], CapturedGraph] = {}
        self._memory_pool = torch.cuda.graph_pool_handle()  # shared, as graphs run one at a time
        self._stream = torch.cuda.Stream()

    def load_batch(self, batch: DeviceBatch) -> DeviceBatch:
        """Copy `batch` into the tensors that the graphs read, and return those."""
        # The shapes change when a shard fails or is replaced.
        if self.device_batch is None or _get_shapes(batch) != _get_shapes(self.device_batch):
            self.device_batch = batch
            self._graphs = {}
            self._memory_pool = torch.cuda.graph_pool_handle()
        else:
            _copy_tensors(batch, self.device_batch)
        return self.device_batch

    def replay(self, indices: MinibatchIndices) -> T:
        """Apply `function` to the minibatch `indices`. The result is valid until the next call."""
        shapes = _get_shapes(indices)
        if shapes not in self._graphs:
            if len(self._graphs) == MAX_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            self._graphs[shapes] = self._capture_graph(indices)
        captured = self._graphs[shapes]
        _copy_tensors(indices, captured.indices)
        captured.graph.replay()
        outputs: T = captured.outputs
        return outputs

    def _capture_graph(self, indices: MinibatchIndices) -> CapturedGraph:
        assert self.device_batch is not None
        indices = tree_map_only(Tensor, Tensor.cuda, indices)
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):  # a warm-up, in which libraries initialise themselves
            self.function(self.device_batch.gather(indices))
        with torch.cuda.graph(graph, self._memory_pool, self._stream):
            outputs = self.function(self.device_batch.gather(indices))
        return CapturedGraph(graph, indices, outputs)


def _list_tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _get_shapes(tree: Any) -> tuple[Any, ...]:
    return tuple(tensor.shape for tensor in _list_tensors(tree))


def _copy_tensors(source_tree: Any, target_tree: Any) -> None:
    for source, target in zip(_list_tensors(source_tree), _list_tensors(target_tree), strict=True):
        target.copy_(source, non_blocking=True)
