"""A hidden Markov model with its parameters set, and inference on observations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._chain.chain import Chain
from fastcrf._chain.per_thread import per_thread
from fastcrf._chain.potentials import Potentials
from fastcrf._core.arrays import offsets_of
from fastcrf._core.limits import require_memory
from fastcrf._core.threads import LONGEST_CALL, Team, even_ranges, split
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._hmm.data.columns import Key, Roles, read_future
from fastcrf._hmm.data.observed import Observed, Params
from fastcrf._hmm.emissions.family import Family
from fastcrf._hmm.forward_backward import ForwardBackward, emissions_of, work_of
from fastcrf._hmm.transitions.logit import log_tables
from fastcrf._hmm.transitions.plain import CHAIN_NAMES, PLAIN, Transitions
from fastcrf._hmm.transitions.stationary import long_run
from fastcrf._hmm.transitions.varying import VaryingPasses
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.m_step import logs
from fastcrf._labels.values import label_array

Future = dict[Key, Floats]  # the covariates of the rows to come


def passes_over(
    observed: Observed, family: Family, k: int, team: Team, *, keeps_buffers: bool = False
) -> ForwardBackward | VaryingPasses:
    if observed.covariates is not None:
        return VaryingPasses(family, observed, k, team)
    return ForwardBackward(family, observed, k, team, keeps_buffers=keeps_buffers)


@dataclass(frozen=True)
class HiddenChain:
    family: Family
    classes: list[Any]
    params: Params
    transitions: Transitions = PLAIN
    roles: Roles = Roles()  # noqa: RUF009, it is frozen
    # When predicting, symbols that no state emits get the probability RARE. Fitting turns this off.
    predicting: bool = True

    @property
    def k(self) -> int:
        return len(self.classes)

    @functools.cached_property
    def width(self) -> int:
        """How many columns of a table it reads."""
        return len({*self.family.keys(self.roles), *self.family.covariates, *self.roles.keys})

    @property
    def distributions(self) -> list[str]:
        """The parameters whose rows sum to 1."""
        return [name for name in CHAIN_NAMES + self.family.distributions if name in self.params]

    @property
    def chain_names(self) -> tuple[str, ...]:
        return self.transitions.names + self.transitions.derived

    @property
    def public_names(self) -> list[str]:
        """Those of `params_`."""
        chain = [*dict.fromkeys(["startprob", *self.transitions.names])]
        return chain + [name for name in self.params if name not in self.chain_names]

    def check(self, name: str, value: ArrayLike) -> Floats:
        owner = self.transitions if name in self.chain_names else self.family
        return owner.check(name, value, self.k)

    def state_axes(self, name: str) -> int:
        """How many of a parameter's first axes are states."""
        if name in self.chain_names:
            return min(self.params[name].ndim, 2)
        return int(self.family.has_states(name, self.params[name], self.k))

    @functools.cached_property
    def prepared(self) -> Any:
        return self.family.prepare(self.params, self.predicting)

    @functools.cached_property
    def log_chain(self) -> tuple[Floats, Floats]:
        return logs(self.params["startprob"]), logs(self.params["transmat"])

    @functools.cached_property
    def _labels(self) -> NDArray[Any] | None:
        numbered = all(type(label) is int and label == i for i, label in enumerate(self.classes))
        return None if numbered else label_array(self.classes)

    def named(self, path: Ints) -> NDArray[Any]:
        return path if self._labels is None else self._labels[path]

    def team(self, observed: Observed, n_jobs: int | None) -> Team:
        return Team(n_jobs, int(observed.offsets[-1]) * work_of(self.family, self.k))

    def log_likelihoods(self, observed: Observed, n_jobs: int | None, **outputs: Any) -> Floats:
        """Of each sequence. On the way it fills `outputs`, as `ForwardBackward.run` does."""
        with self.team(observed, n_jobs) as team:
            passes = passes_over(observed, self.family, self.k, team)
            return passes.run(self.params, self.prepared, **outputs)[0]

    def posteriors(self, observed: Observed, n_jobs: int | None) -> Floats:
        out = self._rows(int(observed.offsets[-1]))
        self.require_paths(self.log_likelihoods(observed, n_jobs, posteriors=out), observed)
        return out

    def decode(self, observed: Observed, n_jobs: int | None) -> Ints:
        if observed.covariates is not None:
            return self.potentials(observed, n_jobs).viterbi().path
        offsets, decoder = observed.offsets, self._decoders(observed)
        path, totals = np.empty(offsets[-1], np.int64), np.empty(len(offsets) - 1)

        def run(bounds: tuple[int, int]) -> None:
            low, high = bounds
            decoder().decode(*self.log_chain, offsets[low : high + 1], totals[low:high], path)

        with self.team(observed, n_jobs) as team:
            team.map(run, split(offsets, self._n_calls(len(path), team)))
        self.require_paths(totals, observed)
        return path

    def scores(self, observed: Observed, low: int, high: int, n_jobs: int | None = 1) -> Floats:
        """The log densities of these positions."""
        out, decoder = self._rows(high - low), self._decoders(observed)
        with self.team(observed, n_jobs) as team:
            ranges = even_ranges(0, len(out), self._n_calls(len(out), team))
            team.map(lambda r: decoder().scores(low + r[0], out[r[0] : r[1]]), ranges)
        return out

    def potentials(self, observed: Observed, n_jobs: int | None) -> Potentials:
        if observed.covariates is not None:
            passes = VaryingPasses(self.family, observed, self.k, Team(n_jobs))
            return passes.potentials(self.params, self.prepared)[0]
        start, table = self.log_chain
        scores = self.scores(observed, 0, observed.offsets[-1], n_jobs)
        return Potentials(scores, table, start, np.zeros(self.k), observed.offsets, n_jobs)

    def require_paths(self, totals: Floats, observed: Observed) -> None:
        """Raise `InfeasibleError` for the first sequence whose total is -inf."""
        if totals.min(initial=0) == -np.inf:
            s, (start, table) = int(totals.argmin()), self.log_chain
            scores = self.scores(observed, *observed.offsets[s : s + 2])
            alone = Potentials(scores, table, start, np.zeros(self.k), offsets_of([len(scores)]))
            raise alone.infeasible(0, s)

    def futures(
        self, future: Any, steps: int, count: int, *, of_chain: bool = False
    ) -> list[Future]:
        """For each of `count` sequences. Where only the chain's are needed, more may be given."""
        keys = [*dict.fromkeys([*self.roles.covariates, *self.family.covariates])]
        if of_chain and keys and not self.roles.covariates:
            return [{}] * count
        columns = read_future(future, keys, self.roles, {steps, count * steps})
        is_common = all(len(column) == steps for column in columns.values())
        firsts = [0] * count if is_common else range(0, count * steps, steps)
        return [{key: x[first : first + steps] for key, x in columns.items()} for first in firsts]

    def log_tables(self, future: Future) -> Floats:
        """Into each of these rows; the one table, if there are no covariates."""
        if not self.roles.covariates:
            return self.log_chain[1]
        return log_tables(
            self.params, np.column_stack([future[key] for key in self.roles.covariates])
        )

    def _last(self, observed: Observed, n_jobs: int | None) -> tuple[Floats, Bools]:
        """For each sequence, the probability of each state at its end, and whether it is empty."""
        last = np.zeros((len(observed.offsets) - 1, self.k))
        self.require_paths(self.log_likelihoods(observed, n_jobs, last=last), observed)
        return last, np.diff(observed.offsets) == 0

    def forecast(self, observed: Observed, steps: int, future: Any, n_jobs: int | None) -> Floats:
        """The probability of each state at the next positions: (sequences, steps, k)."""
        last, is_empty = self._last(observed, n_jobs)
        futures = self.futures(future, steps, len(last), of_chain=True)
        if self.roles.covariates:
            rows = [self.onward(*own, steps)[0] for own in zip(last, futures, strict=True)]
            return np.reshape(rows, (len(last), steps, self.k))
        following = np.where(
            is_empty[:, None], self.params["startprob"], last @ self.params["transmat"]
        )
        return self.carried(following, steps)

    def carried(self, following: Floats, steps: int) -> Floats:
        """From rows of p(the next state), p(each of the next states) under the one table."""
        require_memory(8 * following.size * steps, f"forecast({steps})", "ask for fewer steps")
        out = np.empty((steps, *following.shape))
        for step in range(steps):
            out[step] = following = following / following.sum(axis=1, keepdims=True)
            following = following @ self.params["transmat"]
        return out.swapaxes(0, 1)

    def onward(self, now: Floats, future: Future, steps: int) -> tuple[Floats, Floats]:
        """The next states' probabilities, and the tables between them. `now` is 0 at the start."""
        require_memory(80 * self.k * steps, f"a forecast of {steps:,} steps", "ask for fewer")
        tables = np.broadcast_to(np.exp(self.log_tables(future)), (steps, self.k, self.k))
        out = np.empty((steps, self.k))
        for step, table in enumerate(tables):
            now = now @ table if now.any() else self.params["startprob"]
            out[step] = now = now / now.sum()
        return out, tables[1:]

    def outlook(
        self, observed: Observed, futures: list[Future], steps: int, n_jobs: int | None
    ) -> Iterator[tuple[Floats, Floats]]:
        """`onward` from the end of each sequence."""
        last = self._last(observed, n_jobs)[0]
        return (self.onward(*own, steps) for own in zip(last, futures, strict=True))

    def stationary_distribution(self) -> Floats:
        return long_run(self.params["startprob"], self.params["transmat"])

    def sample(self, n: int, rng: np.random.Generator, future: Any) -> tuple[Any, NDArray[Any]]:
        require_memory(40 * n * (self.k + 8), f"sample({n})", "draw fewer at a time")
        (covariates,) = self.futures(future, n, 1)
        tables = self.log_tables(covariates)
        tables = tables[1:] if self.roles.covariates else tables
        states = Chain(np.zeros((n, self.k)), tables, self.log_chain[0]).sample(1, rng)[0]
        if not self.roles.keys and not self.family.reads_columns:
            return self.family.sample(self.params, states, rng), self.named(states)
        rows = self.family.opening(self.params, covariates, states)
        drawn = self.family.sample_columns(self.params, rows, states, rng, self.roles)
        return self.roles.table(drawn | covariates, n), self.named(states)

    def _decoders(self, observed: Observed) -> Callable[[], Any]:
        make = emissions_of(self.family, self.prepared, observed, self.k)
        return per_thread(lambda: engine_for(64, self.k).Decoder(make()))

    def _n_calls(self, rows: int, team: Team) -> int:
        least = 1 if team.size == 1 else 8 * team.size  # threads seldom keep the same pace
        return max(least, rows * work_of(self.family, self.k) // LONGEST_CALL)

    def _rows(self, n: int) -> Floats:
        what = f"a table of {n:,} positions and {self.k} states"
        require_memory(8 * int(n) * self.k, what, "pass fewer positions at a time")
        return np.empty((n, self.k))
