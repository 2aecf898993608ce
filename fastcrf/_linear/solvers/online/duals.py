"""The state of dual ascent on a training set: the duals, the centre, and the working set."""

from __future__ import annotations

import numpy as np

from fastcrf._core.types import Bools, Floats
from fastcrf._kernels.optimize import lbfgs_steps
from fastcrf._linear.layout import Layout
from fastcrf._linear.solvers.online.executors import Executor, ThreadExecutor
from fastcrf._linear.solvers.online.rates import Stiffness
from fastcrf._linear.solvers.online.replicas import MergeRule, Replicas
from fastcrf._linear.solvers.online.workers import ClusterExecutor
from fastcrf._linear.solvers.online.working_set import steepest_slopes
from fastcrf._linear.training.objective import LinearObjective
from fastcrf._optimize.objective import Evaluation, evaluate_with_slope

MARGIN = 0.7  # an attribute whose slope is this share of c1 stays in the working set
FIRST_SLOPE = 0.1  # supposed of each occurrence of an attribute, before any is known


class Duals:
    """The dual variables of one proximal problem, and the weights that they imply.

    The problem is share · loss + penalties + ½ Σ σ_f (w_f − centre_f)². Each σ_f is `strength`
    times a number that suits weight f's feature. At all times,

        weights = (σ centre − counts(duals)) / (σ + 2·c2), read through the L1 threshold.

    Where L1 leaves most of many weights at 0, only the attributes of a working set have weights.

    In an update, L2 pulls towards the earlier weights and not towards 0. The methods then take and
    give the objective's own variables, but the passes still step the model's weights.
    """

    def __init__(self, objective: LinearObjective, bits: int) -> None:
        self._whole = objective
        self._executor: Executor
        if objective.is_local:
            self._executor = ThreadExecutor(objective, bits, has_duals=True)
        else:
            self._executor = ClusterExecutor(objective, bits)
        n_entries = objective.data.statistics.counts.sum()
        # Screening takes a pass over the entries, which pays only if the weights are as many.
        self._narrows = objective.is_local and objective.c1 > 0 and objective.size > n_entries / 2
        self._kept: Bools | None = None
        self._examined: Floats | None = None  # if any, it stands for the result and the centre
        self._n_passes, self._next_screening = 0, 2

    def begin(self, start: Floats | None, strength: float, share: float) -> None:
        """Put the centre at `start`, and the duals at the gold labels."""
        self._set_up(start, strength, share)
        if start is not None or self._whole.origin is not None:
            self._executor.adopt(0)
            self._restore()

    def resume(self, start: Floats, strength: float) -> bool:
        """Put the duals at the marginals of `start` instead, and tell whether that is better."""
        self._set_up(start, strength, 1)
        replicas, rates, c1 = self._replicas, self._replicas.rates, self._stiffness.c1
        rates.set(self._stiffness)
        stiffness = replicas.per_weight(strength * rates.shape + rates.ridges)
        replicas.assign(self._centre + np.sign(self._centre) * c1 / stiffness)
        self._executor.adopt(1)
        self._restore()
        # The weights have now taken a proximal gradient step. If it promises more than there is
        # to gain, it overshot, and duals of 0 are the better guess.
        step = np.sign(replicas.weights) * np.maximum(abs(replicas.weights) - c1 / stiffness, 0)
        promise = float((stiffness * np.square(step - self._centre)).sum()) / 2
        return promise < self.value() - self._whole.penalty(start)

    def _set_up(self, start: Floats | None, strength: float, share: float) -> None:
        whole = self._whole
        self._stiffness = Stiffness(strength, 2 * whole.c2, whole.c1)
        if self._narrows:
            slopes = FIRST_SLOPE * share * whole.unit * whole.data.statistics.counts
            self._kept = slopes > whole.c1
            if start is not None:
                self._kept |= whole.data.layout.in_use(start)
        self._start_from(start)

    def _start_from(self, variables: Floats | None) -> None:
        weights = self._whole.origin if variables is None else self._whole.weights_at(variables)
        self._lay_out(self._whole.data.layout, weights, weights)

    def _lay_out(self, layout: Layout, result: Floats | None, centre: Floats | None) -> None:
        """Allocate weights for the working set, and copy the result and the centre into them."""
        objective = self._whole if self._kept is None else self._whole.narrowed(self._kept)
        self._replicas = replicas = Replicas(objective, self._executor, has_l1=objective.c1 > 0)
        self._result, self._centre = replicas.zeros(), replicas.zeros()
        for source, target in (result, self._result), (centre, self._centre):
            if source is not None:
                layout.copy_to(replicas.layout, source, target)

    def _restore(self) -> None:
        """Compute the weights afresh from the centre and the duals."""
        replicas, rates = self._replicas, self._replicas.rates
        rates.set(self._stiffness)
        sigma = self._stiffness.strength * rates.shape
        share = replicas.per_weight(sigma / (sigma + rates.ridges))
        weights = share * self._centre
        if self._whole.origin is not None:
            weights += (1 - share) * replicas.layout.copy(self._whole.origin, replicas.zeros())
        replicas.assign(weights)
        replicas.replay()

    def _change_to(self, kept: Bools | None) -> None:
        """Go on with this working set, or with all the attributes if it is None."""
        self._kept = kept
        self._lay_out(self._replicas.layout, self._result, self._centre)
        self._restore()

    def sweep(self, rng: np.random.Generator, share: float) -> float:
        """Make a pass, and return ΣH, which is about twice the duality gap."""
        if self._examined is not None:
            self._start_from(self._examined)
            self._restore()
            self._examined = None
        elif self._executor.has_lost_duals:
            self._change_to(self._kept)
        elif self._narrows and self._n_passes == self._next_screening:
            self._next_screening = max(self._n_passes + 2, int(1.4 * self._n_passes))
            self._screen()
        self._replicas.rates.set(self._stiffness)
        self._n_passes += 1
        # A merge counts in the average in proportion to how much of the pass is over.
        return self._replicas.sweep(
            rng, lambda done, step: MergeRule(1 - (1 - step / done) ** 2), share
        )

    def _screen(self) -> None:
        """Revise the working set by the slopes that the duals, which are residuals, imply."""
        assert isinstance(self._executor, ThreadExecutor)
        assert self._kept is not None
        assert self._executor.batches.duals is not None
        c1 = self._whole.c1
        slopes = steepest_slopes(self._whole, self._executor.batches.duals, MARGIN * c1)
        kept = (slopes > MARGIN * c1) | self._replicas.layout.in_use(self._centre)
        if (slopes[~self._kept] > c1).any() or kept.sum() < self._kept.sum() / 2:
            self._change_to(kept)

    def recentre(self, strength: float, momentum: float) -> tuple[float, float]:
        """Take that pass's result, and move the centre. merge.pxi says what this returns."""
        earlier, rates = self._stiffness, self._replicas.rates
        self._stiffness = earlier._replace(strength=strength)
        vectors = self._result, self._centre, rates.shape, rates.ridges
        return self._replicas.recentre(*vectors, earlier.c1, earlier.strength, strength, momentum)

    def value(self) -> float:
        """Compute the objective of the last pass's result, in float64."""
        objective = self._replicas.objective
        return objective.value(objective.variables_at(self._replicas.layout.padded(self._result)))

    def weights(self) -> Floats:
        """Return the last pass's result, in the layout of the whole objective."""
        if self._examined is not None:
            return self._examined
        layout = self._whole.data.layout
        weights = self._replicas.layout.copy_to(layout, self._result, layout.zeros())
        return self._whole.variables_at(weights)

    def examine(self, share: float) -> tuple[Evaluation, float] | None:
        """Evaluate the result exactly, and measure what a gradient step could gain from it.

        This returns None if the passes left out a weight that L1 does not hold at 0. They then take
        it in.
        """
        if self._kept is None:
            # Most fits end here, and the exact pass needs as much memory as the copies hold.
            self._examined = self.weights()
            self._executor.detach()
            del self._replicas, self._result, self._centre
            return _evaluate_with_gain(self._whole, self._examined, share)
        objective, layout, c1 = self._replicas.objective, self._replicas.layout, self._whole.c1
        with objective.keeping_residuals() as residuals:
            findings = _evaluate_with_gain(objective, layout.padded(self._result), share)
        slopes = steepest_slopes(self._whole, residuals, MARGIN * c1)
        if (slopes[~self._kept] > c1).any():
            self._change_to(self._kept | (slopes > MARGIN * c1))
            return None
        return findings  # the other weights have a subgradient of 0, and add nothing


def _evaluate_with_gain(
    objective: LinearObjective, weights: Floats, share: float
) -> tuple[Evaluation, float]:
    """Evaluate the weights, and measure what a scaled gradient step could gain from them.

    The gain is read off the parabola through one trial, which is at the lowest point if the gain
    is this `share` of the objective. So it is most exact where it decides.
    """
    point, slope = evaluate_with_slope(objective, weights)
    trial = np.divide(slope, objective.usual_diagonal(), out=objective.zeros())
    if not (steepness := float(np.einsum("i,i", slope, trial))) > 0:
        return point, 0
    length = 2 * share * max(point.value, objective.unit) / steepness
    line = trial, weights, trial, length, slope, objective.c1 > 0, objective.n_free
    expected = objective.over_weights(lbfgs_steps.move, *line)
    bend = objective.value(trial) - point.value - expected
    return point, expected and expected**2 / (4 * max(bend, abs(expected) / 20))
