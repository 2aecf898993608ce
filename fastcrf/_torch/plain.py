"""The back end "torch": plain tensor operations, for any device and for export.

Nothing here branches on a value, or on a size that an exported graph may vary, and nothing needs
float64 unless the batch has it. Tensors have the position first.
"""

import torch
from torch import Tensor

from fastcrf._torch.backend import FAILED, MASKED, Batch, Gradient
from fastcrf._torch.loops import states_of

_PAIRS_AT_ONCE = 1 << 22  # numbers


def _finite_max(logs: Tensor, dim: int) -> Tensor:
    """Find the maximum, or 0 if that is -inf, so that subtracting it gives no NaN."""
    top = logs.detach().amax(dim, keepdim=True)
    return top.masked_fill(top == float("-inf"), 0.0)


def _log_sum(logs: Tensor, dim: int) -> Tensor:
    """Compute `logsumexp`, with a gradient of 0 where all is -inf. Other totals are at least 1."""
    top = logs.detach().amax(dim, keepdim=True)
    total = (logs - top.masked_fill(top == float("-inf"), 0.0)).exp().sum(dim, keepdim=True)
    return (total.clamp(min=0.5).log() + top).squeeze(dim)


def _sum_step(alpha: Tensor, row: Tensor, transitions: Tensor) -> Tensor:
    """α_j(b) = log Σ_a exp[α_{j−1}(a) − max α_{j−1} + T(a, b)] + scores_j(b)"""
    return _log_sum((alpha - _finite_max(alpha, 1)).unsqueeze(2) + transitions, 1) + row


def _back_step(beta: Tensor, row: Tensor, transitions: Tensor) -> Tensor:
    """β_{j−1}(a) = log Σ_b exp[T(a, b) + scores_j(b) + β_j(b)], up to a constant."""
    onward = beta + row
    return _log_sum((onward - _finite_max(onward, 1)).unsqueeze(1) + transitions, 2)


def _max_step(delta: Tensor, row: Tensor, transitions: Tensor) -> Tensor:
    """δ_j(b) = max_a [δ_{j−1}(a) − max δ_{j−1} + T(a, b)] + scores_j(b)"""
    return ((delta - _finite_max(delta, 1)).unsqueeze(2) + transitions).amax(1) + row


def _trace_step(following: Tensor, delta: Tensor, into: Tensor) -> Tensor:
    """s_j = argmax_a [δ_j(a) + T(a, s_{j+1})], where into[b, a] = T(a, b)."""
    return (delta + into.index_select(0, following)).argmax(1)


class _Aligned:
    """A batch with each sequence's kept positions moved to the front, and their maxima removed."""

    def __init__(self, batch: Batch) -> None:
        # Two more masked positions leave every loop a step to take, even at a length of 0.
        kept = _extended(batch.kept.long())
        ranks = kept.cumsum(0)
        self.lengths = kept.sum(0)
        positions = torch.ones_like(kept).cumsum(0) - 1
        self.is_kept = positions < self.lengths
        self.is_last = positions == self.lengths - 1
        self._places = torch.where(kept > 0, ranks - 1, self.lengths + positions - ranks)
        self._sources = positions.scatter(0, self._places, positions)
        self._mirror = torch.where(self.is_kept, self.lengths - 1 - positions, positions)

        table, limit = batch.table, batch.score_limit()
        self.table = table
        self.transitions, self.start, self.end = table[:-2], table[-2], table[-1]
        rows = _take(_extended(batch.emissions.to(table.dtype)), self._sources)
        rows = rows.masked_fill(~self.is_kept.unsqueeze(2), 0.0)
        bound = table.new_full((), limit)
        self._is_invalid = (~(rows < bound)).sum(2).sum(0) + (~(table < bound)).sum() > 0
        self.tops = _finite_max(rows, 2)
        self.rows = rows - self.tops

    def align(self, tags: Tensor) -> Tensor:
        return _extended(tags).gather(0, self._sources).masked_fill(~self.is_kept, 0)

    def mirrored(self, rows: Tensor) -> Tensor:
        """Reverse the rows of each sequence."""
        return _take(rows, self._mirror)

    def restore(self, rows: Tensor, is_failed: Tensor, failed: float, masked: float) -> Tensor:
        """Put rows back in the batch's own places, with these values where there is no result."""
        rows = rows.masked_fill(is_failed.unsqueeze(1), failed)
        rows = rows.masked_fill(~self.is_kept.unsqueeze(2), masked)
        return _take(rows, self._places)[:-2].transpose(0, 1).contiguous()

    def forward(self, maximise: bool = False) -> Tensor:
        """Compute α or δ, with the maxima of the earlier rows subtracted from each row."""
        first = self.start + self.rows[0]
        step = _max_step if maximise else _sum_step
        later = states_of(step, first, self.rows[1:], self.transitions)
        return torch.cat([first.unsqueeze(0), later])

    def backward(self) -> Tensor:
        last = self.end + torch.zeros_like(self.rows[0])
        earlier = states_of(_back_step, last, self.mirrored(self.rows)[:-1], self.transitions)
        return self.mirrored(torch.cat([last.unsqueeze(0), earlier]))

    def total(self, terms: Tensor) -> Tensor:
        """Sum each sequence's terms over its positions. A failed sequence gets NaN."""
        totals = terms.masked_fill(~self.is_kept, 0.0).sum(0)
        is_failed = (self._is_invalid & (self.lengths > 0)) | ~(totals.abs() < torch.inf)
        return totals.masked_fill(is_failed, torch.nan)

    def log_z_terms(self, alpha: Tensor) -> Tensor:
        """Compute each position's share of log Z, without `tops`."""
        return torch.where(self.is_last, _log_sum(alpha + self.end, 2), alpha.detach().amax(2))


def _extended(padded: Tensor) -> Tensor:
    """Put the position first, and append two positions of zeros."""
    return torch.nn.functional.pad(padded, [0, 0] * (padded.dim() - 2) + [0, 2]).transpose(0, 1)


def _take(rows: Tensor, positions: Tensor) -> Tensor:
    return rows.gather(0, positions.unsqueeze(2).expand(-1, -1, rows.size(2)))


def _values(chain: _Aligned, alpha: Tensor, tags: Tensor | None) -> Tensor:
    """Compute score(tags) − log Z, subtracting at each position, where both are still small."""
    if tags is None:
        return -chain.total(chain.log_z_terms(alpha) + chain.tops.squeeze(2))
    given = chain.align(tags)
    path = given.clamp(min=0).masked_fill(given >= chain.table.size(1), 0)
    steps = torch.cat([chain.start[path[:1]], chain.transitions[path[:-1], path[1:]]])
    scores = chain.rows.gather(2, path.unsqueeze(2)).squeeze(2) + steps
    scores = scores + chain.end[path].masked_fill(~chain.is_last, 0.0)
    return chain.total((scores - chain.log_z_terms(alpha)).masked_fill(path != given, torch.nan))


def log_likelihoods(batch: Batch, tags: Tensor | None) -> Tensor:
    chain = _Aligned(batch)
    return _values(chain, chain.forward(), tags)


def gradient(batch: Batch, tags: Tensor | None, weights: Tensor | None) -> Gradient:
    chain = _Aligned(batch)
    alpha = chain.forward()
    values = _values(chain, alpha, tags)
    factors = (0 * values + (1 if weights is None else weights)).unsqueeze(1)  # NaN if it failed
    is_masked = ~chain.is_kept.unsqueeze(2)
    expected = ((alpha + chain.backward()).softmax(2) * factors).masked_fill(is_masked, 0)

    # q_j(a, b) = p(s_j = b) p(s_{j−1} = a | s_j = b), a few positions at a time.
    k = chain.table.size(1)
    pairs = torch.zeros_like(chain.transitions)
    before, after = alpha[:-1].reshape(-1, k, 1), expected[1:].reshape(-1, 1, k)
    size = max(_PAIRS_AT_ONCE // (k * k), 1)
    for logs, marginals in zip(before.split(size), after.split(size), strict=True):
        pairs -= ((logs + chain.transitions).softmax(1).nan_to_num(0) * marginals).sum(0)

    rows = -expected
    if tags is not None:
        path = chain.align(tags).clamp(0, k - 1)
        each = factors.expand_as(is_masked).masked_fill(is_masked, 0)
        rows.scatter_add_(2, path.unsqueeze(2), each)
        pairs.index_put_((path[:-1], path[1:]), each[1:].squeeze(2), accumulate=True)
    ends = rows.masked_fill(~chain.is_last.unsqueeze(2), 0).sum((0, 1))
    table = torch.cat([pairs, torch.stack([rows[0].sum(0), ends])])
    return Gradient(values.sum(), chain.restore(rows, values.isnan(), torch.nan, 0.0), table)


def marginals(batch: Batch) -> Tensor:
    chain = _Aligned(batch)
    alpha = chain.forward()
    is_failed = chain.total(chain.log_z_terms(alpha)).isnan()
    return chain.restore((alpha + chain.backward()).softmax(2), is_failed, torch.nan, 0.0)


def viterbi(batch: Batch) -> Tensor:
    chain = _Aligned(batch)
    delta = chain.mirrored(chain.forward(maximise=True))
    closing = delta[0] + chain.end
    last = closing.argmax(1)
    earlier = states_of(_trace_step, last, delta[1:], chain.transitions.t().contiguous())
    path = chain.mirrored(torch.cat([last.unsqueeze(0), earlier]).unsqueeze(2))
    is_failed = chain.total(closing.amax(1).expand_as(chain.is_last) * chain.is_last).isnan()
    return chain.restore(path, is_failed, FAILED, MASKED).squeeze(2)
