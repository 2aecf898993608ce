"""The back end "cpu": the Cython engine. Tensors on another device are copied here and back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from fastcrf._chain.potentials import Potentials
from fastcrf._core.arrays import offsets_of
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._torch.backend import FAILED, MASKED, Batch, Gradient

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

_WORTH_THREADS = 10**8  # multiply-adds; PyTorch's own threads spin for a while after each operation


def threads_for(scores: Floats) -> int:
    return torch.get_num_threads() if scores.size * scores.shape[1] > _WORTH_THREADS else 1


class Stacked:
    """The kept positions of a batch, one sequence after another, as the engine takes them."""

    def __init__(self, batch: Batch) -> None:
        kept = batch.kept.numpy(force=True)
        self._shape = kept.shape
        self._device = batch.emissions.device
        self._places = None if kept.all() else np.flatnonzero(kept)
        count, length = kept.shape
        self.lengths = np.full(count, length) if self._places is None else kept.sum(axis=1)

        # The engine cannot take NaN. As -inf, it makes just the sequences that hold it fail.
        limit = batch.score_limit
        scores = self.stack(batch.emissions.cpu().to(batch.table.dtype))
        self.has_invalid_scores = False
        if not scores.max(initial=0) < limit:
            self.has_invalid_scores = True
            scores = np.where((scores < limit).all(axis=1, keepdims=True), scores, -np.inf)
        table = np.ascontiguousarray(batch.table.numpy(force=True))
        if not table.max() < limit:
            self.has_invalid_scores = True
            table = np.full_like(table, -np.inf)

        k = scores.shape[1]
        n_jobs = threads_for(scores)
        offsets = offsets_of(self.lengths)
        self.potentials = Potentials(scores, table[:k], table[k], table[k + 1], offsets, n_jobs)

    def stack(self, padded: Tensor) -> Any:
        array = np.ascontiguousarray(padded.numpy(force=True))
        rows = array.reshape(-1, *array.shape[2:])
        return rows if self._places is None else rows.take(self._places, axis=0)

    def pad(self, rows: Any, filler: int = 0) -> Tensor:
        if self._places is not None:
            padded = np.full((np.prod(self._shape), *rows.shape[1:]), filler, rows.dtype)
            padded[self._places] = rows
            rows = padded
        return self.tensor(rows.reshape(*self._shape, *rows.shape[1:]))

    def tensor(self, array: Any) -> Tensor:
        """On the batch's device, and in its precision: Apple's GPUs have no float64."""
        if array.dtype.kind == "f":
            with np.errstate(over="ignore"):
                array = array.astype(self.potentials.scores.dtype, copy=False)
        return torch.from_numpy(array).to(self._device)

    def fill(self, rows: Any, sequences: Bools, value: float) -> None:
        if sequences.any():
            rows[np.repeat(sequences, self.lengths)] = value

    def gold(self, tags: Tensor | None) -> tuple[Ints | None, Floats]:
        """The stacked tags, and each sequence's score: -inf where one is out of range."""
        if tags is None:
            return None, np.zeros(len(self.lengths))
        path, potentials = self.stack(tags), self.potentials
        if path.view(np.uint64).max(initial=0) < potentials.k:  # a negative tag is huge here
            return path, potentials.path_scores(path)
        clipped = path.clip(0, potentials.k - 1)
        scores = potentials.path_scores(clipped)
        scores[np.repeat(np.arange(len(scores)), self.lengths)[clipped != path]] = -np.inf
        return clipped, scores


def log_likelihoods(batch: Batch, tags: Tensor | None) -> Tensor:
    stacked = Stacked(batch)
    return stacked.tensor(_difference(stacked.gold(tags)[1], stacked.potentials.log_partition()))


def gradient(batch: Batch, tags: Tensor | None, weights: Tensor | None) -> Gradient:
    stacked = Stacked(batch)
    potentials, k = stacked.potentials, stacked.potentials.k
    factors = np.ones(potentials.n_sequences)
    if weights is not None:
        factors[:] = weights.numpy(force=True)
    path, scores = stacked.gold(tags)
    table = np.empty((k + 2, k))
    filled = stacked.lengths > 0
    firsts, lasts = potentials.offsets[:-1][filled], potentials.offsets[1:][filled] - 1
    with np.errstate(invalid="ignore", over="ignore"):  # a loss scaler looks for these itself
        log_z, rows, table[:k] = _expected_counts(potentials, -factors)
        if path is not None:
            each = np.repeat(factors, stacked.lengths)
            rows.reshape(-1)[np.arange(0, rows.size, k) + path] += each.astype(rows.dtype)
            each[firsts] = 0  # no step leads into a first position
            table[:k] += np.bincount(path[:-1] * k + path[1:], each[1:], k * k).reshape(k, k)
        values = _difference(scores, log_z)
        if (failed := np.isnan(values)).any():
            stacked.fill(rows, failed, np.nan)
            table[:k] = np.nan
        table[k] = rows[firsts].sum(axis=0)
        table[k + 1] = rows[lasts].sum(axis=0)
    return Gradient(stacked.tensor(values), stacked.pad(rows), stacked.tensor(table))


def marginals(batch: Batch) -> Tensor:
    stacked = Stacked(batch)
    rows = np.empty_like(stacked.potentials.scores)
    log_z = stacked.potentials.totals(lambda kernel, log_z: kernel.marginals(log_z, rows))
    stacked.fill(rows, log_z == -np.inf, np.nan)
    return stacked.pad(rows)


def viterbi(batch: Batch) -> Tensor:
    stacked = Stacked(batch)
    path = np.empty(len(stacked.potentials.scores), np.int64)
    scores = stacked.potentials.totals(lambda kernel, scores: kernel.viterbi(scores, path))
    stacked.fill(path, scores == -np.inf, FAILED)
    return stacked.pad(path, MASKED)


def _difference(scores: Floats, log_z: Floats) -> Floats:
    is_possible = np.minimum(scores, log_z) > -np.inf
    return np.subtract(scores, log_z, out=np.full(len(scores), np.nan), where=is_possible)


def _expected_counts(potentials: Potentials, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Log Z, the weighted marginals and the weighted pairs, from one sweep that refuses nothing."""
    rows, tables = np.empty_like(potentials.scores), []
    largest = float(abs(weights).max(initial=0)) or 1.0  # the kernel's range assumes at most 1

    def count(kernel: Engine.Chains, log_z: Floats) -> None:
        pairs = np.empty_like(potentials.tables)
        kernel.expected_counts(log_z, weights / largest, rows, pairs)
        tables.append(pairs)

    log_z = potentials.totals(count)
    if largest != 1:
        rows *= largest
    tables.sort(key=np.ndarray.tobytes)  # threads finish in any order, and the sum must repeat
    return log_z, rows, largest * sum(tables[1:], tables[0])
