"""A chain whose stays have a distribution of their own: a hidden semi-Markov model."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastcrf._core.limits import require_memory
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._hmm.chains.transitions import Transitions
from fastcrf._hmm.data.record import first_rows
from fastcrf._hmm.families.base import UNITLESS, Factor, Family, MStepSettings, NumPyUpdate
from fastcrf._hmm.families.negative_binomial import NegativeBinomial
from fastcrf._hmm.families.poisson import Poisson, PoissonRegression
from fastcrf._hmm.families.scalar import Scalar
from fastcrf._hmm.parameters import Param
from fastcrf._kernels.hmm.updates import Update, logs, stationary_start
from fastcrf._kernels.stays.durations import Stay

PREFIX = "duration."
_FADED = 45  # in logs: a tail this far below a probability adds nothing to it
_LONGEST_TAIL = 1 << 16  # stays that are tabulated beyond those asked for
_NOISE = 1e-9  # what is left of a total after the table, and may be only rounding
_FIRST_STAYS = 1.5, 30  # the range of the mean stays that a start draws


@dataclass(frozen=True, eq=False)
class Durations(Transitions):
    """A stay lasts 1 + a count from `family`, and "transmat" then draws another state.

    The last stay is censored. The first begins at the first row or, if the chain is stationary, is
    what remains of a stay in equilibrium.
    """

    family: Family = field(kw_only=True)

    is_exact = False

    def __post_init__(self) -> None:
        family = self.family
        is_plain = isinstance(family, Poisson | NegativeBinomial) and not any(family._terms())
        if not is_plain or getattr(family, "_has_prior", False):
            raise ValueError(
                "durations must be emissions.Poisson() or emissions.NegativeBinomial(), without a "
                f"regression or a prior, not {family!r:.60}"
            )

    @functools.cached_property
    def _worker(self) -> Scalar:
        if isinstance(self.family, Poisson):
            return PoissonRegression(shared=self.family.shared)
        assert isinstance(self.family, Scalar)
        return self.family

    @functools.cached_property
    def factor(self) -> Factor:
        """The family of the stays, on its slots."""
        own = {name: self.slots[PREFIX + name] for name in self._worker._domains}
        return Factor(self._worker, (), (), self.k, own)

    def params(self, k: int) -> dict[str, Param]:
        if k < 2:
            raise ValueError("durations need at least two states, since a stay ends in another")
        own = {PREFIX + name: param for name, param in self._worker._params(k, 1).items()}
        return own | super().params(k)

    def check(self, name: str, value: Floats) -> None:
        if name == "transmat" and (value.diagonal() > 0).any():
            raise ValueError("with durations, the diagonal of transmat must be 0")

    def hold(self, theta: Floats, free: Bools) -> None:
        super().hold(theta, free)
        np.fill_diagonal(self.slots["transmat"].stored(free), False)

    def mean_stays(self, theta: Floats) -> Floats:
        return 1 + next(iter(self.factor.params(theta).values()))

    def long_run_shares(self, theta: Floats, start: Floats | None = None) -> Floats:
        times = super().long_run_shares(theta, start) * self.mean_stays(theta)
        return times / times.sum()

    def log_shares(self, theta: Floats, longest: int, depth: float = _FADED) -> Floats:
        """Return log P(stay = d) by state and d − 1, until it is `depth` below the `longest`'s."""
        factor, more = self.factor, 64
        while True:
            require_memory(200 * factor.k * (longest + more), "a table of stays", "pass fewer rows")
            counts = np.arange(longest + more, dtype=float)[:, None]
            found = factor.family._logs(counts, factor.params(theta), factor.k)
            if more >= _LONGEST_TAIL or (found[:, -1] < found[:, longest - 1] - depth).all():
                return found
            more *= 4

    def tables(self, theta: Floats, longest: int, depth: float = _FADED) -> Floats:
        """Return the tables of `Stay`, without the start, for sequences of at most this length."""
        inner, means = self.log_shares(theta, longest, depth), self.mean_stays(theta)
        first, only = inner, (last := _tail_sums(inner))
        if self.stationary:  # r rows remain with the probability P(stay ≥ r) / mean
            first = last - np.log(means)[:, None]
            only = _tail_sums(first)
        steepest = np.maximum.accumulate(np.diff(inner)[:, ::-1], axis=1)[:, ::-1]
        bound = np.zeros_like(inner)
        np.cumsum(steepest, axis=1, out=bound[:, 1:])
        return np.array([inner, last, first, only, bound])

    def stay_statistics(self, theta: Floats, tables: Floats, counts: Floats) -> Any:
        """Return the family's statistics, from the expected stays of each kind.

        A stay that is known only to reach some length is shared among all that do.
        """
        inner, last, first, only = tables[: Stay.BOUND]
        firsts = counts[Stay.FIRST] + _shared_out(counts[Stay.ONLY], first, only)
        whole, cut = counts[Stay.INNER], counts[Stay.LAST]
        lengths = np.arange(1.0, inner.shape[1] + 1)
        if self.stationary:
            # The start and the first stay together are over Σ ν_b mean_b, for the shares ν of the
            # visits. The derivative of that sum's log takes these stays away.
            n_starts = firsts.sum() * self.slots["startprob"].view(theta)[:, None]
            relative = lengths / self.mean_stays(theta)[:, None]
            whole, cut = whole - n_starts * np.exp(inner) * (relative - 1), cut + firsts
        else:
            whole = whole + firsts
        weights, factor = whole + _shared_out(cut, inner, last), self.factor
        used = np.flatnonzero((abs(weights) > 1e-20 * weights.max()).any(axis=0))
        X = lengths[used, None] - 1
        return factor.family._statistics(X, weights[:, used], factor.params(theta), UNITLESS)

    def drawn_out(
        self, theta: Floats, visits: Ints, offsets: Ints, rng: np.random.Generator
    ) -> Ints:
        """Draw a stay for each state that the sequences visit, and return the rows' states."""
        factor, lengths, firsts = self.factor, np.diff(offsets), first_rows(offsets, 1)
        blank, params = np.zeros((len(visits), 1)), factor.params(theta)
        stays = 1 + factor.family._draw(blank, visits, params, rng)[:, 0]
        if self.stationary:
            shares = np.exp(self.tables(theta, lengths.max(initial=1))[Stay.FIRST])
            edges = shares.cumsum(axis=1)
            stays[firsts] = [1 + edges[b].searchsorted(rng.random()) for b in visits[firsts]]
        stays = np.minimum(stays, lengths.repeat(lengths))
        before = np.cumsum(stays) - stays
        before -= before[offsets[:-1].repeat(lengths)]
        return visits.repeat(np.clip(lengths.repeat(lengths) - before, 0, stays))

    def start(self, thetas: Floats, tables: Floats, given: Floats) -> None:
        """The stays are at first about geometric, as the tables would have them."""
        moves = tables * (1 - np.eye(tables.shape[-1]))
        leaving = moves.sum(axis=2, keepdims=True)
        super().start(thetas, moves / leaving, given)
        means, factor = np.clip(1 / leaving.ravel(), *_FIRST_STAYS) - 1, self.factor
        values = self._worker._from_moments(means, means * (1 + means))
        factor.write(thetas, dict(zip(factor.slots, values, strict=True)))

    def moves_update(self, fitting: MStepSettings, extra: Floats | None) -> Update:
        return _StaysUpdate(self, fitting, super().moves_update(fitting, extra))


def _tail_sums(table: Floats) -> Floats:
    """Return the log sums from each entry on, with the probability that lies beyond the table."""
    rest = 1 - np.exp(table).sum(axis=1, keepdims=True)
    whole = np.hstack([table, logs(np.where(rest > _NOISE, rest, 0))])
    return np.logaddexp.accumulate(whole[:, ::-1], axis=1)[:, :0:-1]


def _shared_out(counts: Floats, table: Floats, tails: Floats) -> Floats:
    """Share the count of each length among the lengths from it on, as the table has them."""
    return np.exp(table + np.logaddexp.accumulate(logs(counts) - tails, axis=1))


class _StaysUpdate(Update):
    """The M-step of the moves, and then of the stays. Its counts are a row for each state.

    The row holds the starts in that state, the moves into it, and the family's statistics.
    """

    def __init__(self, chain: Durations, fitting: MStepSettings, moves: Update) -> None:
        super().__init__(None, 0)
        self._chain, self._moves = chain, moves
        self._stays = NumPyUpdate(chain.factor, UNITLESS, fitting)

    def clip_and_log_prior(self, theta: Floats) -> float:
        log_prior = self._stays.clip_and_log_prior(theta) + self._moves.clip_and_log_prior(theta)
        self._chain.complete(theta)
        return log_prior

    def maximise(self, new: Floats, old: Floats, counts: Floats) -> None:
        k, size = len(counts), 1 + len(self._chain.factor.slots)
        chain, visits = counts[:, : 1 + k].T.copy(), old.copy()
        if self._chain.stationary:  # the moves set the shares of the visits, and not of the time
            chain[0] -= chain[0].sum() * old[:k]
            visits[:k] = stationary_start(self._chain.slots["transmat"].view(old))
        self._moves.maximise(new, visits, chain)
        self._stays.maximise(new, old, counts[:, 1 + k :].reshape(k, size, size))
