"""A fitted HMM as a table to print."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.fitted import Fit
from fastcrf._hmm.transitions.logit import COEF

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
    """What `HMM.summary` gives. It prints as a table.

    Attributes
    ----------
    rows : list of (name, estimate, error, low, high)
    mean_stays : dict
        For each state, the positions that a visit lasts on average.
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

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return self.n_parameters * math.log(self.n_observations) - 2 * self.log_likelihood

    def __repr__(self) -> str:
        cells = [["", "estimate", "std. error", "2.5%", "97.5%"]]
        for name, estimate, *rest in self.rows:
            shown = ["fixed", "", ""] if rest[0] == 0 else [f"{value:.4g}" for value in rest]
            cells.append([name, f"{estimate:.4g}", *shown])
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
            for name, *rest in cells
        ]
        stays = ", ".join(f"{_text(state)}: {stay:.4g}" for state, stay in self.mean_stays.items())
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


def summarise(fit: Fit, errors: Params, log_likelihood: float, n: float) -> Summary:
    with np.errstate(divide="ignore"):
        stays = 1 / np.maximum(1 - fit.model.params["transmat"].diagonal(), 0)
    by_state = dict(zip(fit.model.classes, stays.tolist(), strict=True))
    rows = [row for name, error in errors.items() for row in _rows(fit, name, error)]
    return Summary(rows, by_state, log_likelihood, fit.n_parameters, n)


def _rows(fit: Fit, name: str, errors: Any) -> Iterator[Estimate]:
    model, value = fit.model, fit.model.params[name]
    is_own = name not in model.chain_names
    is_shared = is_own and model.family.is_shared(name)
    axes: list[Any] = [model.classes, model.classes, ["intercept", *model.roles.covariates]]
    if is_own:
        axes = [model.classes] * model.family.has_states(name, value, model.k)
        axes += model.family.axis_names(name, model.roles)
    axes += map(range, value.shape[len(axes) :])
    low, high = model.family.limits(name) if is_own else (-math.inf, math.inf)
    if name in model.distributions:
        low, high = 0, 1
    for index in np.ndindex(value.shape):
        if (is_shared and index[0]) or (name == COEF and not is_own and index[0] == index[1]):
            continue
        labels = [_text(axis[i]) for axis, i in zip(axes, index, strict=False)][is_shared:]
        estimate, error = float(value[index]), float(errors[index])
        title = _text(name) + (f"[{', '.join(labels)}]" if labels else "")
        yield Estimate(title, estimate, error, *_interval(estimate, error, low, high))


def _interval(estimate: float, error: float, low: float, high: float) -> tuple[float, float]:
    """Symmetric in the logit of a probability and in the log of a size, so that it stays valid."""
    if low < 0 or not 0 < estimate < high:
        return estimate - _Z * error, estimate + _Z * error
    if high > 1:
        factor = math.exp(min(_Z * error / estimate, 100))
        return estimate / factor, estimate * factor
    odds = (1 - estimate) / estimate
    factor = math.exp(min(_Z * error / (estimate * (1 - estimate)), 100))
    return 1 / (1 + odds * factor), 1 / (1 + odds / factor)


def _text(label: Any) -> str:
    """On one line, whatever it holds."""
    return text if (text := str(label)).isprintable() else repr(text)
