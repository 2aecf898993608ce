"""A fit's observations, as partitions, and the E-step over them."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._core.errors import InfeasibleError
from fastcrf._core.partitions import Partitions
from fastcrf._core.threads import Team
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.observed import Observed, Params
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.data.states import Labelling
from fastcrf._hmm.emissions.family import Family
from fastcrf._hmm.forward_backward import ForwardBackward
from fastcrf._hmm.model import HiddenChain
from fastcrf._labels.values import in_order


@dataclass(frozen=True)
class Partition:
    """Sequences as they were read, before the states and the emission family are settled."""

    data: Any  # `Numbers` or `Coded`
    offsets: Ints
    labelling: Labelling | None
    weights: ArrayLike | None = None

    def __sizeof__(self) -> int:  # by which Dask judges the cost of moving it
        return 8 * int(self.offsets[-1])

    def labels(self) -> dict[Any, None]:
        return {} if self.labelling is None else self.labelling.coded.labels()

    def observed(self, classes: list[Any]) -> Observed:
        allowed = None if self.labelling is None else self.labelling.allowed(classes)
        observed = Observed(self.data, self.offsets, allowed)
        return observed if self.weights is None else observed.weighted(self.weights)


class Expectation(NamedTuple):
    log_likelihood: float
    counts: Any  # rows: the starts, the k rows of transitions, then the emissions' statistics
    posteriors: Floats | None = None  # for a family that does its own counting

    def plus(self, other: Expectation) -> Expectation:
        counts = None if self.counts is None else self.counts + other.counts
        return Expectation(self.log_likelihood + other.log_likelihood, counts)


class TrainingData:
    """A fit calls `set_states` and then `set_family`; after each, `overview` stands for the data.

    On one machine the overview is the data itself. A cluster overrides the last two methods.
    """

    overview: Observed

    def __init__(self, parts: Partitions, X: Sequences) -> None:
        self.parts, self._X = parts, X  # X only names the data in messages
        self.labels = in_order(parts.reduce(Partition.labels, operator.or_))

    def set_states(self, classes: list[Any]) -> None:
        self._classes = classes
        self.parts = self.parts.map(Partition.observed, classes)
        self.overview = self._sketch(len(classes))
        if not self.overview.data.has_values():
            raise ValueError("there is no data to fit: X is empty, missing or of weight 0")

    def set_family(self, family: Family, team: Team) -> None:
        is_local, k = self.parts.local is not None, len(self._classes)
        self.parts = self.parts.map(_plan, family, self._X, k, team if is_local else None)
        local = self.parts.local
        self.overview = local.observed if is_local else _adapted(self.overview, family, self._X)

    def expect(self, params: Params, with_counts: bool, with_pairs: bool) -> Expectation:
        arguments = self._classes, params, with_counts, with_pairs
        return self.parts.total(_expect, Expectation.plus, *arguments)

    def excerpt(self, observed: Observed, family: Family) -> TrainingData:
        """Training data on this machine, from some of `sample()`."""
        small = TrainingData(
            Partitions([Partition(observed.data, observed.offsets, None)]), self._X
        )
        passes = ForwardBackward(family, observed, len(self._classes), Team(1), keeps_buffers=True)
        small.parts, small.overview, small._classes = Partitions([passes]), observed, self._classes
        return small

    def digest(self) -> int:
        return self.parts.reduce(_digest, operator.add)

    def longest(self) -> int:
        return self.parts.reduce(operator.attrgetter("longest"), max)

    def _sketch(self, k: int) -> Observed:
        return self.parts.local

    def sample(self) -> Observed:
        """Real positions, from which to draw starts."""
        return self.overview


def _adapted(observed: Observed, family: Family, X: Sequences) -> Observed:
    return replace(observed, data=family.adapt(observed.data, X))


def _plan(
    observed: Observed, family: Family, X: Sequences, k: int, team: Team | None
) -> ForwardBackward:
    """There is no team on a cluster, where a worker holds too many partitions to keep buffers."""
    adapted = _adapted(observed, family, X)
    return ForwardBackward(family, adapted, k, team or Team(1), keeps_buffers=team is not None)


def _digest(part: ForwardBackward) -> int:
    return part.observed.digest()


def _expect(
    parts: list[ForwardBackward],
    classes: list[Any],
    params: Params,
    with_counts: bool,
    with_pairs: bool,
) -> Expectation:
    family, found = parts[0].family, []
    prepared = family.prepare(params, predicting=False)
    for part in parts:
        posteriors = None
        if with_counts and not family.counts_in_kernel:
            posteriors = np.empty((part.observed.offsets[-1], len(classes)))
        totals, counts = part.run(
            params, prepared, with_counts=with_counts, with_pairs=with_pairs, posteriors=posteriors
        )
        if (log_likelihood := part.observed.total(totals)) == -np.inf:
            model = HiddenChain(family, classes, params, predicting=False)
            try:
                model.require_paths(totals, part.observed)
            except InfeasibleError as error:
                causes = "zeros come from init, or from a Dirichlet prior below 1"
                raise InfeasibleError(f"{error}; {causes}") from None
        found.append(Expectation(log_likelihood, counts, posteriors))
    return functools.reduce(Expectation.plus, found)
