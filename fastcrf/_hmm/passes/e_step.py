"""`EStep`: a model on some data. It is the one way to densities, likelihoods and statistics."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from fastcrf._chain.chain import chain_of
from fastcrf._chain.lanes import NewKernel
from fastcrf._chain.per_thread import per_thread
from fastcrf._chain.potentials import Potentials
from fastcrf._core.arrays import offsets_of
from fastcrf._core.limits import require_memory
from fastcrf._core.threads import Team, even_ranges
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.record import Data, entered_rows
from fastcrf._hmm.families.base import Scale, Tables
from fastcrf._hmm.model import Model, summed_to
from fastcrf._hmm.passes.forward_backward import Codes, ForwardBackward
from fastcrf._hmm.passes.tabulated import Tabulated
from fastcrf._hmm.passes.viterbi import n_calls, viterbi
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.updates import logs

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine


class Expectation(NamedTuple):
    """A log-likelihood and the statistics of the M-step. Those of two partitions add up."""

    log_likelihood: float
    occupancy: Any = None  # the expected number of positions in each state
    statistics: Sequence[Any] = ()  # for each update of the chain, and then of each factor

    def plus(self, other: Expectation) -> Expectation:
        total = self.log_likelihood + other.log_likelihood
        if self.occupancy is None or other.occupancy is None:
            return Expectation(total)
        sums = [a + b for a, b in zip(self.statistics, other.statistics, strict=True)]
        return Expectation(total, self.occupancy + other.occupancy, sums)


class EStep:
    """A model on some data. It answers for the model's own θ, until a fit `load`s another.

    This class takes a plain chain, and its subclasses the other kinds; see `e_step_for`. A fit has
    `scales`. If it `keeps_buffers`, its passes share their memory. A `with` block ends its threads.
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
        self.theta, factors, blocks = model.theta, model.factors, data.blocks
        self._kernels = {
            i: factor.family._kernel(self.engine, blocks[i])
            for i, factor in enumerate(factors)
            if factor.family._is_compiled and not factor.family._memory
        }
        self._others = [i for i, factor in enumerate(factors) if not factor.family._is_compiled]
        self._tabulated: Tabulated | None = None
        self._count_rows: list[slice] = []
        if self._others:
            own = [factors[i] for i in self._others], [blocks[i] for i in self._others]
            self._tabulated = Tabulated(*own)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.team.__exit__(*exception)

    @functools.cached_property
    def tables(self) -> Sequence[Tables]:
        """Each compiled factor's parameters, as its kernel takes them."""
        return self.model.tables

    def load(self, theta: Floats, tables: Sequence[Tables] | None = None) -> None:
        """Take other parameters. Their tables are by default those of a fit."""
        if tables is None:
            pairs = zip(self.model.factors, self.scales or (), strict=True)
            tables = [factor.tables(theta, scale) for factor, scale in pairs]
        self.theta, self.tables = theta, tables

    def __reduce__(self) -> tuple[Any, ...]:  # another machine plans for its own build
        return type(self), (self.model, self.data, Team(1), self.scales)

    def __sizeof__(self) -> int:
        return self.data.__sizeof__()

    @functools.cached_property
    def passes(self) -> ForwardBackward:
        data, sizes = self.data, (self.k, self.model.work, self.team)
        return ForwardBackward(
            data.offsets, data.weights, *sizes, self._codes(), self._keeps_buffers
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
        return not self._others and self.passes.is_one_call

    # The emissions.

    def emissions(self) -> NewKernel:
        """Return what makes the kernel of all the factors, restricted to the allowed states."""
        makers: list[NewKernel] = [
            functools.partial(make, *self.tables[i]) for i, make in self._kernels.items()
        ]
        if (tabulated := self._tabulated) is not None:
            densities = tabulated.logs(self.theta)
            if tabulated.codes is None:
                makers.append(functools.partial(self.engine.GivenEmissions, densities))
            else:
                makers.append(
                    functools.partial(self.engine.PatternEmissions, tabulated.codes, densities)
                )

        if not makers:
            zeros = np.zeros((len(self.data), self.k))
            makers.append(functools.partial(self.engine.GivenEmissions, zeros))

        def make() -> Engine.Emissions:
            kernel = _product(self.engine, [maker() for maker in makers])
            if (allowed := self.data.allowed) is not None:
                kernel.restrict(allowed.codes, allowed.sets)
            return kernel

        return make

    def count_rows(self) -> list[slice]:
        """Return the rows of the counts that belong to each compiled factor."""
        if not self._count_rows:
            sizes = [make(*self.tables[i]).n_counts for i, make in self._kernels.items()]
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

    @functools.cached_property
    def _remembering(self) -> dict[int, tuple[Engine, Callable[..., Engine.Emissions]]]:
        """The factors that depend on earlier states too, whose kernels are for runs of states."""
        found = {}
        for i, factor in enumerate(self.model.factors):
            if memory := factor.family._memory:
                engine = engine_for(64, self.k ** (1 + memory))
                found[i] = engine, factor.family._kernel(engine, self.data.blocks[i])
        return found

    def hidden_scores(self) -> Floats:
        """Return the log densities of all positions in each hidden state."""
        if not self._remembering:
            return self.scores(self.emissions())
        n, k = len(self.data), self.model.n_hidden
        require_memory(48 * n * k, f"{n:,} positions in {k:,} hidden states", "use fewer lags")
        found: list[Floats] = []
        for i, (engine, make) in self._remembering.items():
            found.append(np.empty((n, len(self.tables[i][-1]))))
            engine.Decoder(make(*self.tables[i])).scores(0, found[-1])
        if self._kernels or self._others or self.data.allowed is not None:
            found.append(self.scores(self.emissions()))
        return functools.reduce(np.add, [own.repeat(k // own.shape[1], axis=1) for own in found])

    def new_rows(self, n: int) -> Floats:
        what = f"a table of {n:,} positions and {self.k} states"
        require_memory(8 * int(n) * self.k, what, "pass fewer positions at a time")
        return np.empty((n, self.k))

    # Inference.

    def _chain(self) -> tuple[Floats, Floats]:
        k = self.k
        return self.theta[:k], self.theta[k : k * (1 + k)].reshape(k, k)

    def log_chain(self) -> tuple[Floats, Floats]:
        start, table = self._chain()
        return logs(start), logs(table)

    def potentials(self) -> Potentials:
        """Return the whole lattice, in the hidden states."""
        (start, table), scores = self.log_chain(), self.hidden_scores()
        return Potentials(scores, table, start, np.zeros(self.k), self.data.offsets, self.team.size)

    def log_forward(self) -> Floats:
        """Return log P(hidden state, all positions so far)."""
        return self.potentials().messages(forward=True)[0]

    def filtered(self) -> Floats:
        """Return the probability of each state, given the positions so far."""
        return self.model.own_states(chain_of(self.potentials(), single=False).filter())

    def predicted(self) -> Floats:
        """Return the probability of each hidden state, given the earlier positions."""
        potentials, entered = self.potentials(), entered_rows(self.data.offsets)
        filtered = chain_of(potentials, single=False).filter()
        out = np.tile(np.exp(potentials.start), (len(filtered), 1))
        out[entered] = (filtered[entered - 1, None] @ np.exp(potentials.tables))[:, 0]
        return out

    def position_scores(self) -> Floats:
        """Return each position's log-likelihood given the earlier ones; -inf once impossible."""
        so_far = np.logaddexp.reduce(self.log_forward(), axis=1)
        entered = entered_rows(self.data.offsets)
        entered = entered[so_far[entered] > -np.inf]
        so_far[entered] -= so_far[entered - 1]
        return so_far

    def log_likelihoods(self) -> Floats:
        """Return the log-likelihood of each sequence, which is -inf if it is impossible."""
        return self.passes.run(*self._chain(), self.emissions())[0]

    def log_likelihood(self) -> float:
        return self.data.total(self.log_likelihoods())

    def posteriors(self) -> Floats:
        """Return the probability of each state at each position. The data has no weights."""
        out = self.new_rows(len(self.data))
        self.require_paths(self.passes.run(*self._chain(), self.emissions(), posteriors=out)[0])
        return out

    def last_posteriors(self) -> Floats:
        """Return the probability of each hidden state at each sequence's end; 0 if it is empty."""
        out = np.zeros((len(self.data.offsets) - 1, self.k))
        self.require_paths(self.passes.run(*self._chain(), self.emissions(), last=out)[0])
        return out

    def best_paths(self) -> Ints:
        chain, make = self.log_chain(), self.emissions()
        path, totals = viterbi(chain, make, self.data.offsets, self.model.work, self.team)
        self.require_paths(totals)
        return path

    def require_paths(self, totals: Floats) -> None:
        """Raise `InfeasibleError` for the first sequence whose total is -inf."""
        if totals.min(initial=0) == -np.inf:
            s, self.theta = int(totals.argmin()), self.theta.copy()
            self.model.transitions.complete(self.theta)
            raise self._one_lattice(s).infeasible(0, s)

    def _one_lattice(self, s: int) -> Potentials:
        start, table = self.log_chain()
        scores = self.scores(self.emissions(), *self.data.offsets[s : s + 2])
        return Potentials(scores, table, start, np.zeros(self.k), offsets_of([len(scores)]))

    # The statistics of a fit.

    def expect(self, with_pairs: bool) -> Expectation:
        """Take the E-step. Without pairs, the moves are counted only by the state they enter."""
        k, posteriors = self.k, None
        if self._tabulated is not None and self._tabulated.codes is None:
            posteriors = self.new_rows(len(self.data))
        totals, counts = self.passes.run(
            *self._chain(),
            self.emissions(),
            with_counts=True,
            with_pairs=with_pairs,
            posteriors=posteriors,
        )
        if (log_likelihood := self.data.total(totals)) == -np.inf:
            return Expectation(log_likelihood)
        assert counts is not None
        chain = [counts[: 1 + k]] * (1 if self.model.transitions.stationary else 2)
        factors = self._factor_statistics(counts[1 + k :], posteriors, posteriors)
        return Expectation(log_likelihood, chain[0].sum(axis=0), chain + factors)

    def _factor_statistics(self, counts: Any, posteriors: Any, hidden: Any) -> list[Any]:
        """Return each factor's, from the kernel's counts and the posteriors of both kinds."""
        assert self.scales is not None
        pairs, skipped = zip(self._kernels, self.count_rows(), strict=True), 1 + self.k
        found = {i: counts[rows.start - skipped : rows.stop - skipped] for i, rows in pairs}
        if (tabulated := self._tabulated) is not None:
            is_merged = tabulated.codes is not None
            weights = counts[len(counts) - tabulated.n_rows :] if is_merged else posteriors
            own = tabulated.statistics(self.theta, weights, [self.scales[i] for i in self._others])
            found |= zip(self._others, own, strict=True)
        for i, (engine, make) in self._remembering.items():
            weights = summed_to(hidden, len(self.tables[i][-1]))
            found[i] = engine.emission_counts(make(*self.tables[i]), weights)
        return [found[i] for i in range(len(found))]


def _product(engine: Engine, kernels: list[Engine.Emissions]) -> Engine.Emissions:
    """Multiply kernels in a balanced tree, so that many cannot overflow the stack."""
    if (middle := len(kernels) // 2) == 0:
        return kernels[0]
    return engine.Product(_product(engine, kernels[:middle]), _product(engine, kernels[middle:]))
