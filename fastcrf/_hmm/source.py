"""Where a fit's observations are."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from fastcrf._hmm.family import Family, Observed
from fastcrf._hmm.model import HiddenChain
from fastcrf._hmm.passes import Passes
from fastcrf._hmm.sequences import Sequences
from fastcrf._hmm.states import Labelling


class Source(abc.ABC):
    """A fit asks for these in order, as it settles the states and then the family."""

    labels: list[Any]

    @abc.abstractmethod
    def observed(self, classes: list[Any]) -> Observed: ...

    @abc.abstractmethod
    def adapt(self, family: Family, observed: Observed) -> Observed: ...

    @abc.abstractmethod
    def passes(
        self, model: HiddenChain, observed: Observed, n_jobs: int | None
    ) -> contextlib.AbstractContextManager[Any]: ...


class Local(Source):
    def __init__(
        self,
        X: Sequences,
        read: Callable[[Sequences], Any],
        labelling: Labelling | None,
        weights: ArrayLike | None,
    ) -> None:
        self._X, self._read, self._labelling, self._weights = X, read, labelling, weights
        self.labels = [] if labelling is None else labelling.labels()

    def observed(self, classes: list[Any]) -> Observed:
        allowed = None if self._labelling is None else self._labelling.allowed(classes)
        observed = Observed(self._read(self._X), self._X.offsets, allowed)
        if self._weights is not None:
            observed = observed.weighted(self._weights)
        if not observed.data.has_values():
            raise ValueError("there is no data to fit: X is empty, missing or of weight 0")
        return observed

    def adapt(self, family: Family, observed: Observed) -> Observed:
        return replace(observed, data=family.adapt(observed.data, self._X))

    @contextlib.contextmanager
    def passes(self, model: HiddenChain, observed: Observed, n_jobs: int | None) -> Iterator[Any]:
        with model.team(observed, n_jobs) as team:
            yield Passes(model.family, observed, model.k, team)
