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
from fastcrf._hmm.emissions.family import Dirichlet, Domain, MStep
from fastcrf._hmm.training_data import Expectation, TrainingData
from fastcrf._hmm.transitions.plain import CHAIN_NAMES, PLAIN, Transitions
from fastcrf._kernels.hmm.extrapolation import Extrapolation, Kind

_NO_MASS = 1e-10  # of an observation: too little to estimate from
_HALVINGS = 60  # of a step that went downhill; a covariate of 1e12 may need 45
_STEADY = 1.25  # the most that a curvature may change in a step, for Newton's model to hold
_FLAT = 1e-5  # a curvature, for each position, that is too slight to hold a step back
_ROUNDING = 1e-12  # of a log posterior


@dataclass(frozen=True)
class Problem:
    """What EM maximises, and over which parameters."""

    data: TrainingData
    k: int
    transitions: Transitions
    m_step: MStep
    priors: dict[str, Dirichlet]  # of the chain's parameters
    free: Collection[str]  # the names of the parameters that are learned
    tol: float  # the gain in log posterior below which a step ends the run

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
        return any(name not in self.transitions.names for name in self.free)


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
    # Whether a whole step of EM led here, so that a small gain shows that the top is near.
    is_conclusive: bool = False


class Steps(abc.ABC):
    layout: Layout | None = None  # of this run, if the family can be extrapolated
    _counts: Floats  # of the latest pass that had any

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._is_exact = problem.m_step.is_exact and problem.transitions.is_exact
        self._chain_domains = problem.transitions.domains()

    def begin(self, start: Params) -> Iterate:
        start = self._problem.transitions.complete(start)
        domains = self._problem.m_step.domains(start)
        if domains is not None:
            self.layout = Layout(self._chain_domains | domains, start)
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

    def advance(self, origin: Iterate, point: Any, with_counts: bool) -> Iterate:
        """The E-step after the M-step from `origin`, which is halved while it goes too far."""
        if self._is_exact:
            return Iterate(*self.expect(point, with_counts)[:4], True)
        least, is_whole = origin.log_posterior - _ROUNDING * abs(origin.log_posterior), True
        for _ in range(_HALVINGS):
            if (reached := self.attempt(point, with_counts)).log_posterior >= least:
                return Iterate(*reached[:4], is_whole and self._is_steady(origin, reached))
            is_whole &= least - reached.log_posterior < self._problem.tol  # a loss that is noise
            point = self._halfway(origin.point, point)
        return Iterate(*self.expect(origin.point, with_counts)[:4], True)

    def _is_steady(self, origin: Iterate, reached: Iterate) -> bool:
        return True

    @abc.abstractmethod
    def _halfway(self, old: Any, new: Any) -> Any: ...

    def attempt(self, point: Any, with_counts: bool) -> Iterate:
        """The E-step at a guess, under which the data may be impossible."""
        try:
            return self.expect(point, with_counts)
        except InfeasibleError:
            return Iterate(point, -math.inf, -math.inf, None)


class GeneralSteps(Steps):
    """For any family and any data, on threads or on a cluster."""

    def _point(self, params: Params) -> Params:
        return self._problem.transitions.complete(params)

    def _halfway(self, old: Params, new: Params) -> Params:
        return self._point({name: old[name] + (new[name] - old[name]) / 2 for name in old})

    def _is_steady(self, origin: Iterate, reached: Iterate) -> bool:
        """Whether the regressions' curvatures have stopped changing.

        A row with a far covariate may hold nearly all of a slope's curvature. Each Newton step is
        then tiny, and gains next to nothing, until some dozens of them have made that row certain.
        """
        if reached.statistics.counts is None:  # the last pass of a run has no statistics
            return True
        flat = _FLAT * self.occupancy().sum()
        pairs = zip(*map(self._curvatures, (origin.statistics, reached.statistics)), strict=True)
        return not any(
            (np.maximum(a, b) > _STEADY * np.minimum(a, b) + flat).any() for a, b in pairs
        )

    def _curvatures(self, expected: Expectation) -> list[Floats]:
        problem = self._problem
        of_emissions = problem.m_step.curvatures(expected.of_emissions)
        return of_emissions + problem.transitions.curvatures(expected.of_transitions)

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
        _, counts, of_emissions, of_transitions = iterate.statistics
        k, free, least = problem.k, problem.free, problem.least_mass
        chain = counts[: 1 + k], of_transitions, old, problem.priors, free, least
        new = old | problem.transitions.update(*chain)
        if problem.learns_emissions:
            statistics = counts[1 + k :] if of_emissions is None else of_emissions
            new |= problem.m_step.update(statistics, old, free, least)
        return self._point(new)

    def extrapolate(
        self, points: tuple[Params, Params, Params], longest: float
    ) -> tuple[Params | None, float]:
        assert self.layout is not None
        first, second, third = map(self.layout.vector, points)
        guess = np.empty_like(third)
        length = self.layout.guess(first, second, third, longest, guess)
        if not length > 1:
            return None, 1
        admitted = self._problem.m_step.admit(self.layout.params(guess), self._problem.free)
        return self._point(admitted), length


class CompiledSteps(Steps):
    """One call takes both steps, on the layout's vector."""

    layout: Layout

    def __init__(self, problem: Problem, update: Any) -> None:
        super().__init__(problem)
        self._update, self._chain_domains = update, PLAIN.domains()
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
            if problem.transitions is not PLAIN:
                self._kernel.tie_start()
        return vector

    def _halfway(self, old: Floats, new: Floats) -> Floats:
        return old + (new - old) / 2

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
