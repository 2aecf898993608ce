"""A cohort is many short series of one length, whose models are fitted together.

A small fit is mostly Python. So a cohort settles its model once, draws and judges the starts of all
its series as arrays, and runs them in a few calls of the loop. Each series goes through the same
arithmetic as it would alone.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from fastcrf._core.partitions import Partitions
from fastcrf._core.threads import Team
from fastcrf._core.types import Floats
from fastcrf._hmm.clusters import sample_size
from fastcrf._hmm.data.record import Block, Data
from fastcrf._hmm.model import Fit
from fastcrf._hmm.passes.e_step import EStep
from fastcrf._hmm.resolution import CohortResolution
from fastcrf._hmm.training.baum_welch import BaumWelch, Run, Runs
from fastcrf._hmm.training.fitting import HMMTraining
from fastcrf._hmm.training.trial import excerpt_of, restarts
from fastcrf._hmm.training.warnings import may_be_alike


def can_lead(training: HMMTraining) -> bool:
    """Return whether other series of this one's shape can be fitted together with it."""
    em, model = training.em, training.initial.model
    factor, n = model.factors[0], em.size.positions
    is_drawn = np.isnan(model.theta[factor.first :])
    return (
        factor.is_alone
        and factor.family._fits_cohorts
        and em.is_compiled
        and em.size.sequences == 1
        and 1 < n <= sample_size(model.k)
        and (is_drawn.all() or not is_drawn.any())
        and len(excerpt_of(model, em.sample) or em.sample) == n
    )


class Cohort(BaumWelch):
    """The fit that leads it, on (series, positions, columns) values that have no gap."""

    resolution: CohortResolution

    def __init__(self, leader: BaumWelch, values: Floats) -> None:
        model, offsets = leader.problem.model, leader.sample.offsets
        scales = [model.factors[0].family._scale(Block(values), 0)]
        problem = replace(leader.problem, scales=scales)
        # The kernels see the series end to end, and the plan of the first serves for each.
        stacked = Data([Block(values.reshape(-1, values.shape[-1]))], offsets)
        partitions = Partitions([EStep(model, stacked, Team(1), scales, True)])
        sample = Data([Block(values)], offsets)
        super().__init__(problem, partitions, sample, leader.size, leader.tol)
        self.n_series, self.resolution = len(values), CohortResolution(model, sample, scales)


def fit_cohort(
    leader: HMMTraining, random_state: int | None, values: Floats
) -> list[tuple[Fit, list[str]] | None]:
    """Return each series' fit and warnings; or None if it looks degenerate, and needs its own."""
    em, model = Cohort(leader.em, values), leader.initial.model
    best: dict[int, Run] = {}
    merits = np.full(len(values), -math.inf)
    for start in restarts(em, random_state, leader.n_init, True):
        runs = Runs.starting_at(start()[:, None], model)
        em.loop.run(runs, leader.max_iter, merits if em.problem.accelerates else None)
        found = runs.scores if leader.n_init == 1 else em.merits(*runs[:3])
        for series in np.flatnonzero(found[:, 0] > merits).tolist():
            best[series], merits[series] = em.result(runs, series), found[series, 0]
    if len(best) < len(values):
        return [None] * len(values)  # some series is impossible, and its own fit will say where
    thetas = np.array([best[series].theta for series in range(len(values))])
    is_narrow = em.resolution.are_narrow(thetas).tolist()
    return [
        None
        if is_narrow[series] or run.occupancy.min() < 1 or may_be_alike(em, run.theta, series)
        else leader.outcome(run)
        for series, run in sorted(best.items())
    ]
