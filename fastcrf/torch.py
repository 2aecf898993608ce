"""A CRF layer for PyTorch, with pytorch-crf's interface, on fastcrf's engine.

It computes on the CPU; tensors on another device are copied there and back.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence, Set
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastcrf._chain.chain import Chain, potentials_of
from fastcrf._chain.potentials import Decoding, Potentials
from fastcrf._core.arrays import offsets_of
from fastcrf._core.limits import MAX_LABELS, MAX_SCORE, whole_number
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._labels.constraints import check_option, forbidden_by
from fastcrf._labels.values import distinct_labels

__all__ = ["CRF"]

_IGNORED = -100
_WORTH_THREADS = 10**8  # multiply-adds; PyTorch's own threads spin for a while after each operation
_REDUCTIONS = ("none", "sum", "mean", "token_mean")


def _tensor(value: Any, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise ValueError(f"{name} must be a tensor, not {type(value).__name__}")
    return value


class _Batch:
    """The positions that count, stacked sequence by sequence into `Potentials`."""

    def __init__(
        self, layer: CRF, emissions: Tensor, mask: Tensor | None, tags: Any = None
    ) -> None:
        k = layer.num_tags
        if _tensor(emissions, "emissions").ndim != 3 or emissions.shape[2] != k:
            raise ValueError(
                f"emissions must have three dimensions, the last {k}, not {tuple(emissions.shape)}"
            )
        self._batch_first, self._shape = layer.batch_first, tuple(emissions.shape)
        weights = layer.transitions, layer.start_transitions, layer.end_transitions
        is_double = torch.float64 in (emissions.dtype, layer.transitions.dtype)
        self.dtype = torch.float64 if is_double else torch.float32
        rows = self.host(emissions.detach().to(self.dtype), "emissions", 3)
        self.kept = np.ones(rows.shape[:2], bool) if mask is None else self.flags(mask, "mask", 2)
        if tags is not None:
            tags = self.host(tags, "tags", 2)
            self.kept = self.kept & (tags != _IGNORED)
        self.lengths = self.kept.sum(axis=1)
        self.offsets = offsets_of(self.lengths)
        scores = self.stack(rows)
        if not scores.max(initial=0) < MAX_SCORE[8 * scores.itemsize]:
            row = int((~(scores < MAX_SCORE[8 * scores.itemsize])).any(axis=1).argmax())
            raise ValueError(f"emissions hold NaN, +inf or a huge number at {self.place(row)}")
        table, start, end = (w.detach().to("cpu", self.dtype, copy=True).numpy() for w in weights)
        self._forbidden = forbidden = layer._forbidden
        if forbidden is not None:
            table[forbidden[:k, :k]] = start[forbidden[k, :k]] = end[forbidden[:k, k]] = -np.inf
        n_jobs = torch.get_num_threads() if scores.size * k > _WORTH_THREADS else 1
        self.potentials = potentials_of(Chain(scores, table, start, end, self.lengths, n_jobs))
        self.path: Any = None if tags is None else self._check(self.stack(tags), k)

    def host(self, tensor: Tensor, name: str, ndim: int) -> Any:
        """An array with the batch first."""
        shape = self._shape[:ndim]
        if tuple(tensor.shape) != shape:
            raise ValueError(f"{name} must have shape {shape}, not {tuple(tensor.shape)}")
        array = tensor.detach().cpu().numpy()
        return array if self._batch_first else array.swapaxes(0, 1)

    def flags(self, tensor: Tensor, name: str, ndim: int) -> Any:
        """A copy, since the caller may change it before the backward pass."""
        if _tensor(tensor, name).dtype != torch.bool and (tensor != tensor.bool()).any():
            raise ValueError(f"{name} must hold only booleans, or 0 and 1")
        return self.host(tensor.bool(), name, ndim).copy()

    def stack(self, array: Any) -> Any:
        if self.offsets[-1] == self.kept.size:  # a plain copy is far quicker than a mask
            return array.copy().reshape(self.kept.size, *array.shape[2:])
        return array[self.kept]

    def spread(self, rows: Floats) -> Tensor:
        """Back in the shape of the emissions, with zeros where nothing counts."""
        if len(rows) == self.kept.size:
            out = rows.reshape(*self.kept.shape, rows.shape[1])
        else:
            out = np.zeros((*self.kept.shape, rows.shape[1]), rows.dtype)
            out[self.kept] = rows
        return torch.from_numpy(out if self._batch_first else out.swapaxes(0, 1))

    def place(self, row: int) -> str:
        return "sequence {}, position {}".format(*np.argwhere(self.kept)[row])

    def impossible(self, s: int) -> str:
        first, stop, where = *self.offsets[s : s + 2], f"sequence {s}"
        if self.path is not None and self._forbidden is not None:
            path, edge = self.path[first:stop], [self._shape[2]]
            if (broken := self._forbidden[np.append(edge, path), np.append(path, edge)]).any():
                where = self.place(min(first + broken.argmax(), stop - 1))
        return f"the tags break the constraints, or score -inf, at {where}"

    def _check(self, path: Ints, k: int) -> Ints:
        if path.dtype.kind not in "iu":
            raise ValueError(f"tags must be integers, or booleans for each tag, not {path.dtype}")
        if len(wrong := np.flatnonzero((path < 0) | (path >= k))):
            row = wrong[0]
            raise ValueError(f"the tag at {self.place(row)} is {path[row]}, not 0 to {k - 1}")
        return path.astype(np.int64)

    def within(self, allowed: Tensor | None, name: str = "allowed") -> Potentials:
        if allowed is None:
            return self.potentials
        return self.potentials.restricted(self.stack(self.flags(allowed, name, 3)))


class _LogLikelihood(torch.autograd.Function):
    """Its gradient is the counts under the tags minus the counts that the model expects."""

    @staticmethod
    def forward(ctx: Any, batch: _Batch, clamped: Potentials | None, *inputs: Tensor) -> Tensor:
        ctx.batch, ctx.clamped, ctx.devices = batch, clamped, [x.device for x in inputs]
        scores = (
            batch.potentials.path_scores(batch.path) if clamped is None else clamped.log_partition()
        )
        if scores.min(initial=0) == -np.inf:
            raise ValueError(batch.impossible(int(scores.argmin())))
        values = torch.from_numpy(scores - batch.potentials.log_partition())
        return values.to(inputs[0].device, batch.dtype)

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # or else second derivatives would be silently 0
            raise RuntimeError("fastcrf.torch.CRF has no second derivatives; drop create_graph")
        batch, weights = ctx.batch, slopes.to("cpu", torch.float64).numpy()
        with np.errstate(invalid="ignore", over="ignore"):  # a loss scaler looks for these itself
            rows, pairs = batch.potentials.expected_counts(-weights, with_marginals=True)
            if ctx.clamped is None:
                _add_gold(rows, pairs, batch, weights)
            else:
                more = ctx.clamped.expected_counts(weights, with_marginals=True)
                rows, pairs = rows + more[0], pairs + more[1]
            filled: Bools = batch.lengths > 0
            start = rows[batch.offsets[:-1][filled]].sum(axis=0)
            end = rows[batch.offsets[1:][filled] - 1].sum(axis=0)
        gradients = batch.spread(rows), *map(torch.from_numpy, (pairs, start, end))
        return None, None, *(g.to(device) for g, device in zip(gradients, ctx.devices, strict=True))


def _add_gold(rows: Floats, pairs: Floats, batch: _Batch, weights: Floats) -> None:
    path, each, k = batch.path, np.repeat(weights, batch.lengths), len(pairs)
    rows.reshape(-1)[np.arange(0, rows.size, k) + path] += each
    each[batch.offsets[:-1][batch.lengths > 0]] = 0  # no step leads into a first position
    pairs += np.bincount(path[:-1] * k + path[1:], each[1:], k * k).reshape(k, k)


class CRF(torch.nn.Module):
    """A linear-chain CRF over scores that a network gives.

    Emissions have shape (length, batch, num_tags), or with `batch_first` (batch, length, num_tags).
    A mask has their first two dimensions; where it is 0, the position is as if deleted.

    Parameters
    ----------
    num_tags : int
    batch_first : bool
    constraints : {"BIO", "BIOES", "BMES", "BILOU"} or set of pairs, optional
        As for `fastcrf.CRF`. They are no part of the `state_dict`.
    labels : list, optional
        The name of each tag, to which `constraints` refers; by default, its number.

    Attributes
    ----------
    start_transitions, end_transitions, transitions : torch.nn.Parameter
        The last is indexed [previous, next].
    """

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = False,
        *,
        constraints: str | Collection[tuple[Any, Any]] | None = None,
        labels: Sequence[Any] | None = None,
    ) -> None:
        super().__init__()
        self.num_tags, self.batch_first = whole_number(num_tags, "num_tags", 1), batch_first
        if isinstance(labels, Mapping | Set):
            raise ValueError("labels must be a list, in the order of the tags' numbers")
        given = range(min(num_tags, MAX_LABELS + 1)) if labels is None else labels
        names = distinct_labels(list(given), "labels", MAX_LABELS)
        if len(names) != num_tags or (isinstance(constraints, str) and labels is None):
            raise ValueError(f"labels must name each of the {num_tags} tags")
        self._forbidden = forbidden_by(check_option(constraints), names)
        self.start_transitions = torch.nn.Parameter(torch.empty(num_tags))
        self.end_transitions = torch.nn.Parameter(torch.empty(num_tags))
        self.transitions = torch.nn.Parameter(torch.empty(num_tags, num_tags))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly from −0.1 to 0.1."""
        for parameter in self.start_transitions, self.end_transitions, self.transitions:
            torch.nn.init.uniform_(parameter, -0.1, 0.1)

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"

    def forward(
        self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum"
    ) -> Tensor:
        """Compute the log-likelihood of the tags. Its negative is the loss.

        Parameters
        ----------
        emissions : Tensor
        tags : Tensor
            Integers in the shape of the mask, where -100 masks a position. Or, for tags that are
            only partly known, booleans in the shape of the emissions that mark the candidates.
        mask : Tensor, optional
        reduction : {"sum", "mean", "token_mean", "none"}
            Over the batch; the means are by sequences, and by the positions that count.

        Returns
        -------
        Tensor
            float32, or float64 if the emissions or parameters are.
        """
        if reduction not in _REDUCTIONS:
            raise ValueError(f"reduction must be one of {_REDUCTIONS}, not {reduction!r}")
        is_partial = _tensor(tags, "tags").ndim == 3 and tags.dtype == torch.bool
        batch = _Batch(self, emissions, mask, None if is_partial else tags)
        clamped = batch.within(tags, "tags") if is_partial else None
        weights = self.transitions, self.start_transitions, self.end_transitions
        values = _LogLikelihood.apply(batch, clamped, emissions, *weights)
        if reduction in ("none", "sum"):
            return values if reduction == "none" else values.sum()
        return values.sum() / max(len(values) if reduction == "mean" else int(batch.offsets[-1]), 1)

    def decode(
        self, emissions: Tensor, mask: Tensor | None = None, *, allowed: Tensor | None = None
    ) -> list[list[int]]:
        """Find the most probable tags.

        Parameters
        ----------
        emissions, mask : Tensor
        allowed : Tensor, optional
            Booleans in the shape of the emissions: the tags that each position is held to.

        Returns
        -------
        list of lists of int
            For each sequence, a tag for each position that is not masked.
        """
        batch = _Batch(self, emissions, mask)
        path, ends = batch.within(allowed).viterbi().path.tolist(), batch.offsets.tolist()
        return [path[a:b] for a, b in itertools.pairwise(ends)]

    def decode_nbest(
        self,
        emissions: Tensor,
        n: int,
        mask: Tensor | None = None,
        *,
        allowed: Tensor | None = None,
    ) -> list[list[Decoding]]:
        """Find the `n` most probable taggings of each sequence.

        Parameters
        ----------
        emissions, mask, allowed
            As for `decode`.
        n : int

        Returns
        -------
        list of lists of Decoding
            Best first. `path` is a list of tags, and `score` the log of its probability.
        """
        potentials = _Batch(self, emissions, mask).within(allowed)
        return potentials.likeliest(n, lambda _, path: path.tolist())

    def marginals(
        self, emissions: Tensor, mask: Tensor | None = None, *, allowed: Tensor | None = None
    ) -> Tensor:
        """Compute the probability of each tag at each position. No gradient flows through it.

        Parameters
        ----------
        emissions, mask, allowed
            As for `decode`.

        Returns
        -------
        Tensor
            In the shape of the emissions, with zeros where masked.
        """
        batch = _Batch(self, emissions, mask)
        return batch.spread(batch.within(allowed).marginals()).to(emissions.device)
