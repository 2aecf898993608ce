"""Baum-Welch: the one EM loop of every family."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcrf._arrays import generator
from fastcrf._chain import InfeasibleError
from fastcrf._hmm.family import Dirichlet, Learner, Observed, Params
from fastcrf._hmm.model import CHAIN_NAMES, HiddenChain
from fastcrf._hmm.passes import Passes
from fastcrf._hmm.restarts import Restarts
from fastcrf._hmm.starts import chain_start, hints_for
from fastcrf._solvers.progress import Progress
from fastcrf._types import Floats

_ALIKE = 1e-3  # between two states' profiles
_NO_MASS = 1e-10  # of an observation: too little to estimate from


@dataclass(frozen=True)
class Run:
    """One restart's result."""

    params: Params
    merit: float  # higher is better
    occupancy: Floats
    converged: bool
    history: list[dict[str, Any]]


def draw_start(
    observed: Observed,
    learner: Learner,
    k: int,
    given: Params,
    drawn: Collection[str],
    restart: int,
    rng: np.random.Generator,
) -> Params:
    hints = hints_for(observed, k, given, restart, rng)
    start = chain_start(observed, hints)
    return start | learner.start(given, hints) if set(drawn) - set(CHAIN_NAMES) else start


@dataclass(frozen=True)
class BaumWelch:
    passes: Any  # `Passes`, or their like on other machines
    classes: list[Any]
    learner: Learner
    priors: dict[str, Dirichlet]  # of the chain's parameters
    free: Collection[str]

    @property
    def _observed(self) -> Observed:
        observed: Observed = self.passes.observed
        return observed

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
        random_state: Any,
        progress: Callable[..., Progress],
        restarts: Restarts,
    ) -> Run:
        """Restart from what is `given`, with the `drawn` parameters new each time."""
        rng, best = generator(random_state) if drawn else None, None
        for number in range(max(n_init if drawn else 1, restarts.first + 1)):
            # Drawn even if a checkpoint is past it, so that the later starts are the same.
            start = given if rng is None else self._draw(given, drawn, number, rng) | given
            for params in restarts.starts(number, start):
                with progress(restarts.keep) as record:
                    if params is not start:
                        record.must_beat(params)
                    run = self._climb(self.learner.admit(params, self.free), record)
                best = run if best is None or run.merit > best.merit else best
                restarts.remember(best.params)
        assert best is not None
        return best

    def _draw(self, *arguments: Any) -> Params:
        if isinstance(self.passes, Passes):
            return draw_start(self._observed, self.learner, len(self.classes), *arguments)
        return self.passes.draw(*arguments)

    def _climb(self, params: Params, progress: Progress) -> Run:
        _, value, counts, statistics = self._expect(params, True)
        least, going = _NO_MASS * self._unit, True
        while going:
            used, params = counts, self._maximise(params, counts, statistics, least)
            # The last pass only measures, so that the record describes the parameters returned.
            counting = len(progress.history) + 1 < progress.max_iter
            last, (likelihood, value, counts, statistics) = value, self._expect(params, counting)
            scores = {"log_likelihood": likelihood, "log_posterior": value, "gain": value - last}
            going = progress.note(scores, abs(value - last) < progress.tol, params.copy)
        if progress.best is None and "validation_loss" in progress.history[0]:
            raise ValueError("the validation data is impossible under every iterate of the model")
        if progress.best is not None:
            params, value = progress.best, -progress.best_loss
        occupancy = used[: 1 + len(self.classes)].sum(axis=0)
        return Run(params, value, occupancy, progress.converged, progress.history)

    def _expect(self, params: Params, counting: bool) -> tuple[float, float, Any, Any]:
        """The log-likelihood, that plus the log prior, the counts, and the emissions' part."""
        family, observed, k = self.passes.family, self.passes.observed, len(self.classes)
        posteriors = None
        if counting and not family.counts_in_kernel:
            posteriors = np.empty((observed.offsets[-1], k))
        totals, counts = self.passes.run(
            params, family.prepare(params, False), counting, posteriors
        )
        value = likelihood = observed.total(totals)
        if likelihood == -np.inf:
            try:
                HiddenChain(family, self.classes, params, False).require_paths(totals, observed)
            except InfeasibleError as error:
                causes = "zeros come from init, or from a Dirichlet prior below 1"
                raise InfeasibleError(f"{error}; {causes}") from None
        value += self.learner.log_prior(params)
        for name, prior in self.priors.items():
            value += prior.log_density(params[name])
        statistics = counts[1 + k :] if posteriors is None and counts is not None else posteriors
        return likelihood, value, counts, statistics

    def _maximise(self, old: Params, counts: Floats, statistics: Floats, least: float) -> Params:
        new = old.copy()
        if "startprob" in self.free:
            start = self.priors["startprob"].mode(counts[:1], old["startprob"][None], least)
            new["startprob"] = start[0]
        if "transmat" in self.free:
            pairs = counts[1 : 1 + len(self.classes)]
            new["transmat"] = self.priors["transmat"].mode(pairs, old["transmat"], least)
        if self._learns_emissions:
            new |= self.learner.update(statistics, old, self.free, least)
        return new

    @functools.cached_property
    def _learns_emissions(self) -> bool:
        return any(name not in CHAIN_NAMES for name in self.free)

    def complaints(self, run: Run) -> list[str]:
        """Signs that the data does not support the model."""
        found = [self.learner.complaint(run.params, self.free)]
        weights = self._observed.weights
        lightest = 1.0 if weights is None else weights[weights > 0].min()
        if len(idle := np.flatnonzero(run.occupancy < 0.5 * lightest)):
            names = [self.classes[state] for state in idle]
            found.append(f"the data all but never visits the states {names!r:.200}")
        if "transmat" in self.free and len(self.classes) > 1 and self.passes.longest == 1:
            found.append(
                "every sequence has one position, so no transition was seen; a list of lists is "
                "several sequences, so pass rows as an array"
            )
        if self._observed.allowed is None and self._learns_emissions:
            found.append(self._twins(run.params))
        return [complaint for complaint in found if complaint]

    def _twins(self, params: Params) -> str | None:
        profiles = self.learner.profiles(params)
        keys = (profiles * np.cos(np.arange(profiles.shape[1]))).sum(axis=1)  # twins sort together
        for a, b in itertools.pairwise(keys.argsort().tolist() if profiles.size else ()):
            if abs(profiles[a] - profiles[b]).max() < _ALIKE:
                a, b = sorted([a, b])
                return (
                    f"states {self.classes[a]!r} and {self.classes[b]!r} emit alike and cannot "
                    "separate; use fewer states, or a start in which they differ"
                )
        return None
