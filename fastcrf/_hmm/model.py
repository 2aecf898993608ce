"""A hidden Markov model with its parameters set, and inference on observations."""

from __future__ import annotations

import functools
from collections.abc import Callable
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
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.observed import Observed, Params
from fastcrf._hmm.emissions.family import Family, distribution
from fastcrf._hmm.forward_backward import ForwardBackward, emissions_of, work_of
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.m_step import logs
from fastcrf._labels.values import label_array

CHAIN_NAMES = ("startprob", "transmat")


def check_parameter(family: Family, name: str, value: ArrayLike, k: int) -> Floats:
    if name in CHAIN_NAMES:
        return distribution(value, name, (k,) if name == "startprob" else (k, k))
    return family.check(name, value, k)


@dataclass(frozen=True)
class HiddenChain:
    family: Family
    classes: list[Any]
    params: Params
    # When predicting, symbols that no state emits count as missing. Fitting turns this off.
    predicting: bool = True

    @property
    def k(self) -> int:
        return len(self.classes)

    @property
    def distributions(self) -> list[str]:
        """The parameters whose rows sum to 1."""
        return [name for name in CHAIN_NAMES + self.family.distributions if name in self.params]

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
            passes = ForwardBackward(self.family, observed, self.k, team)
            return passes.run(self.params, self.prepared, **outputs)[0]

    def posteriors(self, observed: Observed, n_jobs: int | None) -> Floats:
        out = self._rows(int(observed.offsets[-1]))
        self.require_paths(self.log_likelihoods(observed, n_jobs, posteriors=out), observed)
        return out

    def decode(self, observed: Observed, n_jobs: int | None) -> Ints:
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

    def following(self, observed: Observed, n_jobs: int | None) -> Floats:
        """For each sequence, the probability of each state at the position after its last."""
        last = np.zeros((len(observed.offsets) - 1, self.k))
        self.require_paths(self.log_likelihoods(observed, n_jobs, last=last), observed)
        is_empty = np.diff(observed.offsets)[:, None] == 0
        return np.where(is_empty, self.params["startprob"], last @ self.params["transmat"])

    def forecast(self, following: Floats, steps: int) -> Floats:
        """From rows of p(the next state), p(each of the next states): (rows, steps, k)."""
        require_memory(8 * following.size * steps, f"forecast({steps})", "ask for fewer steps")
        out = np.empty((steps, *following.shape))
        for step in range(steps):
            out[step] = following = following / following.sum(axis=1, keepdims=True)
            following = following @ self.params["transmat"]
        return out.swapaxes(0, 1)

    def stationary_distribution(self) -> Floats:
        """The limit of π ((I + A) / 2)^t, by squaring, which neither cancels nor cycles."""
        power = (np.eye(self.k) + self.params["transmat"]) / 2
        for _ in range(1100):  # 2^1100 steps outlast the smallest probability
            power, last = power @ power, power
            power /= power.sum(axis=1, keepdims=True)
            if (abs(power - last) <= 1e-13 * last).all():
                break
        return self.params["startprob"] @ power

    def sample(self, n: int, rng: np.random.Generator) -> tuple[NDArray[Any], NDArray[Any]]:
        require_memory(40 * n * (self.k + 8), f"sample({n})", "draw fewer at a time")
        start, table = self.log_chain
        states = Chain(np.zeros((n, self.k)), table, start).sample(1, rng)[0]
        return self.family.sample(self.params, states, rng), self.named(states)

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
