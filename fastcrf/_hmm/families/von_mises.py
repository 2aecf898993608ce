"""The von Mises distribution, for angles."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.types import Bools, Floats
from fastcrf._hmm.families.base import Masks, Peak, Scale, all_free
from fastcrf._hmm.families.built_in import special
from fastcrf._hmm.families.scalar import REAL, Scalar
from fastcrf._hmm.parameters import Domain, Params
from fastcrf._kernels.hmm.extrapolation import Kind

_TURN = 2 * math.pi
_MOST_CONCENTRATION = 1e6  # a spread of a thousandth of a radian


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class VonMises(Scalar, built_in=True):
    """Angles in radians, with parameters `mean`, in (−π, π], and `concentration`.

    Parameters
    ----------
    shared : list of str
        The parameters that all states have in common.
    """

    _domains: ClassVar[dict[str, Domain]] = {
        "mean": REAL,
        "concentration": Domain(Kind.NON_NEGATIVE, 0, 1e9),
    }
    _is_circular = True

    def _outside(self, x: NDArray[Any]) -> tuple[Bools, str]:
        return abs(x) > _TURN + 0.01, "an angle in radians, from -2π to 2π"

    def _features(self, X: Floats) -> Floats:
        return np.hstack([np.cos(X), np.sin(X)])

    def _log_density(self, x: Floats, *values: Any) -> Floats:
        mean, concentration = values
        return concentration * (np.cos(x - mean) - 1) - np.log(_TURN * special().i0e(concentration))

    def _distribution(self, x: Floats, *values: Any) -> Floats:
        """It is counted from −π. SciPy's goes on rising by 1 with each turn."""
        from scipy.stats import vonmises

        mean, concentration = values[0], np.maximum(values[1], 1e-300)
        upper = vonmises.cdf(np.clip(x, -math.pi, math.pi) - mean, concentration)
        return np.clip(upper - vonmises.cdf(-math.pi - mean, concentration), 0, 1)

    def _random(self, rng: np.random.Generator, *values: Any) -> Any:
        return wrapped(rng.vonmises(*values))

    def _mean(self, *values: Any) -> Any:
        return _resultant(values[1]) * np.exp(1j * values[0])

    def _start_from(self, X: Floats, weights: Floats, scale: Scale) -> Params:
        flat: Params = {"mean": np.zeros(len(weights)), "concentration": np.ones(len(weights))}
        return self._maximise(
            self._statistics(X, weights, flat, scale), flat, all_free(flat), scale, 0
        )

    def _statistics(self, X: Floats, weights: Floats, params: Params, scale: Scale) -> Floats:
        return np.array([weights.sum(axis=1), weights @ np.cos(X[:, 0]), weights @ np.sin(X[:, 0])])

    def _maximise(
        self, statistics: Any, params: Params, free: Masks, scale: Scale, least: float
    ) -> Params:
        """The mean moves the short way round, and so may leave (−π, π] until the fit ends."""
        mass, total = statistics[0], statistics[1] + 1j * statistics[2]
        mean, old = params["mean"], params["concentration"]
        if "mean" in self.shared:
            mean = mean + wrapped(np.angle((old + 1e-12) @ total) - mean) * free["mean"]
        else:
            mean = mean + wrapped(np.angle(total) - mean) * (mass > least) * free["mean"]
        along = (total * np.exp(-1j * mean)).real
        length = self._ratio("concentration", along, mass, _resultant(old), least)
        return {"mean": mean, "concentration": _concentration(length)}

    def _limits(self, params: Params, scale: Scale) -> dict[str, tuple[Any, Any]]:
        return {"concentration": (0, _MOST_CONCENTRATION)}

    def _peaks(self, params: Params, scale: Scale) -> list[Peak]:
        deviations = 1 / np.sqrt(np.maximum(params["concentration"], 1))
        return [
            Peak(wrapped(params["mean"])[:, None], deviations[:, None], _MOST_CONCENTRATION**-0.5)
        ]

    def _finished(self, params: Params) -> Params:
        return {"mean": wrapped(params["mean"])}


def wrapped(angles: Floats) -> Floats:
    """Return angles in (−π, π]. Those that are there already keep every digit."""
    turns = np.ceil(angles / (2 * math.pi) - 0.5)
    return angles - 2 * math.pi * turns


def _resultant(concentration: Floats) -> Floats:
    """Return E cos(x − mean)."""
    return special().i1e(concentration) / special().i0e(concentration)


def _concentration(length: Floats) -> Floats:
    """Invert `_resultant`, by Newton's method from a rational guess within 7%."""
    length = np.clip(length, 1e-100, 1 - 0.5 / _MOST_CONCENTRATION)
    found = length * (2 - length**2) / (1 - length**2)
    for _ in range(3):
        reached = _resultant(found)
        found = found - (reached - length) / (1 - reached * (reached + 1 / found))
    return found
