"""`EStep`: a model on some data. It is the one way to densities, likelihoods and statistics."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastcrf._chain.lanes import NewKernel
from fastcrf._chain.per_thread import per_thread
from fastcrf._chain.potentials import Potentials
from fastcrf._core.arrays import offsets_of
from fastcrf._core.limits import require_memory
from fastcrf._core.threads import Team, even_ranges
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.record import Data
from fastcrf._hmm.families.base import Scale, Tables
from fastcrf._hmm.model import Model
from fastcrf._hmm.passes.forward_backward import Codes, ForwardBackward
from fastcrf._hmm.passes.tabulated import Tabulated
from fastcrf._hmm.passes.viterbi import n_calls, viterbi
from fastcrf._hmm.transitions import COEF, Logit, log_tables
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.updates import logs

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine


class Point(NamedTuple):
    """Parameters, and the same as each compiled factor's kernel takes them."""

    theta: Floats
    tables: Sequence[Tables]


class Expectation(NamedTuple):
    """A log-likelihood and the statistics of the M-step. Those of two partitions add up."""

    log_likelihood: float
    chain: Any = None  # the expected starts, and then the moves from each state
    moves: Any = None  # what their M-step needs, which with covariates is more than that
    factors: Sequence[Any] = ()

    def plus(self, other: Expectation) -> Expectation:
        total = self.log_likelihood + other.log_likelihood
        if self.chain is None or other.chain is None:
            return Expectation(total)
        factors = [a + b for a, b in zip(self.factors, other.factors, strict=True)]
        return Expectation(total, self.chain + other.chain, self.moves + other.moves, factors)


class EStep:
    """Of the model it reads only the structure; each method is given the parameters.

    A fit has `scales`. If it `keeps_buffers`, its passes share their memory.
    """

    def __init__(
        self,
        model: Model,
        data: Data,
        team: Team,
        scales: list[Scale] | None = None,
        keeps_buffers: bool = False,
    ) -> None:
        self.model, self.data, self.team, self.scales = model, data, team, scales
        self.k, self.engine, self._keeps_buffers = model.k, engine_for(64, model.k), keeps_buffers
        factors, blocks = model.factors, data.blocks
        self._kernels = {
            i: factor.family._kernel(self.engine, blocks[i])
            for i, factor in enumerate(factors)
            if factor.family._is_compiled
        }
        self._others = [i for i in range(len(factors)) if i not in self._kernels]
        self._tabulated: Tabulated | None = None
        self._count_rows: list[slice] = []
        if self._others:
            own = [factors[i] for i in self._others], [blocks[i] for i in self._others]
            self._tabulated = Tabulated(*own)

    def __reduce__(self) -> tuple[Any, ...]:  # another machine plans for its own build
        return EStep, (self.model, self.data, Team(1), self.scales)

    def __sizeof__(self) -> int:
        return self.data.__sizeof__()

    @functools.cached_property
    def passes(self) -> ForwardBackward:
        data, sizes = self.data, (self.k, self.model.work, self.team)
        return ForwardBackward(
            data.offsets,
            data.weights,
            *sizes,
            codes=self._codes(),
            keeps_buffers=self._keeps_buffers,
        )

    def _codes(self) -> Codes | None:
        """Return a code for each position, if the data comes as a short list of distinct rows."""
        blocks, tabulated = self.data.blocks, self._tabulated
        if self.data.allowed is not None:
            return None
        if len(blocks) == 1 and (places := blocks[0].places) is not None and tabulated is None:
            return Codes(blocks[0].values[:, 0], len(places))
        if not self._kernels and tabulated is not None and tabulated.codes is not None:
            return Codes(tabulated.codes, tabulated.n_rows)
        return None

    @property
    def is_compiled(self) -> bool:
        """Whether a whole pass is one call of a kernel."""
        return not self._others and self.data.covariates is None and self.passes.is_one_call

    # The emissions.

    def emissions(self, point: Point) -> NewKernel:
        """Return what makes the kernel of all the factors, restricted to the allowed states."""
        makers: list[NewKernel] = [
            functools.partial(make, *point.tables[i]) for i, make in self._kernels.items()
        ]
        if (tabulated := self._tabulated) is not None:
            densities = tabulated.logs(point.theta)
            if tabulated.codes is None:
                makers.append(functools.partial(self.engine.GivenEmissions, densities))
            else:
                makers.append(
                    functools.partial(self.engine.PatternEmissions, tabulated.codes, densities)
                )

        def make() -> Engine.Emissions:
            kernel = _product(self.engine, [maker() for maker in makers])
            if (allowed := self.data.allowed) is not None:
                kernel.restrict(allowed.codes, allowed.sets)
            return kernel

        return make

    def count_rows(self, point: Point) -> list[slice]:
        """Return the rows of the counts that belong to each compiled factor."""
        if not self._count_rows:
            sizes = [make(*point.tables[i]).n_counts for i, make in self._kernels.items()]
            ends = itertools.accumulate(sizes, initial=1 + self.k)
            self._count_rows = list(itertools.starmap(slice, itertools.pairwise(ends)))
        return self._count_rows

    def scores(self, make: NewKernel, low: int = 0, high: int | None = None) -> Floats:
        """Return the log densities of these positions."""
        out = self.new_rows((len(self.data) if high is None else high) - low)
        if (count := n_calls(len(out) * self.model.work, self.team)) == 1:
            self.engine.Decoder(make()).scores(low, out)
            return out
        decoder = per_thread(lambda: self.engine.Decoder(make()))
        ranges = even_ranges(0, len(out), count)
        self.team.map(lambda r: decoder().scores(low + r[0], out[r[0] : r[1]]), ranges)
        return out

    def new_rows(self, n: int) -> Floats:
        what = f"a table of {n:,} positions and {self.k} states"
        require_memory(8 * int(n) * self.k, what, "pass fewer positions at a time")
        return np.empty((n, self.k))

    # Inference.

    def _chain(self, theta: Floats) -> tuple[Floats, Floats]:
        return theta[: self.k], theta[self.k : self.k * (1 + self.k)].reshape(self.k, self.k)

    def potentials(self, theta: Floats, make: NewKernel, n_jobs: int | None = 1) -> Potentials:
        """Return the whole lattice, with a table for each move if they have covariates."""
        start, tables = map(logs, self._chain(theta))
        if self.data.covariates is not None:
            tables = log_tables(self.model.slots[COEF].view(theta), self._entered)
        offsets = self.data.offsets
        return Potentials(self.scores(make), tables, start, np.zeros(self.k), offsets, n_jobs)

    def log_likelihoods(
        self, point: Point, posteriors: Floats | None = None, last: Floats | None = None
    ) -> Floats:
        """Return each sequence's. It fills the `posteriors` of all positions, or of the `last`."""
        make = self.emissions(point)
        if self.data.covariates is None:
            chain = self._chain(point.theta)
            return self.passes.run(*chain, make, posteriors=posteriors, last=last)[0]
        potentials = self.potentials(point.theta, make, self.team.size)
        if posteriors is None and last is None:
            return potentials.log_partition()
        rows = np.zeros_like(potentials.scores) if posteriors is None else posteriors
        totals = potentials.totals(lambda kernel, log_z: kernel.marginals(log_z, rows))
        if last is not None:
            has_rows = np.diff(self.data.offsets) > 0
            last[has_rows] = rows[self.data.offsets[1:][has_rows] - 1]
        return totals

    def best_paths(self, point: Point) -> Ints:
        make = self.emissions(point)
        if self.data.covariates is not None:
            return self.potentials(point.theta, make, self.team.size).viterbi().path
        start, table = map(logs, self._chain(point.theta))
        path, totals = viterbi((start, table), make, self.data.offsets, self.model.work, self.team)
        self.require_paths(point, totals)
        return path

    def require_paths(self, point: Point, totals: Floats) -> None:
        """Raise `InfeasibleError` for the first sequence whose total is -inf."""
        if totals.min(initial=0) == -np.inf:
            s, theta = int(totals.argmin()), point.theta.copy()
            self.model.transitions.complete(self.model.slots, theta)
            start, table = map(logs, self._chain(theta))
            scores = self.scores(self.emissions(point), *self.data.offsets[s : s + 2])
            alone = Potentials(scores, table, start, np.zeros(self.k), offsets_of([len(scores)]))
            raise alone.infeasible(0, s)

    # The statistics of a fit.

    def expect(self, point: Point, with_pairs: bool) -> Expectation:
        """Take the E-step. Without pairs, the moves are counted only by the state they enter."""
        k, tabulated, moves, posteriors = self.k, self._tabulated, None, None
        if tabulated is not None and tabulated.codes is None:
            posteriors = self.new_rows(len(self.data))
        if self.data.covariates is not None:
            totals, counts, moves = self._expect_varying(point, posteriors)
        else:
            totals, counts = self.passes.run(
                *self._chain(point.theta),
                self.emissions(point),
                with_counts=True,
                with_pairs=with_pairs,
                posteriors=posteriors,
            )
        if (log_likelihood := self.data.total(totals)) == -np.inf:
            return Expectation(log_likelihood)
        found = {
            i: counts[rows] for i, rows in zip(self._kernels, self.count_rows(point), strict=True)
        }
        if tabulated is not None:
            assert self.scales is not None
            weights = counts[len(counts) - tabulated.n_rows :] if posteriors is None else posteriors
            own = tabulated.statistics(point.theta, weights, [self.scales[i] for i in self._others])
            found |= zip(self._others, own, strict=True)
        chain, factors = counts[: 1 + k], [found[i] for i in range(len(found))]
        return Expectation(log_likelihood, chain, chain if moves is None else moves, factors)

    @functools.cached_property
    def _firsts(self) -> Ints:
        """The first position of each sequence that has any."""
        return self.data.offsets[:-1][np.diff(self.data.offsets) > 0]

    @functools.cached_property
    def _entered(self) -> Floats:
        """The covariates of each move."""
        assert self.data.covariates is not None
        return np.delete(self.data.covariates, self._firsts, axis=0)

    def _expect_varying(self, point: Point, posteriors: Floats | None) -> tuple[Floats, Any, Any]:
        """Count as `ForwardBackward.run` does, but on a lattice that is held whole."""
        make, logit = self.emissions(point), self.model.transitions
        assert isinstance(logit, Logit)
        potentials = self.potentials(point.theta, make, self.team.size)
        rows = np.zeros_like(potentials.scores) if posteriors is None else posteriors
        pairs = np.zeros_like(potentials.tables)

        def both(kernel: Any, log_z: Floats) -> None:
            kernel.marginals(log_z, rows)
            kernel.pairwise_marginals(log_z, pairs)

        totals = potentials.totals(both, 2)
        if totals.min(initial=0) == -np.inf:
            return totals, None, None
        if self.data.weights is not None:
            weights = self.data.position_weights()[:, None]
            rows *= weights
            pairs *= np.delete(weights, self._firsts, axis=0)[..., None]
        own = self.engine.emission_counts(make(), rows)
        counts = np.vstack([rows[self._firsts].sum(axis=0), np.einsum("nab->ab", pairs), own])
        return totals, counts, logit.statistics(self._entered, potentials.tables, pairs)


def _product(engine: Engine, kernels: list[Engine.Emissions]) -> Engine.Emissions:
    """Multiply kernels in a balanced tree, so that many cannot overflow the stack."""
    if (middle := len(kernels) // 2) == 0:
        return kernels[0]
    return engine.Product(_product(engine, kernels[:middle]), _product(engine, kernels[middle:]))
