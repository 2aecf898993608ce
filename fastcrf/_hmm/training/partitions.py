"""A fit's observations, as partitions: one on this machine, or many on a cluster."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.errors import InfeasibleError
from fastcrf._core.partitions import Partitions
from fastcrf._core.threads import Team
from fastcrf._core.types import Floats
from fastcrf._hmm.alphabets import placed
from fastcrf._hmm.chains.transitions import Covariates
from fastcrf._hmm.data.reading import read
from fastcrf._hmm.data.record import Data, Rows, entered_rows, first_rows
from fastcrf._hmm.data.roles import Roles
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.data.symbols import Labelling
from fastcrf._hmm.families.base import Scale
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.inference import e_step_for
from fastcrf._hmm.model import Model
from fastcrf._hmm.parts import Part, of_blocks
from fastcrf._hmm.passes.e_step import EStep, Expectation
from fastcrf._hmm.regression import Standard, joined, require_independent, triangle
from fastcrf._labels.values import in_order

Observe = Callable[[Any, Any], tuple[Sequences, Data]]  # reads X and y as a model does


class Partition(NamedTuple):
    """Sequences as they were read, before the states and the alphabets are settled."""

    data: Data
    parts: list[Part]
    roles: Roles
    labelling: Labelling | None
    weights: ArrayLike | None

    @staticmethod
    def read(
        X: Any, y: Any, lengths: Any, weights: Any, parts: Sequence[Part], roles: Roles
    ) -> Partition:
        sequences, parts, roles, data = read(X, lengths, parts, roles)
        labelling = None if y is None else Labelling(y, sequences, "y")
        return Partition(data, parts, roles, labelling, weights)

    def __sizeof__(self) -> int:
        return self.data.__sizeof__()

    def outline(self) -> tuple[dict[Any, None], list[Part], Roles]:
        """Return its labels, and its parts and roles with their columns."""
        labels = {} if self.labelling is None else self.labelling.coded.labels()
        return labels, self.parts, self.roles

    def in_states(self, classes: list[Any]) -> Data:
        data = self.data
        if self.labelling is not None:
            data = replace(data, allowed=self.labelling.allowed(classes))
        return data.weighted(self.weights)


class Size(NamedTuple):
    """How much data there is."""

    weight: float  # of all positions
    positions: int
    sequences: int  # that have any position
    least_weight: float  # of a sequence that is not left out

    @staticmethod
    def of(data: Data) -> Size:
        lengths = data.offsets[1:] - data.offsets[:-1]
        counts = len(data), int(np.count_nonzero(lengths))
        if (weights := data.weights) is None:
            return Size(len(data), *counts, 1.0)
        return Size(float(lengths @ weights), *counts, weights[weights > 0].min(initial=math.inf))

    def plus(self, other: Size) -> Size:
        sums = map(operator.add, self[:3], other[:3])
        return Size._make([*sums, min(self.least_weight, other.least_weight)])


class TrainingData:
    """A fit calls `set_states`, `set_alphabets` and `set_model`, in that order.

    A cluster overrides the last two methods.
    """

    size: Size
    sample: Data  # real positions on this machine, from which scales and starts are taken

    def __init__(self, partitions: Partitions) -> None:
        self.partitions = partitions
        labels, self.parts, self.roles = partitions.reduce(Partition.outline, _both_outlines)
        self.labels = in_order(labels)

    def set_states(self, classes: list[Any]) -> None:
        self.partitions = self.partitions.map(Partition.in_states, classes)
        self.size = self.partitions.reduce(Size.of, Size.plus)
        if not self.size.positions:
            raise ValueError("there is no data to fit: X is empty, missing or of weight 0")

    def symbols(self) -> list[dict[Any, None]]:
        """Return the symbols that occur in each block."""
        return self.partitions.reduce(_symbols, lambda a, b: list(map(operator.or_, a, b)))

    def set_alphabets(self, parts: list[Part]) -> None:
        """Place the symbols of each block in the alphabet of its part, and take the sample."""
        if any(isinstance(part.family, Categorical) for part in parts):
            self.partitions = self.partitions.map(placed, parts)
        self.sample = self._sample()

    def checked_covariates(self, parts: list[Part]) -> tuple[Any, ...]:
        """Refuse collinear covariates. Return those of the start and the moves, and a usual gap."""
        roles = self.roles
        if not roles.of_chain and not any(part.covariates for part in parts):
            return ()
        owners = [
            (part.title, part.family._unpenalised(part.covariates)) for part in of_blocks(parts)
        ]
        owners += [("start_covariates", roles.start_covariates)]
        owners += [("transition_covariates", roles.covariates)]
        triangles = self.partitions.reduce(
            _triangles, lambda a, b: list(map(joined, a, b)), parts, roles
        )
        means = [
            require_independent(r, [f"column {key!r}" for key in keys], owner)
            for (owner, keys), r in zip(owners, triangles, strict=True)
        ]
        found = [
            Covariates(centre, Standard.of(terms)) if len(centre) else None
            for centre, (terms, _) in zip(means[-2:], _chain_terms(self.sample, roles), strict=True)
        ]
        if roles.time_column is None:
            return *found, 1.0
        time, count = self.partitions.reduce(_time_and_steps, operator.add, len(roles.covariates))
        return *found, float(time / count) if time else 1.0

    def set_model(self, model: Model, scales: list[Scale], team: Team) -> None:
        """Plan the E-step. A cluster's worker holds too many partitions to keep their buffers."""
        is_local = self.partitions.local is not None
        arguments = model, team if is_local else Team(1), scales, is_local
        self.partitions = self.partitions.map(_planned, *arguments)

    def digest(self) -> int:
        return self.partitions.reduce(_digest, operator.add)

    def _sample(self) -> Data:
        return self.partitions.local

    def held_out(self, observe: Observe, X: Any, y: Any) -> Partitions:
        """Read the data of `validation`."""
        return Partitions([observe(X, y)[1]])


def expect(partitions: Partitions, theta: Floats, counts: bool, pairs: bool) -> Expectation:
    """Take the E-step over all partitions, with `counts` or only for the likelihood."""
    return partitions.total(_expect, Expectation.plus, theta, counts, pairs)


def require_paths(partitions: Partitions, theta: Floats) -> None:
    """Raise the error that says where the data is impossible."""
    partitions.total(_require_paths, min, theta)


# What the partitions are asked. A cluster pickles these functions.


def _both_outlines(a: Any, b: Any) -> tuple[dict[Any, None], list[Part], Roles]:
    if (a[2].levels or {}) != (b[2].levels or {}):
        raise ValueError(
            "the partitions differ in the levels of a factor; pass its indicators instead"
        )
    if [part.columns for part in a[1]] != [part.columns for part in b[1]]:
        raise ValueError("the partitions differ in their columns")
    return a[0] | b[0], a[1], a[2]


def _symbols(data: Data) -> list[dict[Any, None]]:
    return [dict.fromkeys(b.coded.used().values() if b.symbols else ()) for b in data.blocks]


def _chain_terms(data: Data, roles: Roles) -> list[tuple[Floats, Floats]]:
    """Return the covariates of the start and of the moves, each with the weights of its rows."""
    columns = np.zeros((len(data), 0)) if data.covariates is None else data.covariates
    firsts, weights = first_rows(data.offsets, 1), data.position_weights()
    of_start, of_moves = columns[firsts, len(roles.of_steps) :], columns[:, : len(roles.covariates)]
    used: Rows = slice(None) if roles.time_column is None else entered_rows(data.offsets) - 1
    return [(of_start, weights[firsts]), (of_moves[used], weights[used])]


def _triangles(data: Data, parts: list[Part], roles: Roles) -> list[Floats]:
    """Return the triangles of each block's covariates, of the start's and of the moves'."""
    found = []
    for part, block in zip(of_blocks(parts), data.blocks, strict=True):
        count = len(part.family._unpenalised(part.covariates))
        terms = part.worker._regressors(block.present_rows()[1])[:, -count:] if count else None
        found.append(triangle(np.zeros((0, 0)) if terms is None else terms))
    return found + [triangle(*own) for own in _chain_terms(data, roles)]


def _time_and_steps(data: Data, column: int) -> Floats:
    assert data.covariates is not None
    entered, times = entered_rows(data.offsets), data.covariates[:, column]
    return np.array([(times[entered] - times[entered - 1]).sum(), len(entered)])


def _planned(data: Data, model: Model, *settings: Any) -> EStep:
    return e_step_for(model, data, *settings)


def _digest(e_step: EStep) -> int:
    return e_step.data.digest()


def _loaded(e_steps: list[EStep], theta: Floats) -> list[EStep]:
    e_steps[0].load(theta)
    for e_step in e_steps[1:]:
        e_step.load(theta, e_steps[0].tables)
    return e_steps


def _expect(e_steps: list[EStep], theta: Floats, counts: bool, pairs: bool) -> Expectation:
    found = [
        own.expect(pairs) if counts else Expectation(own.log_likelihood())
        for own in _loaded(e_steps, theta)
    ]
    return functools.reduce(Expectation.plus, found)


def _require_paths(e_steps: list[EStep], theta: Floats) -> int:
    try:
        for e_step in _loaded(e_steps, theta):
            e_step.require_paths(e_step.log_likelihoods())
    except InfeasibleError as error:
        causes = "zeros come from init, or from a Dirichlet prior below 1"
        raise InfeasibleError(f"{error}; {causes}") from None
    return 0
