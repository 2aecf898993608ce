"""A fit's observations, as partitions, and the E-step over them."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastcrf._base.estimator import with_fit
from fastcrf._core.errors import InfeasibleError
from fastcrf._core.partitions import Partitions
from fastcrf._core.threads import Team
from fastcrf._core.types import Floats, Ints
from fastcrf._hmm.data.columns import Roles
from fastcrf._hmm.data.covariates import Standard, joined, require_independent, triangle
from fastcrf._hmm.data.observed import Observed, Params
from fastcrf._hmm.data.sequences import Sequences
from fastcrf._hmm.data.states import Labelling
from fastcrf._hmm.emissions.family import Family
from fastcrf._hmm.forward_backward import ForwardBackward
from fastcrf._hmm.model import HiddenChain, passes_over
from fastcrf._hmm.parts.joint import Parts
from fastcrf._hmm.parts.part import Unit
from fastcrf._hmm.parts.runs import RunPasses
from fastcrf._hmm.parts.table import Table
from fastcrf._hmm.transitions.logit import Logit
from fastcrf._hmm.transitions.plain import Transitions
from fastcrf._hmm.transitions.varying import VaryingPasses
from fastcrf._labels.values import in_order

_SOME_ROWS = 4096  # of each partition, from which the units of covariates are taken


@dataclass(frozen=True)
class Partition:
    """Sequences as they were read, before the states and the emission family are settled."""

    data: Any  # `Numbers`, `Coded` or `Table`
    offsets: Ints
    labelling: Labelling | None
    weights: ArrayLike | None = None
    covariates: Floats | None = None
    roles: Roles = Roles()  # noqa: RUF009, it is frozen

    def __sizeof__(self) -> int:  # by which Dask judges the cost of moving it
        return 8 * int(self.offsets[-1])

    def labels(self) -> dict[Any, None]:
        return {} if self.labelling is None else self.labelling.coded.labels()

    def observed(self, classes: list[Any]) -> Observed:
        allowed = None if self.labelling is None else self.labelling.allowed(classes)
        observed = Observed(self.data, self.offsets, allowed, None, self.covariates)
        return observed if self.weights is None else observed.weighted(self.weights)


class Expectation(NamedTuple):
    log_likelihood: float
    counts: Any  # rows: the starts, the k rows of transitions, then the emissions' statistics
    of_emissions: Any = None  # in place of those last rows, for a family that counts in Python
    of_transitions: Any = None  # where they have covariates

    def plus(self, other: Expectation) -> Expectation:
        return Expectation._make(
            a if a is None else a + b for a, b in zip(self, other, strict=True)
        )


class TrainingData:
    """A fit calls `set_states` and then `set_model`; after each, `overview` stands for the data.

    On one machine the overview is the data itself. A cluster overrides the last two methods.
    """

    overview: Observed

    def __init__(self, parts: Partitions, X: Sequences) -> None:
        self.parts, self._X = parts, X  # X only names the data in messages
        labels, self.roles = parts.reduce(_described, _both_described)
        self.labels = in_order(labels)

    def set_states(self, classes: list[Any]) -> None:
        self.parts = self.parts.map(Partition.observed, classes)
        self.overview = self._sketch(len(classes))
        names_columns = isinstance(self.overview.data, Table) and self.overview.offsets[-1]
        if not (names_columns or self.overview.data.has_values()):
            raise ValueError("there is no data to fit: X is empty, missing or of weight 0")

    def check_covariates(self) -> Logit | None:
        """Refuse any that are collinear. Returns the transitions, if they have covariates."""
        owners = [
            (unit.part.title, unit.part.covariates) for unit, _ in _regressions(self.overview)
        ]
        owners += [("transition_covariates", self.roles.covariates)] * bool(self.roles.covariates)
        found = None
        triangles = self.parts.reduce(_triangles, _joined) if owners else []
        for (owner, keys), r in zip(owners, triangles, strict=True):
            if r[0, 0]:  # or there is no row to explain, which is refused later
                found = require_independent(r, [f"column {key!r}" for key in keys], owner)
        if found is None or not self.roles.covariates:
            return None
        return Logit(
            found, Standard.of(np.vstack(self.parts.reduce(_some_covariates, operator.add)))
        )

    def set_model(self, model: HiddenChain, team: Team) -> None:
        """Its parameters are not read."""
        self._model = model = replace(model, params={}, predicting=False)
        is_local, family, k = self.parts.local is not None, model.family, model.k
        self.parts = self.parts.map(_plan, family, self._X, k, team if is_local else None)
        local = self.parts.local
        self.overview = local.observed if is_local else _adapted(self.overview, family, self._X)

    def expect(self, params: Params, with_counts: bool, with_pairs: bool) -> Expectation:
        arguments = self._model.classes, self._model.transitions, params, with_counts, with_pairs
        return self.parts.total(_expect, Expectation.plus, *arguments)

    def excerpt(self, observed: Observed) -> TrainingData:
        """Training data on this machine, from some of `sample()`."""
        small, model = object.__new__(TrainingData), self._model
        passes = passes_over(observed, model.family, model.k, Team(1), keeps_buffers=True)
        small.parts, small.overview, small._model = Partitions([passes]), observed, model
        return small

    def held_out(self, hmm: Any, fit: Any, X: Any, y: Any) -> Partitions:
        """Observations for validation, as the estimator reads them with this fit."""
        return Partitions([with_fit(hmm, fit)._observe(X, None, y, "y")[1]])

    def digest(self) -> int:
        return self.parts.reduce(_digest, operator.add)

    def longest(self) -> int:
        return self.parts.reduce(operator.attrgetter("longest"), max)

    def _sketch(self, k: int) -> Observed:
        return self.parts.local

    def sample(self) -> Observed:
        """Real positions, from which to draw starts."""
        return self.overview


def _described(part: Partition) -> tuple[dict[Any, None], Roles]:
    return part.labels(), part.roles


def _both_described(a: Any, b: Any) -> tuple[dict[Any, None], Roles]:
    return a[0] | b[0], a[1]


def _regressions(observed: Observed) -> list[tuple[Unit, Floats]]:
    """Each unit that has covariates, and those in the rows that it explains."""
    if not isinstance(data := observed.data, Table):
        return []
    pairs = zip(data.units, data.blocks, strict=True)
    return [(unit, X[:, 1 + unit.part.lags :]) for unit, (_, X) in pairs if unit.part.covariates]


def _triangles(observed: Observed) -> list[Floats]:
    found = [triangle(covariates) for _, covariates in _regressions(observed)]
    if observed.covariates is not None:
        found.append(triangle(observed.covariates, observed.position_weights()))
    return found


def _some_covariates(observed: Observed) -> list[Floats]:
    assert observed.covariates is not None
    return [observed.covariates[:: 1 + len(observed.covariates) // _SOME_ROWS]]


def _joined(a: list[Floats], b: list[Floats]) -> list[Floats]:
    return list(map(joined, a, b))


def _adapted(observed: Observed, family: Family, X: Sequences) -> Observed:
    return replace(observed, data=family.adapt(observed.data, X))


def _plan(
    observed: Observed, family: Family, X: Sequences, k: int, team: Team | None
) -> ForwardBackward | VaryingPasses:
    """There is no team on a cluster, where a worker holds too many partitions to keep buffers."""
    adapted = _adapted(observed, family, X)
    is_plain = adapted.allowed is None and adapted.covariates is None
    if (
        isinstance(family, Parts)
        and is_plain
        and adapted.data.codes is not None
        and not family.lone
    ):
        return RunPasses(family, adapted, k, team or Team(1), keeps_buffers=team is not None)
    return passes_over(adapted, family, k, team or Team(1), keeps_buffers=team is not None)


def _digest(part: ForwardBackward) -> int:
    return part.observed.digest()


def _expect(
    parts: list[Any],
    classes: list[Any],
    transitions: Transitions,
    params: Params,
    with_counts: bool,
    with_pairs: bool,
) -> Expectation:
    family, found = parts[0].family, []
    prepared = family.prepare(params, predicting=False)
    for part in parts:
        data, k, posteriors, of_transitions = part.observed.data, len(classes), None, None
        if with_counts and family.needs_posteriors(data):
            posteriors = np.empty((part.observed.offsets[-1], k))
        if isinstance(part, ForwardBackward):
            totals, counts = part.run(
                params,
                prepared,
                with_counts=with_counts,
                with_pairs=with_pairs,
                posteriors=posteriors,
            )
        elif with_counts:
            totals, counts, of_transitions = part.expect(transitions, params, prepared, posteriors)
        else:
            totals, counts = part.run(params, prepared)
        if (log_likelihood := part.observed.total(totals)) == -np.inf:
            model = HiddenChain(family, classes, params, transitions, predicting=False)
            try:
                model.require_paths(totals, part.observed)
            except InfeasibleError as error:
                causes = "zeros come from init, or from a Dirichlet prior below 1"
                raise InfeasibleError(f"{error}; {causes}") from None
        of_emissions = None
        if counts is not None and not family.counts_in_kernel:
            own = counts[1 + k :] if posteriors is None else posteriors
            counts, of_emissions = counts[: 1 + k], family.statistics(prepared, data, own)
        found.append(Expectation(log_likelihood, counts, of_emissions, of_transitions))
    return functools.reduce(Expectation.plus, found)
