"""A fitted HMM as a table to print, with the criteria by which fits are compared."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastcrf._hmm.chains.transitions import COEF, RATES
from fastcrf._hmm.diagnostics.errors import Covariance, Uncertainty
from fastcrf._hmm.model import Fit, Model
from fastcrf._hmm.parameters import COLUMN, NEXT_STATE, STATE, SYMBOL, TERM, Slot
from fastcrf._labels.values import one_line

_Z = 1.959963984540054  # the normal quantile at 97.5%


class Estimate(NamedTuple):
    """One number of a parameter, with its standard error and 95% interval."""

    name: str
    estimate: float
    error: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class Summary:
    """What `HMM.summary` gives. It prints as a table, without the entries that are fixed at 0.

    Attributes
    ----------
    rows : list of (name, estimate, error, low, high)
    mean_stays : dict
        For each state, the positions or the time that a visit lasts on average.
    mean_stay_intervals : dict
        For each state, the 95% interval of that as (low, high).
    log_likelihood, aic, bic : float
    n_parameters : int
    n_observations : int or float
        The positions that are not missing, each as often as its sequence's weight.
    """

    rows: list[Estimate]
    mean_stays: dict[Any, float]
    log_likelihood: float
    n_parameters: int
    n_observations: float
    mean_stay_intervals: dict[Any, tuple[float, float]]

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return self.n_parameters * math.log(self.n_observations) - 2 * self.log_likelihood

    def __repr__(self) -> str:
        cells = [["", "estimate", "std. error", "2.5%", "97.5%"]]
        for name, estimate, *rest in self.rows:
            if rest[0] == 0 and estimate in (0, -math.inf):
                continue
            shown = ["fixed", "", ""] if rest[0] == 0 else [f"{value:.4g}" for value in rest]
            cells.append([name, f"{estimate:.4g}", *shown])
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
            for name, *rest in cells
        ]
        stays = ", ".join(
            f"{one_line(state)}: {stay:.4g}" + f" ({low:.4g} to {high:.4g})" * (low != high)
            for state, stay in self.mean_stays.items()
            for low, high in [self.mean_stay_intervals[state]]
        )
        return "\n".join(
            [
                f"{len(self.mean_stays)} states, {self.n_parameters:,} free parameters, "
                f"{self.n_observations:,.12g} observations",
                f"Log-likelihood {self.log_likelihood:.3f}, AIC {self.aic:.3f}, BIC {self.bic:.3f}",
                f"Mean stay in state {stays}",
                "",
                *lines,
            ]
        )


def summarise(fit: Fit, uncertainty: Uncertainty, log_likelihood: float, n: float) -> Summary:
    model, rows = fit.model, []
    for name, errors in uncertainty.errors().items():
        slot = model.slots[name]
        limits = (0, 1) if slot.is_distribution else (slot.domain or (0, -math.inf, math.inf))[1:3]
        for index, title in _titles(model, slot):
            estimate, error = float(model.params[name][index]), float(errors[index])
            rows.append(Estimate(title, estimate, error, *_interval(estimate, error, *limits)))
    stays = model.transitions.mean_stays(model.theta).tolist()
    least = float(model.roles.time_column is None)  # a stay has at least one position
    intervals = {}
    for state, stay, error in zip(
        model.classes, stays, uncertainty.stay_errors().tolist(), strict=True
    ):
        low, high = _interval(stay - least, error, 0, math.inf)
        intervals[state] = least + low, least + high
    by_state = dict(zip(model.classes, stays, strict=True))
    return Summary(rows, by_state, log_likelihood, fit.n_parameters, n, intervals)


def named_covariance(model: Model, uncertainty: Uncertainty) -> Covariance:
    names: dict[int, str] = {}
    for slot in model.slots.values():
        entries = slot.read(np.arange(len(model.theta)))
        names |= {int(entries[index]): title for index, title in _titles(model, slot)}
    return Covariance([names[entry] for entry in uncertainty.entries], uncertainty.covariance())


def _titles(model: Model, slot: Slot) -> Iterator[tuple[tuple[int, ...], str]]:
    """Yield the index and the name of each number of a parameter that is worth showing."""
    axes = _axis_labels(model, slot)
    for index in np.ndindex(slot.shape):
        is_shared = slot.shared or (bool(index) and index[-1] in slot.param.shared_terms)
        is_repeated = is_shared and STATE in slot.axes
        if (is_repeated and index[0]) or (slot.name in (COEF, RATES) and index[0] == index[1]):
            continue
        labels = [one_line(axis[i]) for axis, i in zip(axes, index, strict=True)][is_repeated:]
        yield index, one_line(slot.name) + (f"[{', '.join(labels)}]" if labels else "")


def _axis_labels(model: Model, slot: Slot) -> list[Any]:
    """Return the names along each axis of a parameter."""
    labels: dict[str, Any] = {STATE: model.classes, NEXT_STATE: model.classes}
    roles = model.roles
    labels[TERM] = [
        "intercept",
        *(roles.covariates if slot.name == COEF else roles.start_covariates),
    ]
    for part in model.parts:
        if slot.name in map(part.name_of, part.slots(model.k, 0)):
            terms = part.worker._term_names()
            terms = [f"{part.columns[t[1]]} lag {t[0]}" if type(t) is tuple else t for t in terms]
            labels |= {
                TERM: terms,
                COLUMN: part.columns,
                SYMBOL: getattr(part.family, "symbols", None),
            }
    return [labels.get(axis, range(size)) for axis, size in zip(slot.axes, slot.shape, strict=True)]


def _interval(estimate: float, error: float, low: float, high: float) -> tuple[float, float]:
    """Return an interval that is symmetric in the logit of a probability or the log of a size."""
    if low < 0 or not 0 < estimate < high:
        return estimate - _Z * error, estimate + _Z * error
    if high > 1:
        factor = math.exp(min(_Z * error / estimate, 100))
        return estimate / factor, estimate * factor
    odds = (1 - estimate) / estimate
    factor = math.exp(min(_Z * error / (estimate * (1 - estimate)), 100))
    return 1 / (1 + odds * factor), 1 / (1 + odds / factor)
