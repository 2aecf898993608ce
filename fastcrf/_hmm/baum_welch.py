"""Baum-Welch: the one EM loop of every family."""

import functools
import itertools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcrf._core.progress import Progress
from fastcrf._core.types import Floats
from fastcrf._hmm.data.observed import Params
from fastcrf._hmm.emissions.family import Dirichlet, MStep
from fastcrf._hmm.model import CHAIN_NAMES
from fastcrf._hmm.training_data import Expectation, TrainingData

_ALIKE = 1e-3  # between two states' profiles
_NO_MASS = 1e-10  # of an observation: too little to estimate from


@dataclass(frozen=True)
class Run:
    """One restart's result."""

    params: Params
    score: float  # the log posterior, or with held-out data its mean log-likelihood
    occupancy: Floats
    converged: bool
    history: list[dict[str, Any]]


@dataclass(frozen=True)
class BaumWelch:
    data: TrainingData
    classes: list[Any]
    m_step: MStep
    priors: dict[str, Dirichlet]  # of the chain's parameters
    free: Collection[str]  # the names of the parameters that are learned

    @property
    def _weights(self) -> Floats:
        """What the sequences count for, but for those that are left out."""
        weights = self.data.overview.weights
        return np.ones(1) if weights is None else weights[weights > 0]

    def run(self, start: Params, progress: Progress) -> Run:
        """Iterate until `progress` says to stop."""
        params = self.m_step.admit(start, self.free)
        expected = self.data.expect(params, with_counts=True)
        value = self._log_posterior(expected, params)
        least = _NO_MASS * float(self._weights.mean())
        going = True
        while going:
            used, last = expected.counts, value
            params = self._maximise(params, expected, least)
            # The last pass only measures, so that the record describes the parameters returned.
            is_last = len(progress.history) + 1 >= progress.max_iter
            expected = self.data.expect(params, with_counts=not is_last)
            value = self._log_posterior(expected, params)
            gain = value - last
            likelihood = expected.log_likelihood
            scores = {"log_likelihood": likelihood, "log_posterior": value, "gain": gain}
            going = progress.note(scores, abs(gain) < progress.tol, params.copy)
        if progress.best is None and "validation_loss" in progress.history[0]:
            raise ValueError("the validation data is impossible under every iterate of the model")
        if progress.best is not None:
            params, value = progress.best, -progress.best_loss
        occupancy = used[: 1 + len(self.classes)].sum(axis=0)
        return Run(params, value, occupancy, progress.converged, progress.history)

    def _log_posterior(self, expected: Expectation, params: Params) -> float:
        value = expected.log_likelihood + self.m_step.log_prior(params)
        for name, prior in self.priors.items():
            value += prior.log_density(params[name])
        return value

    def _maximise(self, old: Params, expected: Expectation, least: float) -> Params:
        _, counts, posteriors = expected
        new, k = old.copy(), len(self.classes)
        if "startprob" in self.free:
            start = self.priors["startprob"].mode(counts[:1], old["startprob"][None], least)
            new["startprob"] = start[0]
        if "transmat" in self.free:
            pairs = counts[1 : 1 + k]
            new["transmat"] = self.priors["transmat"].mode(pairs, old["transmat"], least)
        if self._learns_emissions:
            statistics = counts[1 + k :] if posteriors is None else posteriors
            new |= self.m_step.update(statistics, old, self.free, least)
        return new

    @functools.cached_property
    def _learns_emissions(self) -> bool:
        return any(name not in CHAIN_NAMES for name in self.free)

    def warnings(self, run: Run) -> list[str]:
        """Signs that the data does not support the model."""
        found = [self.m_step.warning(run.params, self.free)]
        if len(idle := np.flatnonzero(run.occupancy < 0.5 * self._weights.min())):
            names = [self.classes[state] for state in idle]
            found.append(f"the data all but never visits the states {names!r:.200}")
        if "transmat" in self.free and len(self.classes) > 1 and self.data.longest() == 1:
            found.append(
                "every sequence has one position, so no transition was seen; a list of lists is "
                "several sequences, so pass rows as an array"
            )
        if self.data.overview.allowed is None and self._learns_emissions:
            found.append(self._alike_states(run.params))
        return [warning for warning in found if warning]

    def _alike_states(self, params: Params) -> str | None:
        profiles = self.m_step.profiles(params)
        # Alike rows sort together.
        keys = (profiles * np.cos(np.arange(profiles.shape[1]))).sum(axis=1)
        for a, b in itertools.pairwise(keys.argsort().tolist() if profiles.size else ()):
            if abs(profiles[a] - profiles[b]).max() < _ALIKE:
                a, b = sorted([a, b])
                return (
                    f"states {self.classes[a]!r} and {self.classes[b]!r} emit alike and cannot "
                    "separate; use fewer states, or a start in which they differ"
                )
        return None
