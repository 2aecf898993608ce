"""Check what the caller passes. Shapes are checked at once, and values only after a failure."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastcrf._chain.chain import Chain, potentials_of
from fastcrf._chain.potentials import Potentials
from fastcrf._core.arrays import offsets_of
from fastcrf._core.types import Bools, Ints
from fastcrf._labels.constraints import neighbours
from fastcrf._torch.backend import MASKED, Batch
from fastcrf._torch.cpu import threads_for


class Inputs:
    """The arguments of one call, with the batch first and on the emissions' device.

    A `batch_first` of None is False that the user did not state, so the padding must agree with it.
    """

    def __init__(
        self,
        table: Tensor,
        batch_first: bool | None,
        emissions: Tensor,
        mask: Tensor | None,
        *,
        allowed: Tensor | None = None,
    ) -> None:
        k = _shape(table, "the parameters")[1]
        self._shape = _shape(emissions, "emissions")
        if len(self._shape) != 3 or self._shape[2] != k:
            raise ValueError(
                f"emissions must have three dimensions, the last {k}, not {self._shape}"
            )
        self._batch_first = batch_first
        self._device = emissions.device
        self._numeric_flags: dict[str, Tensor] = {}
        self._padding: Tensor | None = None  # what is kept, by the mask or else by the tags

        if emissions.dtype == torch.float64:
            table = table.double()
        if not emissions.is_floating_point():
            emissions = emissions.to(table.dtype)
        emissions = self.arranged(emissions)
        if mask is None:
            kept = torch.ones_like(emissions[:, :, 0], dtype=torch.bool)
        else:
            kept = self._padding = self._flags(mask, "mask", 2)
        self.batch = Batch(emissions, self._moved(table), kept)
        if allowed is not None:
            self.batch = self.batch.restricted(self._flags(allowed, "allowed", 3))

    def arranged(self, tensor: Tensor) -> Tensor:
        """Convert a tensor from the caller's order of dimensions to batch first, or back."""
        return tensor if self._batch_first else tensor.transpose(0, 1)

    def read_tags(self, tags: Tensor) -> Tensor:
        """Check and convert the tags, and mask the batch's positions whose tag is MASKED."""
        if len(_shape(tags, "tags")) == 3 and tags.dtype == torch.bool:
            return self._flags(tags, "tags", 3)
        tags = self._checked(tags, "tags", 2)
        if tags.dtype == torch.bool or tags.is_floating_point() or tags.is_complex():
            raise ValueError(f"tags must be integers, or booleans for each tag, not {tags.dtype}")
        tags = tags.long()
        emissions, table, kept = self.batch
        self.batch = Batch(emissions, table, kept & (tags != MASKED))
        if self._padding is None:
            self._padding = self.batch.kept
        return tags

    def has_faults(self, results: Tensor) -> bool:
        """Tell whether any result is NaN, and refuse what `checked_batch` refuses.

        The host waits for the device only once.
        """
        total = results.detach().sum() if results.ndim else results
        for flags in self._numeric_flags.values():
            total = torch.where((flags != flags.bool()).any(), torch.nan, total.detach())
        if (is_transposed := self._is_transposed()) is not None:
            total = torch.where(is_transposed, torch.nan, total.detach())
        if not math.isnan(total.item()):
            return False
        self.checked_batch()
        return True

    def checked_batch(self) -> Batch:
        """Return the batch, after checking its flags and the order of its dimensions."""
        for name, flags in self._numeric_flags.items():
            if (flags != flags.bool()).any():
                raise ValueError(f"{name} must hold only booleans, or 0 and 1")
        if self._is_transposed():
            raise ValueError(
                "the padding shows that the batch is the first dimension, but by default the layer "
                "takes (length, batch); pass batch_first=True, or batch_first=False if the masked "
                "positions are holes"
            )
        return self.batch

    def _is_transposed(self) -> Tensor | None:
        """Tell whether the padding is on the right only when transposed, or None if it is moot."""
        if self._batch_first is not None or (kept := self._padding) is None:
            return None
        has_holes = (kept[:, 1:] > kept[:, :-1]).any()
        # Read the other way, each column is a sequence, which must begin in the first row.
        return has_holes & (kept[1:] <= kept[:-1]).all() & kept[:1].all()

    def _flags(self, tensor: Tensor, name: str, ndim: int) -> Tensor:
        tensor = self._checked(tensor, name, ndim)
        if tensor.dtype == torch.bool:
            return tensor
        self._numeric_flags[name] = tensor
        return tensor.bool()

    def _checked(self, tensor: Tensor, name: str, ndim: int) -> Tensor:
        if (shape := _shape(tensor, name)) != self._shape[:ndim]:
            raise ValueError(f"{name} must have shape {self._shape[:ndim]}, not {shape}")
        return self.arranged(self._moved(tensor))

    def _moved(self, tensor: Tensor) -> Tensor:
        """Move a tensor only if necessary, since `to` ties a traced graph to one device."""
        return tensor if tensor.device == self._device else tensor.to(self._device)


def _shape(value: Any, name: str) -> tuple[int, ...]:
    if not isinstance(value, Tensor):
        raise ValueError(f"{name} must be a tensor, not {type(value).__name__}")
    if torch.jit.is_tracing():  # sizes are then tensors; these serve only to check the example
        with warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning):
            return tuple(map(int, value.shape))
    return tuple(value.shape)


def checked_potentials(batch: Batch) -> Potentials:
    """Convert a batch for the engine, or name a score that the engine cannot take."""
    emissions, table, kept = (x.detach().cpu() for x in batch)
    scores = emissions.to(table.dtype)[kept].numpy()
    if (is_wrong := ~(scores < batch.score_limit())).any():
        where = _place(kept.numpy(), is_wrong.any(axis=1).argmax())
        raise ValueError(f"emissions hold NaN, +inf or a huge number at {where}")
    weights, lengths = table.numpy(), kept.sum(1).numpy()
    n_jobs = threads_for(*scores.shape)
    return potentials_of(Chain(scores, weights[:-2], weights[-2], weights[-1], lengths, n_jobs))


def require_paths(batch: Batch) -> None:
    """Say why decoding failed."""
    potentials = checked_potentials(batch)
    potentials.require_paths(potentials.log_partition() == -np.inf)
    raise ValueError("the scores are so far below 0 that their sums overflow; use -inf to forbid")


def require_likelihood(batch: Batch, tags: Tensor, forbidden: Bools | None) -> None:
    """Say why the loss is NaN. In mixed precision an overflow passes: a loss scaler must see it."""
    kept = batch.kept.numpy(force=True)
    if tags.dtype != torch.bool:
        _require_legal(tags.numpy(force=True)[kept], kept, batch.table.shape[1], forbidden)
    emissions, table, is_kept = (x.detach().cpu() for x in batch)
    if is_half := emissions.dtype == torch.float16:  # here -inf may be an overflow too
        emissions = emissions.masked_fill(emissions == -torch.inf, 0)
    try:
        potentials = checked_potentials(Batch(emissions, table, is_kept))
    except ValueError as error:
        if is_half or _is_autocasting(batch.emissions.device.type):
            return
        raise ValueError(f"{error}; for a NaN loss instead, set validate=False") from None
    gold = tags.numpy(force=True)[kept]
    if tags.dtype == torch.bool:
        scores = potentials.restricted(gold).log_partition()
    else:
        scores = potentials.path_scores(gold)
    if scores.min(initial=0) == -np.inf:
        raise _impossible(f"sequence {scores.argmin()}")


def _is_autocasting(device: str) -> bool:
    return torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)


def _require_legal(path: Ints, kept: Bools, k: int, forbidden: Bools | None) -> None:
    if len(wrong := np.flatnonzero((path < 0) | (path >= k))):
        row = wrong[0]
        raise ValueError(f"the tag at {_place(kept, row)} is {path[row]}, not 0 to {k - 1}")
    if forbidden is not None:
        previous, is_last = neighbours(offsets_of(kept.sum(axis=1)), path, k)
        if (is_broken := forbidden[previous, path] | (is_last & forbidden[path, k])).any():
            raise _impossible(_place(kept, is_broken.argmax()))


def _impossible(where: str) -> ValueError:
    return ValueError(f"the tags break the constraints, or score -inf, at {where}")


def _place(kept: Bools, row: int | np.integer[Any]) -> str:
    return "sequence {}, position {}".format(*np.argwhere(kept)[row])
