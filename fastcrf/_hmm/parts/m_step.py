"""The starts and the M-step of a model from parts: each unit takes its own."""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcrf._core.types import Floats
from fastcrf._hmm.data.covariates import newton_step
from fastcrf._hmm.data.numbers import Numbers
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions.family import Domain, MStep
from fastcrf._hmm.families.base import Scale
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.families.gaussian_mixture import GaussianMixture
from fastcrf._hmm.families.multinomial import Multinomial
from fastcrf._hmm.families.scalar import Scalar
from fastcrf._hmm.parts.joint import Parts, Prepared
from fastcrf._hmm.parts.part import Unit
from fastcrf._hmm.parts.table import Table
from fastcrf._hmm.starts import Clusters, Hints, Seeding, some_rows, trimmed, with_exceptions
from fastcrf._kernels.hmm.extrapolation import Kind

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

_COUNTED = Categorical, Multinomial  # their statistics are counts
_SAMPLE = 4096  # rows that a start is drawn from, and as many that have a hint
_BLUR = 0.01  # of a start's mass goes to all states alike, so that each sees a little of everything
_REACH = 5  # rows on each side, which a state that persists mostly shares
_RUNS_A_STATE = 3  # in a start that cuts the rows at random


class PartsMStep(MStep):
    def __init__(self, family: Parts, data: Table, smoothing: float) -> None:
        """`smoothing` is added to each count of a symbol or outcome in a state."""
        self._family, self._data, self._smoothing = family, data, smoothing
        self._kept_features: dict[Seeding, Numbers] = {}
        self._kept_units: dict[tuple[str, ...], list[tuple[Unit, list[str], Scale]]] = {}
        self.is_exact = all(unit.family._is_exact for unit in family.units)

    def _units(self, free: Collection[str]) -> list[tuple[Unit, list[str], Scale]]:
        """Each with its fixed names."""
        if (key := tuple(free)) not in self._kept_units:
            self._kept_units[key] = [
                (unit, [name for name, full in unit.names.items() if full not in free], scale)
                for unit, scale in zip(self._family.units, self._family.scales, strict=True)
            ]
        return self._kept_units[key]

    def start(self, given: Params, hints: Hints) -> Params:
        family, (data, hints) = self._family, self._sample(hints)
        seeding, weights = hints.style.seeding, np.zeros((hints.k, len(data)))
        data = self._trimmed(data, seeding)
        if hints.at_random and not len(hints.rows) and hints.rng.random() < 0.5:
            # Regimes may differ in their slopes or spreads, which no clusters show.
            cuts = np.sort(hints.rng.integers(len(data), size=_RUNS_A_STATE * hints.k))
            weights[np.searchsorted(cuts, np.arange(len(data))) % hints.k, np.arange(len(data))] = 1
        else:
            if seeding not in self._kept_features or len(self._data) > _SAMPLE:
                self._kept_features[seeding] = self._features(data, seeding is not Seeding.USUAL)
            clusters = Clusters.find(self._kept_features[seeding], hints)
            weights[clusters.groups, clusters.rows] = 1
        start = self._estimate(data, weights, hints)
        if given.keys() & family.forms.keys() and not len(hints.rows):
            # The given values tell the states apart, so the rest must follow their order.
            logs = family.logs(Prepared(start | given, False), data)
            start = self._estimate(data, 1.0 * (logs == logs.max(axis=0)), hints)
        return start

    def _trimmed(self, data: Table, seeding: Seeding) -> Table:
        """Without outliers in the columns of numbers, whose moments the starts take."""
        scalars = [unit for unit in self._family.units if isinstance(unit.family, Scalar)]
        places = sorted({place for unit in scalars for place in unit.places.tolist()})
        values = data.values.copy()
        values[:, places] = trimmed(values[:, places], seeding)
        return replace(data, values=values)

    def _sample(self, hints: Hints) -> tuple[Table, Hints]:
        """Some rows, in their order, and the hints about those."""
        if len(self._data) <= _SAMPLE:
            return self._whole, hints
        hinted = some_rows(len(hints.rows), _SAMPLE, hints.rng)
        rows = np.union1d(hints.rows[hinted], some_rows(len(self._data), _SAMPLE, hints.rng))
        data = self._data.take(rows := with_exceptions(self._data, rows)).dense()
        if not all(len(X) for _, X in data.blocks):
            values = np.concatenate([data.values, self._data.sketch(_SAMPLE // 16).values])
            data = replace(data, values=values)
        places = np.searchsorted(rows, hints.rows[hinted])
        return data, replace(hints, rows=places, states=hints.states[hinted])

    @functools.cached_property
    def _whole(self) -> Table:
        return self._data.dense()

    def _features(self, data: Table, of_residuals: bool) -> Numbers:
        """The responses, or what one regression for all states leaves of them."""
        columns = []
        for (unit, _, scale), (rows, X) in zip(self._units(()), data.blocks, strict=True):
            own = unit.family._features(X[:, : len(unit.columns)])
            if unit.n_terms and of_residuals:
                design = scale.terms.design(X[:, 1:])
                own = own - (newton_step((design @ own).T, (design @ design.T)[None]) @ design).T
                if not unit.is_linear:
                    own = _local_means(own * design.T)
            columns.append(np.full((len(data), own.shape[1]), np.nan))
            columns[-1][rows] = own
        features = np.hstack(columns)
        return Numbers(features[:, ~np.isnan(features).all(axis=0)], True, None)

    def _estimate(self, data: Table, weights: Floats, hints: Hints) -> Params:
        family = self._family
        weights = weights + _BLUR * weights.mean() / hints.k
        start: Params = {name: np.zeros(form.shape) for name, form in family.forms.items()}
        for (unit, _, scale), (rows, X) in zip(self._units(()), data.blocks, strict=True):
            unit.write(start, unit.family._start(X, weights[:, rows], scale, hints.rng))
        for name in family.shared:
            start[name] = np.repeat(start[name].mean(axis=0, keepdims=True), hints.k, axis=0)
        return self.admit(start, family.forms)

    def update(self, counts: Any, old: Params, free: Collection[str], least: float) -> Params:
        new = {name: old[name] for name in self._family.forms}
        for (unit, fixed, scale), statistics in zip(self._units(free), counts, strict=True):
            if len(fixed) < len(unit.names):
                own = unit.own(old)
                if self._smoothing and isinstance(unit.family, _COUNTED):
                    statistics = statistics + self._smoothing
                found = unit.family._update(statistics, own, fixed, scale, least)
                own |= {name: value for name, value in found.items() if name not in fixed}
                unit.write(new, own | unit.family._admit(own, fixed, scale))
        return new

    def log_prior(self, params: Params) -> float:
        counted = [unit for unit in self._family.units if isinstance(unit.family, _COUNTED)]
        tables = [unit.own(params)["probabilities"] for unit in counted if self._smoothing]
        return self._smoothing * sum(float(np.log(table[table > 0]).sum()) for table in tables)

    def admit(self, params: Params, free: Collection[str]) -> Params:
        params = params.copy()
        for unit, fixed, scale in self._units(free):
            unit.write(params, unit.family._admit(unit.own(params), fixed, scale))
        return params

    @functools.cached_property
    def _sizes(self) -> Params:
        """A typical size of each number of a state, for the parameters that have units."""
        sizes: Params = {
            name: np.ones((1, *form.shape[form.has_states :]))
            for name, form in self._family.forms.items()
        }
        for unit, _, scale in self._units(()):
            has_units = unit.is_linear and not unit.family._is_circular
            spread = scale.spread if has_units else np.ones(1)
            for name, ones in unit.own(sizes).items():
                if name == "coef":
                    unit.write(sizes, {name: ones * spread * scale.terms.units()})
                elif self._family.forms[unit.names[name]].is_symmetric:
                    unit.write(sizes, {name: ones * np.outer(spread, spread)})
                elif name in ("mean", "location"):
                    unit.write(sizes, {name: ones * spread})
        return sizes

    def domains(self, start: Params) -> dict[str, Domain] | None:
        domains = {}
        for name, form in self._family.forms.items():
            if form.domain is None:
                return None
            is_real = form.domain.kind == Kind.REAL
            domains[name] = form.domain._replace(
                units=self._sizes[name].ravel() if is_real else None
            )
        return domains

    def compiled(self, engine: Engine, free: Collection[str]) -> Engine.Update | None:
        lone = self._family.lone
        return None if lone is None else lone.update(engine, self._family.k, free)

    def profiles(self, params: Params) -> Floats:
        k, rows, done = self._family.k, [], set[str]()
        for unit, _, scale in self._units(()):
            if isinstance(unit.family, GaussianMixture):
                rows.append(unit.family._profiles(unit.own(params), scale))
                done.update(unit.names.values())
        for name, form in self._family.forms.items():
            if not form.has_states or name in done:
                continue
            value = params[name]
            if form.domain is None:  # alike to six digits
                value = 1e3 * value / np.maximum(abs(value).max(axis=0), 1e-300)
            elif form.domain.kind == Kind.REAL:
                value = value / self._sizes[name]
            else:
                value = np.log(value) if form.domain.kind == Kind.POSITIVE else np.sqrt(value)
            rows.append(value.reshape(k, -1))
        return np.hstack([np.zeros((k, 0)), *rows])

    def curvatures(self, counts: Any) -> list[Floats]:
        pairs = zip(self._family.units, counts, strict=True)
        return [found for unit, own in pairs for found in unit.family._curvatures(own)]

    def is_floored(self, params: Params, free: Collection[str]) -> bool:
        units = self._units(free)
        return any(u.family._is_floored(u.own(params), fixed, scale) for u, fixed, scale in units)

    def warning(self, params: Params, free: Collection[str]) -> str | None:
        for unit, fixed, scale in self._units(free):
            if found := unit.family._degeneracy(unit.own(params), fixed, scale):
                return f"in column {' or '.join(map(repr, unit.columns))}, {found}"
        return None


def _local_means(scores: Floats) -> Floats:
    """Of each row's neighbours. One count or mark says little of a slope, but a stretch does."""
    sums = np.cumsum(np.pad(scores, ((_REACH + 1, _REACH), (0, 0))), axis=0)
    return (sums[2 * _REACH + 1 :] - sums[: len(scores)]) / (2 * _REACH + 1)
