"""Emissions that are counts: independent Poisson variables, one per column."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.limits import MAX_COUNT
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.numbers import Numbers, read_numbers, refuse
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.emissions.family import (
    Domain,
    Listener,
    MStep,
    NumericFamily,
    prior,
    row_writer,
    shaped,
)
from fastcrf._hmm.starts import Clusters, Hints
from fastcrf._kernels import engine_for
from fastcrf._kernels.hmm.clusters import group_means
from fastcrf._kernels.hmm.extrapolation import Kind
from fastcrf._kernels.hmm.m_step import poisson_rates

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

LEAST_RATE = 1e-12  # a rate learned as 0 would make every later count impossible
_CONSTANTS_AT_ONCE = 1 << 20  # values; Ctrl-C is seen between calls


@dataclass(frozen=True)
class Counts(Numbers):
    @functools.cached_property
    def constants(self) -> Floats:
        out = np.empty(len(self.values))
        step = max(_CONSTANTS_AT_ONCE // self.values.shape[1], 1)
        for i in range(0, len(out), step):
            engine_for(64, 1).poisson_constants(self.values[i : i + step], out[i : i + step])
        return out


def read_counts(X: Sequences) -> Counts:
    data = read_numbers(X)
    values = data.values
    wrong = (values < 0) | (values > MAX_COUNT) | (np.floor(values) < values)
    refuse(X, values, wrong, f"a whole number from 0 to {MAX_COUNT:g}")
    return Counts(values, data.gaps, data.columns)


class Poisson(NumericFamily):
    def check(self, name: str, value: ArrayLike, k: int) -> Floats:
        return shaped(value, name, (k, self.d), 0, MAX_COUNT)

    def adapt(self, data: Numbers, X: Sequences) -> Counts:
        data = super().adapt(data, X)
        return Counts(data.values, data.gaps, data.columns)

    def prepare(self, params: Params, predicting: bool) -> Floats:
        return np.ascontiguousarray(params["lambdas"].T)

    def kernels(
        self, engine: Engine, prepared: Floats, data: Counts
    ) -> Callable[[], Engine.Emissions]:
        return functools.partial(engine.PoissonEmissions, data.values, data.constants, prepared)

    def listener(self, engine: Engine, prepared: Floats) -> Listener:
        row, constant = np.zeros((1, self.d)), np.zeros(1)
        written = functools.partial(engine.poisson_constants, row, constant)
        emissions = engine.PoissonEmissions(row, constant, prepared)
        return Listener(emissions, row_writer(row[0], 0, MAX_COUNT, written))

    def sample(self, params: Params, states: Ints, rng: np.random.Generator) -> Ints:
        return rng.poisson(params["lambdas"][states])


class PoissonMStep(MStep):
    """The prior is a gamma density, λ^events exp(−exposure λ)."""

    def __init__(self, data: Counts, k: int, events: ArrayLike, exposure: ArrayLike) -> None:
        self._data, self._k, self._d = data, k, data.values.shape[1]
        self._events = prior(events, "lambdas_prior", (k, self._d))
        self._exposure = prior(exposure, "lambdas_weight", (k, self._d))
        self._flat = not np.count_nonzero(self._events + self._exposure)

    @functools.cached_property
    def _roots(self) -> Numbers:
        """The square root of a Poisson variable has about the same variance at any rate."""
        return Numbers(np.sqrt(self._data.values), self._data.gaps, self._data.columns)

    def start(self, given: Params, hints: Hints) -> Params:
        clusters = Clusters.find(self._roots, hints)
        means, counts = group_means(self._data.values[clusters.rows], clusters.groups, hints.k)
        return {"lambdas": np.minimum(means + 0.5 / (1 + counts), MAX_COUNT)}

    def update(self, counts: Floats, old: Params, free: Collection[str], least: float) -> Params:
        if not self._flat:
            counts[: self._d].T[:] += self._exposure
            counts[self._d :].T[:] += self._events
        return {"lambdas": poisson_rates(counts, old["lambdas"], least, LEAST_RATE, MAX_COUNT)}

    def domains(self, start: Params) -> dict[str, Domain]:
        return {"lambdas": Domain(Kind.NON_NEGATIVE, LEAST_RATE, MAX_COUNT)}

    def compiled(self, engine: Engine, free: Collection[str]) -> Engine.Update | None:
        return engine.PoissonUpdate(self._k, self._d, LEAST_RATE, MAX_COUNT) if self._flat else None

    def profiles(self, params: Params) -> Floats:
        return np.sqrt(params["lambdas"])

    def log_prior(self, params: Params) -> float:
        if self._flat:
            return 0.0
        rates = params["lambdas"]
        log_rates = np.log(np.where(rates, rates, 1))
        return float((self._events * log_rates - self._exposure * rates).sum())
