"""The steps of EM, for the loops of `baum_welch.py`: in general, and compiled for small fits."""

from __future__ import annotations

import abc
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.errors import InfeasibleError
from fastcrf._core.types import Floats
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions.family import PROBABILITIES, Dirichlet, Domain, MStep
from fastcrf._hmm.model import CHAIN_NAMES
from fastcrf._hmm.training_data import TrainingData
from fastcrf._kernels.hmm.extrapolation import Extrapolation, Kind

_NO_MASS = 1e-10  # of an observation: too little to estimate from


@dataclass(frozen=True)
class Problem:
    """What EM maximises, and over which parameters."""

    data: TrainingData
    k: int
    m_step: MStep
    priors: dict[str, Dirichlet]  # of the chain's parameters
    free: Collection[str]  # the names of the parameters that are learned

    @property
    def least_weight(self) -> float:
        """Of the sequences that are not left out."""
        weights = self.data.overview.weights
        return 1.0 if weights is None else float(weights[weights > 0].min())

    @property
    def least_mass(self) -> float:
        weights = self.data.overview.weights
        return _NO_MASS * (1 if weights is None else float(weights[weights > 0].mean()))

    @property
    def learns_emissions(self) -> bool:
        return any(name not in CHAIN_NAMES for name in self.free)


class Layout:
    """The parameters as one vector, in which they can be extrapolated."""

    def __init__(self, domains: dict[str, Domain], params: Params) -> None:
        self._places, tables, stop = [], [], 0
        for name, (kind, low, high, units) in domains.items():
            value, is_transposed = params[name], kind == Kind.COLUMNS
            shape = value.shape[::-1] if is_transposed else value.shape
            columns = shape[-1] if units is None else len(units)
            tables.append((kind, value.size // columns, columns, units, low, high))
            self._places.append((name, slice(stop, stop + value.size), shape, is_transposed))
            stop += value.size
        self.guess = Extrapolation(tables).guess

    def vector(self, params: Params) -> Floats:
        tables = [params[name].T if turned else params[name] for name, _, _, turned in self._places]
        return np.concatenate(tables, axis=None)

    def params(self, vector: Floats) -> Params:
        return {
            name: vector[where].reshape(shape).T if turned else vector[where].reshape(shape)
            for name, where, shape, turned in self._places
        }


class Iterate(NamedTuple):
    point: Any  # the parameters, in the form that its `Steps` keeps them
    log_likelihood: float
    log_posterior: float
    statistics: Any  # what the M-step needs


class Steps(abc.ABC):
    layout: Layout | None = None  # of this run, if the family can be extrapolated
    _counts: Floats  # of the latest pass that had any

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def begin(self, start: Params) -> Iterate:
        domains = self._problem.m_step.domains(start)
        if domains is not None:
            self.layout = Layout(dict.fromkeys(CHAIN_NAMES, PROBABILITIES) | domains, start)
        return self.expect(self._point(start), with_counts=True)

    def occupancy(self) -> Floats:
        """The expected number of positions in each state."""
        k = self._problem.k
        return np.add.reduce(self._counts[: 1 + k, :k])

    @abc.abstractmethod
    def _point(self, params: Params) -> Any: ...

    @abc.abstractmethod
    def params(self, point: Any) -> Params: ...

    @abc.abstractmethod
    def expect(self, point: Any, with_counts: bool) -> Iterate:
        """The E-step. It raises `InfeasibleError` if the data is impossible."""

    @abc.abstractmethod
    def maximise(self, iterate: Iterate) -> Any:
        """The M-step, which may be taken once from each iterate."""

    @abc.abstractmethod
    def extrapolate(self, points: tuple[Any, Any, Any], longest: float) -> tuple[Any, float]:
        """A guess from three points in a row, and the length of its step. None if that is 1."""

    def attempt(self, point: Any, with_counts: bool) -> Iterate:
        """The E-step at a guess, under which the data may be impossible."""
        try:
            return self.expect(point, with_counts)
        except InfeasibleError:
            return Iterate(point, -math.inf, -math.inf, None)


class GeneralSteps(Steps):
    """For any family and any data, on threads or on a cluster."""

    def _point(self, params: Params) -> Params:
        return params

    def params(self, point: Params) -> Params:
        return point.copy()

    def expect(self, point: Params, with_counts: bool) -> Iterate:
        problem = self._problem
        expected = problem.data.expect(point, with_counts, with_pairs="transmat" in problem.free)
        if with_counts:
            self._counts = expected.counts
        value = expected.log_likelihood + problem.m_step.log_prior(point)
        for name, prior in problem.priors.items():
            value += prior.log_density(point[name])
        return Iterate(point, expected.log_likelihood, value, expected)

    def maximise(self, iterate: Iterate) -> Params:
        problem, old = self._problem, iterate.point
        _, counts, posteriors = iterate.statistics
        new, k, least = old.copy(), problem.k, problem.least_mass
        if "startprob" in problem.free:
            start = problem.priors["startprob"].mode(counts[:1], old["startprob"][None], least)
            new["startprob"] = start[0]
        if "transmat" in problem.free:
            pairs = counts[1 : 1 + k]
            new["transmat"] = problem.priors["transmat"].mode(pairs, old["transmat"], least)
        if problem.learns_emissions:
            statistics = counts[1 + k :] if posteriors is None else posteriors
            new |= problem.m_step.update(statistics, old, problem.free, least)
        return new

    def extrapolate(
        self, points: tuple[Params, Params, Params], longest: float
    ) -> tuple[Params | None, float]:
        assert self.layout is not None
        first, second, third = map(self.layout.vector, points)
        guess = np.empty_like(third)
        length = self.layout.guess(first, second, third, longest, guess)
        if not length > 1:
            return None, 1
        return self._problem.m_step.admit(self.layout.params(guess), self._problem.free), length


class CompiledSteps(Steps):
    """One call takes both steps, on the layout's vector."""

    layout: Layout

    def __init__(self, problem: Problem, update: Any) -> None:
        super().__init__(problem)
        self._update = update
        self._kernel: Any = None

    def _point(self, params: Params) -> Floats:
        vector = self.layout.vector(params)
        if self._kernel is None:
            problem = self._problem
            learns = [name in problem.free for name in CHAIN_NAMES] + [problem.learns_emissions]
            extra = Dirichlet.stacked_extras([problem.priors[name] for name in CHAIN_NAMES])
            self._kernel, self._counts = problem.data.parts.local.em_step(
                params, self._update, len(vector), learns, extra, problem.least_mass
            )
        return vector

    def params(self, point: Floats) -> Params:
        return self.layout.params(point)

    def expect(self, point: Floats, with_counts: bool) -> Iterate:
        updated = np.empty(len(point))
        log_likelihood, log_posterior = self._kernel.take_step(point, updated)
        if not log_likelihood > -math.inf:  # the general pass says where
            self._problem.data.expect(self.params(point), with_counts=False, with_pairs=False)
        return Iterate(point, log_likelihood, log_posterior, updated)

    def maximise(self, iterate: Iterate) -> Any:
        return iterate.statistics

    def extrapolate(
        self, points: tuple[Floats, Floats, Floats], longest: float
    ) -> tuple[Floats | None, float]:
        guess = np.empty(len(points[0]))
        length = self.layout.guess(*points, longest, guess)
        return (guess, length) if length > 1 else (None, 1)


def steps_for(problem: Problem) -> Steps:
    local = problem.data.parts.local
    if local is not None and local.is_one_call:
        update = problem.m_step.compiled(local.engine, problem.free)
        if update is not None:
            return CompiledSteps(problem, update)
    return GeneralSteps(problem)
