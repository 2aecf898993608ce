"""Regressions on hostile covariates end at a maximum, as an optimiser of its own confirms.

``python -m tests.hmm.test_hostile_regressions FIRST_SEED COUNT`` prints figures for other seeds.
"""

import sys
import warnings

import numpy as np
import pytest
from scipy import optimize, special, stats

from fastcrf import HMM
from fastcrf import emissions as e

MODELS = "poisson", "bernoulli", "gaussian", "student", "moves"
FLAWS = "outlier", "contrary outlier", "heavy tails", "rare large values", "large mean", "near copy"
FAMILIES = {
    "poisson": e.Poisson,
    "bernoulli": e.Bernoulli,
    "gaussian": e.Gaussian,
    "student": e.StudentT,
}
N = 500


def problem(model, flaw, seed):
    """The response, and two covariates of which the first has the flaw."""
    rng = np.random.default_rng([MODELS.index(model), FLAWS.index(flaw), seed])
    Z, rows = rng.normal(size=(N, 2)), rng.integers(1, N, size=rng.integers(1, 4))
    if flaw == "heavy tails":
        Z[:, 0] = rng.standard_t(rng.uniform(0.4, 1), N)
    elif flaw == "rare large values":
        Z[:, 0] = (rng.random(N) < 0.05) * rng.lognormal(0, 5, N)
    elif flaw == "near copy":
        Z[:, 0] = Z[:, 1] + 10 ** rng.uniform(-5, -2) * Z[:, 0]
    elif flaw == "outlier":
        Z[rows, 0] = -(10 ** rng.uniform(3, 12, len(rows)))
    effect = np.clip(Z[:, 0], -50, 3) * 0.7 - 0.4 * Z[:, 1]
    leaves = special.expit(effect - 2.5) if model == "moves" else 0.03
    states = np.cumsum(rng.random(N) < leaves) % 2
    eta = effect * (1 - 0.5 * states) + 2.5 * states
    y = {
        "poisson": rng.poisson(np.exp(eta)),
        "bernoulli": rng.random(N) < special.expit(2 * eta - 2.5),
        "gaussian": rng.normal(eta, 0.5),
        "student": eta + 0.5 * rng.standard_t(3, N),
        "moves": rng.normal(3 * states),
    }[model].astype(float)
    if flaw == "contrary outlier":  # a code for a missing value, which the response ignores
        Z[rows, 0] = rng.choice([-1, 1]) * 10 ** rng.uniform(3, 12)
    elif flaw == "large mean":
        Z[:, 0] += 10 ** rng.uniform(4, 9)
    return y, Z


def log_likelihoods(model, y, design, start, points):
    """By the forward recursion, at each row of `points`: see `as_point`."""
    coef, sizes = points[:, :6].reshape(-1, 2, 3), np.exp(points[:, 8:, None])
    eta, leaving = coef @ design.T, np.repeat(points[:, 6:8, None], len(y), axis=2)
    if model == "moves":
        eta, leaving = leaving, eta
    if model == "poisson":
        logs = y * eta - np.exp(eta) - special.gammaln(y + 1)
    elif model == "bernoulli":
        logs = special.log_expit((2 * y - 1) * eta)
    elif model == "student":
        logs = stats.t.logpdf(y, np.minimum(sizes[:, 2:], 1e5), eta, sizes[:, :2])
    else:
        logs = stats.norm.logpdf(y, eta, sizes)
    move, stay = special.log_expit(leaving), special.log_expit(-leaving)
    alpha = np.log(start) + logs[..., 0]
    for j in range(1, len(y)):
        alpha = np.logaddexp(alpha + stay[..., j], (alpha + move[..., j])[:, ::-1]) + logs[..., j]
    return np.nan_to_num(special.logsumexp(alpha, axis=1), nan=-1e300, neginf=-1e300)


def as_point(model, params, centre):
    """Each state's coefficients about the centre, two more numbers, and the logs of any sizes."""
    if model == "moves":
        coef, others = params["transition_coef"][[0, 1], [1, 0]], params["y.mean"]
    else:
        table = np.log(np.maximum(params["transmat"], 1e-300))
        coef, others = params["y.coef"].copy(), table[[0, 1], [1, 0]] - table.diagonal()
    coef[:, 0] += coef[:, 1:] @ centre
    sizes = [
        np.sqrt(params.get("y.variance", [])),
        params.get("y.scale", []),
        params.get("y.df", []),
    ]
    return np.concatenate([coef.ravel(), others, np.log(np.concatenate(sizes))])


def climb(heights, point):
    """Probe each coordinate at every scale, which no plateau stops; then BFGS; and again.

    A probe ends where the height falls, since beyond a valley lies another local maximum.
    """
    steps, eye = 10.0 ** np.arange(-14, 0.6, 0.5), np.eye(len(point))
    for _ in range(2):
        probes = (point + steps[:, None, None] * np.vstack([eye, -eye])).reshape(-1, len(point))
        gains = heights(probes).reshape(len(steps), -1) - heights(point[None])
        lowest = np.minimum.accumulate(gains)
        units = np.where(lowest > -1, steps[:, None], 1e-14).reshape(-1, len(point)).max(axis=0)
        gains[lowest < -1e-3] = 0
        origin = probes[gains.argmax()] if gains.max() > 0 else point

        def descent(u, origin=origin, units=units):
            values = heights(origin + units * (u + 1e-4 * np.vstack([0 * u, eye, -eye])))
            return -values[0], np.subtract(*values[1:].reshape(2, -1)[::-1]) / 2e-4

        found = optimize.minimize(descent, 0 * point, jac=True, options={"maxiter": 15})
        point = origin + units * found.x
    return heights(point[None])[0]


def outcome(model, flaw, seed):
    """Whether the fit converged, and what the other optimiser gains for each position."""
    y, Z = problem(model, flaw, seed)
    X, names = {"y": y, "u": Z[:, 0], "v": Z[:, 1]}, ["u", "v"]
    if model == "moves":
        hmm = HMM(2, emissions={"y": e.Gaussian()}, transition_covariates=names)
    else:
        hmm = HMM(2, emissions={"y": FAMILIES[model](covariates=names)})
    with warnings.catch_warnings(record=True, action="always") as caught:
        hmm.fit(X)
    assert {warning.category.__name__ for warning in caught} <= {"ConvergenceWarning"}
    centre = np.median(Z, axis=0)
    design, point = np.column_stack([np.ones(N), Z - centre]), as_point(model, hmm.params_, centre)
    # A spread at its floor would rise without limit, so it is held there.
    is_floored = any("floor" in str(warning.message) for warning in caught)
    floors = np.where((np.arange(len(point)) >= 8) & is_floored, point, -np.inf)

    def heights(points):
        return log_likelihoods(model, y, design, hmm.startprob_, np.maximum(points, floors))

    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        ours = heights(point[None])[0]
        assert ours == pytest.approx(hmm.score(X), abs=1e-2)
        return hmm.converged_, (climb(heights, point) - ours) / N


@pytest.mark.slow
@pytest.mark.unchecked
@pytest.mark.parametrize("flaw", FLAWS)
@pytest.mark.parametrize("model", MODELS)
def test_another_optimiser_gains_nothing(model, flaw):
    converged, gain = outcome(model, flaw, 0)
    assert converged
    assert gain < 1e-5


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for model in MODELS:
        for flaw in FLAWS:
            found = {seed: outcome(model, flaw, seed) for seed in range(first, first + count)}
            bad = [f"{s}: {c} {g:.1e}" for s, (c, g) in found.items() if not c or g >= 1e-5]
            print(
                f"{model}, {flaw}: at most {max(g for _, g in found.values()):.1e}", *bad, sep="; "
            )
