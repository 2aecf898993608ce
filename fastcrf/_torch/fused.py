"""The back end "triton", which launches the kernels of `kernels.py` on a batch with positions."""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.torch_version import TorchVersion

from fastcrf._torch import kernels
from fastcrf._torch.backend import FAILED, MASKED, Batch, Gradient

# A row of labels must fit in the registers of one program. Before 3.4, Triton's compiler crashes
# the process on transitions that take several tiles.
MAX_LABELS = 1024 if TorchVersion(triton.__version__) >= "3.4" else 64
_TILE_NUMBERS = 4096  # of the transitions, held at once: 32 for each thread of four warps
_LEAST_STRETCH = 16  # positions; fewer would not repay reading a tile and writing its counts
_PARTIAL_COUNTS = 1 << 22  # numbers; past this, a sequence is not cut into stretches


class _Recursion:
    """One run of the kernel `recur` on a batch, and the messages that it wrote."""

    def __init__(
        self, batch: Batch, tags: Tensor | None, *, both_ways: bool, maximise: bool = False
    ) -> None:
        emissions = batch.emissions
        self.shape = count, length, k = emissions.shape
        _require_suitable(emissions)
        self.table, self.kept = batch.table.contiguous(), batch.kept.contiguous()
        self.tags = None if tags is None else tags.contiguous()
        self.width = max(triton.next_power_of_2(k), 16)
        self.tile = min(self.width, _TILE_NUMBERS // self.width)
        self.warps = max(self.width * self.tile // 1024, 1)

        directions = 2 if both_ways else 1
        self.messages = self.table.new_empty((directions, count, length, k))
        # For each position the kept one before it, and then the last kept one.
        self.previous = self.table.new_empty((count, length + 1), dtype=torch.int64)
        self.values = self.table.new_empty(count)
        self.launch(
            kernels.recur[count, directions],
            *(emissions, self.table, self.kept, self.tags),
            *(self.messages, self.previous, self.values),
            *(*emissions.stride(), length, k),
            LIMIT=batch.score_limit(),
            MAXIMISE=maximise,
            TILE=self.tile,
        )

    def launch(self, kernel: Any, *arguments: Any, **constants: Any) -> None:
        with torch.cuda.device_of(self.table):  # Triton launches on the current device
            kernel(
                *arguments,
                **constants,
                WIDTH=self.width,
                num_warps=self.warps,
                enable_fp_fusion=True,
            )

    def count(self, weights: Tensor | None, *, with_pairs: bool) -> tuple[Tensor, Any]:
        count, length, k = self.shape
        most = min(max(_PARTIAL_COUNTS // (count * k * k), 1), 65_535)  # the limit of a grid
        stretch = max(triton.cdiv(length, most), _LEAST_STRETCH)
        stretches = triton.cdiv(length, stretch)
        rows = self.table.new_empty(self.shape)
        tables = self.table.new_empty((count * stretches, k + 2, k)) if with_pairs else None
        self.launch(
            kernels.count[count, stretches, triton.cdiv(k, self.tile)],
            *(self.table, self.kept, self.tags, weights),
            *(self.messages, self.previous, self.values),
            *(rows, tables, length, k, stretch),
            TILE=self.tile,
        )
        return rows, tables


def _require_suitable(emissions: Tensor) -> None:
    if emissions.shape[2] > MAX_LABELS:
        raise ValueError(
            f'backend="triton" takes at most {MAX_LABELS} tags with Triton {triton.__version__}, '
            f'not {emissions.shape[2]}; use "cpu" or "torch"'
        )
    if not emissions.is_cuda and isinstance(kernels.recur, triton.JITFunction):  # not interpreted
        raise ValueError(
            f'backend="triton" needs emissions on a CUDA device, not on {emissions.device}; '
            'move them, or use backend="auto"'
        )


def log_likelihoods(batch: Batch, tags: Tensor | None) -> Tensor:
    return _Recursion(batch, tags, both_ways=False).values


def gradient(batch: Batch, tags: Tensor | None, weights: Tensor | None) -> Gradient:
    recursion = _Recursion(batch, tags, both_ways=True)
    weights = None if weights is None else weights.contiguous()
    rows, tables = recursion.count(weights, with_pairs=True)
    return Gradient(recursion.values.sum(), rows, tables.sum(0))


def marginals(batch: Batch) -> Tensor:
    return _Recursion(batch, None, both_ways=True).count(None, with_pairs=False)[0]


def viterbi(batch: Batch) -> Tensor:
    recursion = _Recursion(batch, None, both_ways=False, maximise=True)
    count, length, k = recursion.shape
    paths = recursion.previous.new_empty((count, length))
    recursion.launch(
        kernels.trace_back[(count,)],
        *(recursion.table, recursion.kept, recursion.messages, recursion.values),
        *(paths, length, k),
        MASKED=MASKED,
        FAILED=FAILED,
    )
    return paths
