"""An NVIDIA card as a place to compute. The worker sees one card, so it is always `cuda:0`."""

from __future__ import annotations

import gc

import torch
from torch import Tensor
from torch.nn import functional

from netlink.engine.torch.host import Action, Host, Recorder, as_tensor, noise_shape
from netlink.errors import EngineError
from netlink.graph import Array, Node

_NUMBERS_PER_STEP = 1 << 32  # in each thread's stream of random numbers


class CardRandomness:
    """A replayed graph reads the generator's seed and offset as it starts, so it draws what a plain step would."""

    def __init__(self, seed: int) -> None:
        self._seed = seed % (1 << 63)
        self._generator = torch.cuda.default_generators[0]

    def seek(self, step: int) -> None:
        self._generator.manual_seed(self._seed).set_offset(step * _NUMBERS_PER_STEP)

    def dropout(self, node: Node, x: Tensor) -> Tensor:
        if node.get("axes"):
            return x * functional.dropout(x.new_ones(noise_shape(node, x)), node.get("p", 0.5))
        return functional.dropout(x, node.get("p", 0.5))

    def uniform(self, node: Node, x: Tensor) -> Tensor:
        return torch.rand_like(x)


class Card(Host):
    device = torch.device("cuda", 0)
    # The fused kernel gives each tensor one block of threads per 65,536 numbers, and takes 36 tensors in a launch.
    # In one piece, a small net's update would leave all but a few processors idle.
    update_pieces = 36

    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise EngineError(f"PyTorch {torch.__version__} finds no CUDA device.")
        torch.cuda.init()
        # Real32 means 24 bits of precision. By default cuDNN would round its factors to TF32's 11.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        self.has_bfloat16 = torch.cuda.get_device_capability()[0] >= 8
        # The default stream cannot be captured.
        self._stream, self._uploads = torch.cuda.Stream(), torch.cuda.Stream()
        torch.cuda.set_stream(self._stream)

    def capacity(self) -> int:
        free, _ = torch.cuda.mem_get_info()
        return free // 3

    def randomness(self, seed: int) -> CardRandomness:
        return CardRandomness(seed)

    def staged(self, array: Array) -> Tensor:
        """The host runs ahead of the card, so this copy overlaps the steps before the one that needs it."""
        pinned = as_tensor(array).pin_memory()
        with torch.cuda.stream(self._uploads):
            tensor = pinned.to(self.device, non_blocking=True)
        self._stream.wait_stream(self._uploads)
        tensor.record_stream(self._stream)
        return tensor

    def recorder(self) -> Recorder:
        return _Capturer(self._stream)

    def free_cached_memory(self) -> None:
        gc.collect()
        torch.cuda.empty_cache()


class _Capturer:
    """Makes CUDA graphs that take turns in one pool of memory. Steps leave nothing there, so any order is safe."""

    def __init__(self, stream: torch.cuda.Stream) -> None:
        self._stream = stream
        self._first: torch.cuda.CUDAGraph | None = None  # the pool lasts only as long as one of its graphs

    def __call__(self, action: Action) -> Action | None:
        # A graph keeps its working memory for good, beside that of plain steps and of validation. A step that needs
        # a quarter of the card would risk running out, and is too long to gain from a replay.
        free, total = torch.cuda.mem_get_info()
        working = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        if working > min(total // 4, free):
            return None
        graph = torch.cuda.CUDAGraph()
        # Destroying any graph frees its stream's cuBLAS workspace, which another might still point to. Cleared before
        # and after, the workspace is part of the pool.
        torch._C._cuda_clearCublasWorkspaces()
        with torch.cuda.graph(graph, pool=self._first.pool() if self._first else None, stream=self._stream):
            action()
        torch._C._cuda_clearCublasWorkspaces()
        self._first = self._first or graph
        return graph.replay
