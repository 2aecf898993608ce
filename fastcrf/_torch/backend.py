"""What every back end takes and gives.

A back end never raises because of a tensor's values, since that would make the host wait for the
device. It marks each *failed* sequence instead: one with a score that is NaN, +inf or huge, with
no possible labelling, or with tags that are out of range or impossible.
"""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fastcrf._core.limits import MAX_SCORE

MASKED = -100  # as a tag, and in a path
FAILED = -1  # in a path


class Batch(NamedTuple):
    """Padded sequences, all on one device. Results have the precision of `table`."""

    emissions: Tensor  # (sequences, length, k), of any floating type and any strides
    table: Tensor  # (k + 2, k), float32 or float64: the transitions, then start, then end
    kept: Tensor  # (sequences, length) booleans; any other position is as if deleted

    def score_limit(self) -> float:  # PyTorch 2.7 cannot export a named tuple's property
        return MAX_SCORE[64 if self.table.dtype == torch.float64 else 32]

    def restricted(self, allowed: Tensor) -> "Batch":
        """Return this batch with every tag forbidden that is not `allowed` at its position."""
        return Batch(torch.where(allowed, self.emissions, -torch.inf), self.table, self.kept)


class Gradient(NamedTuple):
    """The sum of the log-likelihoods, and the gradient of their weighted sum."""

    total: Tensor
    emissions: Tensor
    table: Tensor


class Backend(Protocol):
    """A module of these functions. Results are new, contiguous tensors on the batch's device.

    Tags are int64 in the shape of `kept`. With None in their place, a value is just −log Z.
    """

    def log_likelihoods(self, batch: Batch, tags: Tensor | None) -> Tensor:
        """Compute score(tags) − log Z for each sequence: 0 if it is empty, and NaN if it failed."""

    def gradient(self, batch: Batch, tags: Tensor | None, weights: Tensor | None) -> Gradient:
        """Compute observed less expected counts. A failed sequence adds NaN to both gradients."""

    def marginals(self, batch: Batch) -> Tensor:
        """Compute the marginals: 0 where masked, and otherwise NaN in a failed sequence."""

    def viterbi(self, batch: Batch) -> Tensor:
        """Find the best tags: MASKED where masked, and otherwise FAILED in a failed sequence."""
