"""The chain of an HMM: its start and its transitions, with their M-step."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from fastcrf._core.types import Floats
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions.family import PROBABILITIES, Dirichlet, Domain, distribution

CHAIN_NAMES = ("startprob", "transmat")


@dataclass(frozen=True)
class Transitions:
    """A free start and one table. Every kind has both among its parameters, if only `derived`."""

    names: ClassVar[tuple[str, ...]] = CHAIN_NAMES  # what can be learned
    derived: ClassVar[tuple[str, ...]] = ()
    is_exact: ClassVar[bool] = True  # `update` is a whole M-step

    def check(self, name: str, value: ArrayLike, k: int) -> Floats:
        return distribution(value, name, (k,) if name == "startprob" else (k, k))

    def complete(self, params: Params) -> Params:
        """Add the derived parameters, worked out from those that are learned."""
        return params

    def start(self, params: Params) -> Params:
        """Its own parameters, from a start and a table."""
        return params

    def domains(self) -> dict[str, Domain]:
        return dict.fromkeys(self.names, PROBABILITIES)

    def update(
        self,
        counts: Floats,
        statistics: Any,
        old: Params,
        priors: dict[str, Dirichlet],
        free: Collection[str],
        least: float,
    ) -> Params:
        """`counts` are rows: of the starts, and then of the moves from each state."""
        new = {}
        if "startprob" in free:
            rows = priors["startprob"].mode(counts[:1], old["startprob"][None], least)
            new["startprob"] = rows[0]
        if "transmat" in free:
            new["transmat"] = priors["transmat"].mode(counts[1:], old["transmat"], least)
        return new

    def curvatures(self, statistics: Any) -> list[Floats]:
        """The second derivatives on which its Newton steps rest."""
        return []

    def warning(self, params: Params, free: Collection[str]) -> str | None:
        return None


PLAIN = Transitions()


def chain_priors(
    hmm: Any, transitions: Transitions, fixed: Collection[str], k: int, smoothing: float
) -> dict[str, Dirichlet]:
    """The priors of the start and the moves, from an estimator's options.

    One sequence shows one start, and would rule out all the others. So by default the states share
    one more sequence among them, and each move gains the count `smoothing`.
    """
    priors = {}
    for name, shape, extra in ("startprob", (k,), 1 / k), ("transmat", (k, k), smoothing):
        option, is_derived = f"{name}_prior", name in transitions.derived
        if (value := getattr(hmm, option)) is None:
            value = 1 if is_derived or name in fixed else 1 + extra
        priors[name] = Dirichlet(value, option, shape)
        if is_derived and not priors[name].is_flat:
            raise ValueError(f"{name} follows from {transitions.names[-1]}, so leave out {option}")
    return priors
