"""Emission families that users write in Python, as methods of an `HMM` subclass."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcrf._core.arrays import as_floats, read_only
from fastcrf._core.limits import MAX_SCORE, require_memory
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.columns import Roles
from fastcrf._hmm.data.numbers import Numbers
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.emissions.family import MStep, NumericFamily, shaped
from fastcrf._hmm.emissions.responses import Response
from fastcrf._hmm.starts import Clusters, Hints

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

_LARGEST = MAX_SCORE[64]


def parameter_names(log_density: Callable[..., Any]) -> tuple[str, ...]:
    """What follows self and X."""
    return tuple(inspect.signature(log_density).parameters)[2:]


def _whole_rows(data: Numbers) -> Any:
    return ~np.isnan(data.values).any(axis=1) if data.gaps else slice(None)


@dataclass(frozen=True)
class Custom(NumericFamily):
    """`d` is 0 until data has told it, as after `from_params`."""

    hooks: Any  # the user's estimator
    counts_in_kernel = False

    def check(self, name: str, value: ArrayLike, k: int) -> Floats:
        return shaped(value, name, as_floats(value, name).shape, -_LARGEST, _LARGEST)

    def adapt(self, data: Numbers, X: Sequences) -> Numbers:
        return super().adapt(data, X) if self.d else data

    def prepare(self, params: Params, predicting: bool) -> tuple[int, Params]:
        own = {name: read_only(params[name]) for name in self.hooks._emission_names}
        return len(params["startprob"]), own

    def kernels(
        self, engine: Engine, prepared: tuple[int, Params], data: Numbers
    ) -> Callable[[], Engine.Emissions]:
        (k, params), rows = prepared, _whole_rows(data)
        require_memory(32 * len(data.values) * k, "log_density of all positions", "pass fewer")
        values, logs = read_only(data.values[rows]), np.zeros((len(data.values), k))
        if len(values):
            found = self.hooks.log_density(values, **params)
            logs[rows] = shaped(found, "log_density(X)", (len(values), k), -np.inf, _LARGEST)
        return functools.partial(engine.GivenEmissions, logs)

    def sample(self, params: Params, states: Ints, rng: np.random.Generator) -> NDArray[Any]:
        if not hasattr(self.hooks, "draw"):
            name = type(self.hooks).__name__
            raise NotImplementedError(f"to sample, give {name} draw(self, states, rng, ...)")
        return np.asarray(self.hooks.draw(states, rng, **self.prepare(params, predicting=True)[1]))

    def responses(self, params: Params, data: Numbers | None, roles: Roles) -> list[Response]:
        return [Response(key, x, _no_cdf, None) for key, x in self.columns_of(data, roles)]


def _no_cdf(x: Floats) -> Floats:
    raise NotImplementedError("this needs a cdf; write the family as a fastcrf.emissions.Family")


class CustomMStep(MStep):
    def __init__(self, family: Custom, data: Numbers) -> None:
        self._family, self._rows = family, _whole_rows(data)
        self._data = Numbers(data.values[self._rows], False, data.columns)
        self._names = parameter_names(type(family.hooks).log_density)
        if not len(self._data.values):
            raise ValueError("there is no data to fit: every row of X has a missing value")

    def _estimate(self, values: Floats, posteriors: Floats) -> Params:
        found = self._family.hooks.estimate(read_only(values), posteriors)
        if not isinstance(found, Mapping) or found.keys() != set(self._names):
            raise ValueError(f"estimate must return a dict with the keys {self._names}")
        k = posteriors.shape[1]
        return {n: self._family.check(f"estimate(...)[{n!r}]", found[n], k) for n in self._names}

    def start(self, given: Params, hints: Hints) -> Params:
        """The M-step on clusters, blurred so that every state sees a little of everything."""
        if not isinstance(self._rows, slice):
            kept, renumbered = self._rows[hints.rows], np.cumsum(self._rows) - 1
            hints = replace(hints, rows=renumbered[hints.rows[kept]], states=hints.states[kept])
        clusters = Clusters.find(self._data, hints)
        posteriors = np.full((len(self._data.values), hints.k), 0.01 * len(clusters.rows))
        posteriors /= posteriors.size
        posteriors[clusters.rows, clusters.groups] += 1
        return self._estimate(self._data.values, posteriors)

    def update(self, counts: Floats, old: Params, free: Collection[str], least: float) -> Params:
        posteriors = counts[self._rows]
        posteriors[:, posteriors.sum(axis=0) <= least] = least / len(posteriors)  # never 0 / 0
        new = self._estimate(self._data.values, posteriors)
        return {name: value for name, value in new.items() if name in free}

    def profiles(self, params: Params) -> Floats:
        k = len(params["startprob"])
        values = (params[name] for name in self._names)
        own = [value.reshape(k, -1) for value in values if value.shape[:1] == (k,)]
        rows = np.hstack([np.zeros((k, 0)), *own])
        return 1e3 * rows / np.maximum(abs(rows).max(axis=0), 1e-300)  # alike to six digits
