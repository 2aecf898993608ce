"""Baum-Welch: the one EM loop of every family."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastcrf._hmm.family import Dirichlet, Learner, Observed, Params
from fastcrf._hmm.model import CHAIN_NAMES, HiddenChain
from fastcrf._hmm.passes import Passes
from fastcrf._hmm.starts import chain_start, hints_for
from fastcrf._solvers.progress import Progress
from fastcrf._types import Floats

_NO_MASS = 1e-10  # of an observation: too little to estimate from
_PROBES = 256  # positions at which states are compared


@dataclass(frozen=True)
class Run:
    """One restart's result."""

    params: Params
    merit: float  # higher is better
    occupancy: Floats
    converged: bool
    history: list[dict[str, Any]]


@dataclass(frozen=True)
class BaumWelch:
    passes: Passes
    classes: list[Any]
    learner: Learner
    priors: dict[str, Dirichlet]  # of the chain's parameters
    free: Collection[str]

    @property
    def _observed(self) -> Observed:
        return self.passes.observed

    @property
    def _unit(self) -> float:
        """What a typical observation counts for."""
        weights = self._observed.weights
        return 1.0 if weights is None else float(weights[weights > 0].mean())

    def best_of(
        self,
        n_init: int,
        given: Params,
        drawn: Collection[str],
        rng: np.random.Generator,
        progress: Callable[[], Progress],
    ) -> Run:
        """Restart from what is `given`, with the `drawn` parameters new each time."""

        def restart(number: int) -> Run:
            start = {}
            if drawn:
                hints = hints_for(self._observed, len(self.classes), given, number, rng)
                start = chain_start(self._observed, hints)
                if set(drawn) - set(CHAIN_NAMES):
                    start |= self.learner.start(given, hints)
            with progress() as record:
                return self._climb(self.learner.admit(start | given, self.free), record)

        return max(map(restart, range(n_init if drawn else 1)), key=lambda run: run.merit)

    def _climb(self, params: Params, progress: Progress) -> Run:
        _, value, counts, statistics = self._expect(params, True)
        least, k = _NO_MASS * self._unit, len(self.classes)
        while True:
            occupancy = counts[: 1 + k].sum(axis=0)
            params = self._maximise(params, counts, statistics, least)
            # The last pass only measures, so that the record describes the parameters returned.
            counting = len(progress.history) + 1 < progress.max_iter
            last, (likelihood, value, counts, statistics) = value, self._expect(params, counting)
            scores = {"log_likelihood": likelihood, "log_posterior": value, "gain": value - last}
            if not progress.note(scores, abs(value - last) < progress.tol, params.copy):
                break
        if progress.best is not None:
            params, value = progress.best, -progress.best_loss
        return Run(params, value, occupancy, progress.converged, progress.history)

    def _expect(self, params: Params, counting: bool) -> tuple[float, float, Any, Any]:
        """The log-likelihood, that plus the log prior, the counts, and the emissions' statistics."""
        family, observed, k = self.passes.family, self._observed, len(self.classes)
        posteriors = None
        if counting and not family.counts_in_kernel:
            posteriors = np.empty((observed.offsets[-1], k))
        tables = family.prepare(params, False)
        totals, counts = self.passes.run(params, tables, counting, posteriors)
        if totals.min() == -np.inf:
            self._model(params).require_paths(totals, observed)
        likelihood = float(
            (totals if observed.weights is None else totals * observed.weights).sum()
        )
        log_prior = self.learner.log_prior(params)
        log_prior += sum(prior.log_density(params[name]) for name, prior in self.priors.items())
        statistics = counts[1 + k :] if posteriors is None and counts is not None else posteriors
        return likelihood, likelihood + log_prior, counts, statistics

    def _maximise(self, old: Params, counts: Floats, statistics: Floats, least: float) -> Params:
        new = dict(old)
        for name, own in ("startprob", counts[0]), ("transmat", counts[1 : 1 + len(self.classes)]):
            if name in self.free:
                new[name] = self.priors[name].mode(own.copy(), old[name], least)
        if self._learns_emissions:
            new |= self.learner.update(statistics, old, self.free, least)
        return new

    @property
    def _learns_emissions(self) -> bool:
        return any(name not in CHAIN_NAMES for name in self.free)

    def _model(self, params: Params) -> HiddenChain:
        return HiddenChain(self.passes.family, self.classes, params, predicting=False)

    def complaints(self, run: Run) -> list[str]:
        """Signs that the data does not support the model."""
        found = [self.learner.complaint(run.params, self.free)]
        weights = self._observed.weights
        lightest = 1.0 if weights is None else weights[weights > 0].min()
        if len(idle := np.flatnonzero(run.occupancy < 0.5 * lightest)):
            names = [self.classes[state] for state in idle]
            found.append(f"the data all but never visits the states {names!r:.200}; use fewer")
        if self._observed.allowed is None and self._learns_emissions:
            found.append(self._twins(run.params))
        return [complaint for complaint in found if complaint]

    def _twins(self, params: Params) -> str | None:
        """Two states whose densities agree wherever they are probed."""
        n = int(self._observed.offsets[-1])
        probed = np.zeros(n, bool)
        probed[:: max(n // _PROBES, 1)] = True
        data, m = self._observed.data.take(probed), int(np.count_nonzero(probed))
        scores = self._model(params).scores(replace(self._observed, data=data), 0, m)
        scores = np.maximum(scores, -1e100)
        order = np.argsort(scores.sum(axis=0))
        same = abs(np.diff(scores[:, order])).max(axis=0) < 1e-6
        same &= (scores[:, order[1:]] > -1e100).any(axis=0) & data.present().any()
        if not same.any():
            return None
        a, b = (self.classes[state] for state in sorted(order[same.argmax() :][:2]))
        return (
            f"states {a!r} and {b!r} emit alike and cannot separate; use fewer states, or a start "
            "in which they differ"
        )
