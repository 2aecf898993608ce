"""The back end "cpu": the Cython engine. Tensors on another device are copied here and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from fastcrf._core.threads import LONGEST_CALL, Team, even_ranges, position_work
from fastcrf._kernels import engine_for
from fastcrf._torch.backend import FAILED, MASKED, Batch, Gradient

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

Result = TypeVar("Result")

# Work is counted in multiply-adds.
_WORTH_A_RANGE = 50_000_000  # PyTorch's own threads spin for a while after each operation
_MOST_RANGES = 16  # they do not depend on the number of threads, so neither do sums over them


def threads_for(positions: int, k: int) -> int:
    return torch.get_num_threads() if positions * position_work(k) >= 2 * _WORTH_A_RANGE else 1


class _OnHost:
    """A batch as arrays, which share the tensors' memory where they can."""

    def __init__(self, batch: Batch) -> None:
        self._device = batch.emissions.device
        self._limit = batch.score_limit()
        self.table = _array(batch.table)
        if not self.table.max() < self._limit:  # every sequence is to fail
            self.table = np.full_like(self.table, -np.inf)
        emissions = batch.emissions
        if emissions.dtype != batch.table.dtype:
            emissions = emissions.cpu().to(batch.table.dtype)
        self.emissions = _view(emissions)
        if self.emissions.strides[2] != self.emissions.itemsize or not self.emissions.flags.aligned:
            self.emissions = self.emissions.copy()
        self.kept = _array(batch.kept)
        self.values = np.empty(len(self.kept))

    def run(self, task: Callable[[Engine.PaddedChains], Result]) -> list[Result]:
        """Apply a task to ranges of sequences."""
        count, length, k = self.emissions.shape
        kernel = engine_for(8 * self.table.itemsize, k).PaddedChains
        arrays = self.emissions, self.table, self.kept, self._limit
        work = count * length * position_work(k)
        parts = min(max(min(work // _WORTH_A_RANGE, _MOST_RANGES), work // LONGEST_CALL), count)
        if parts <= 1:
            return [task(kernel(*arrays, 0, count))]
        with Team(torch.get_num_threads(), work) as team:
            ranges = even_ranges(0, count, parts)
            return team.map(lambda bounds: task(kernel(*arrays, *bounds)), ranges)

    def new_rows(self) -> Any:
        """Allocate a result shaped like the emissions, with zeros where no kernel will write."""
        allocate = np.empty if self.kept.all() else np.zeros
        return allocate(self.emissions.shape, self.table.dtype)

    def tensor(self, array: Any) -> Tensor:
        """Move a result to the batch's device, casting first, as Apple's GPUs have no float64."""
        if array.dtype == np.float64:
            with np.errstate(over="ignore"):  # a loss scaler looks for that itself
                array = np.asarray(array, self.table.dtype)
        tensor = torch.from_numpy(array)
        return tensor if self._device.type == "cpu" else tensor.to(self._device)


def _view(tensor: Tensor) -> Any:
    """View a tensor as an array. `numpy(force=True)` would take several times as long."""
    tensor = tensor.detach() if tensor.requires_grad else tensor
    return (tensor if tensor.is_cpu else tensor.cpu()).numpy()


def _array(tensor: Tensor | None) -> Any:
    return None if tensor is None else np.ascontiguousarray(_view(tensor))


def log_likelihoods(batch: Batch, tags: Tensor | None) -> Tensor:
    host, gold = _OnHost(batch), _array(tags)
    host.run(lambda kernel: kernel.log_likelihoods(host.values, gold))
    return host.tensor(host.values)


def gradient(batch: Batch, tags: Tensor | None, weights: Tensor | None) -> Gradient:
    host, gold = _OnHost(batch), _array(tags)
    factors = np.ones(len(host.values)) if weights is None else _array(weights).astype(np.float64)
    rows = host.new_rows()

    def count(kernel: Engine.PaddedChains) -> Any:
        counts = np.zeros(host.table.shape)
        kernel.log_likelihoods(host.values, gold, factors, rows, counts)
        return counts

    counts, *others = host.run(count)
    if others:
        with np.errstate(all="ignore"):
            counts = sum(others, counts)
    return Gradient(host.tensor(host.values.sum()), host.tensor(rows), host.tensor(counts))


def marginals(batch: Batch) -> Tensor:
    """Compute the marginals, as the gradient of log Z."""
    host = _OnHost(batch)
    factors, rows = np.full(len(host.values), -1.0), host.new_rows()
    host.run(lambda kernel: kernel.log_likelihoods(host.values, None, factors, rows))
    return host.tensor(rows)


def viterbi(batch: Batch) -> Tensor:
    host = _OnHost(batch)
    paths = np.full(host.kept.shape, MASKED, np.int64)
    host.run(lambda kernel: kernel.viterbi(paths, FAILED))
    return host.tensor(paths)
