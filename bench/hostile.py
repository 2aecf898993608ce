"""Seeded problems that mislead a solver, with their minima by an independent Newton's method.

The reference lists every labelling of each short sequence, and shares no code with fastcrf.
`python -m bench.hostile FIRST STOP` fits the problems of those seeds, and counts the outcomes.
"""

import argparse
import itertools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import svd
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

from fastcrf import CRF, MEMM, ConvergenceWarning, MaxEnt

LENGTH = 3  # of each sequence
TOL = 1e-4  # the default
PENALTIES = [(0, 1), (1, 0), (0, 0.1), (0, 1e-3), (0.1, 0), (0.3, 0.1), (0, 0)]
KINDS = [
    *("agreeing outlier", "outliers", "wild rows", "heavy tails", "sparse heavy tails"),
    *("rare large values", "large means", "duplicates", "separable", "tame", "mixed"),
]


class Problem(NamedTuple):
    model: type
    X: np.ndarray  # a row for each position
    y: np.ndarray
    form: str  # in which X is passed: "array", "sparse" or "dicts"
    options: dict[str, Any]


def spoil(kind: str, X: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Turn well-behaved columns into hostile ones."""
    X, (n, d) = X.copy(), X.shape
    rows = rng.integers(n, size=rng.integers(1, 6))
    if kind == "agreeing outlier":
        likeliest = np.argmax([X[y == label, 0].mean() for label in np.unique(y)])
        X[rng.choice(np.flatnonzero(y == likeliest)), 0] = 10 ** rng.uniform(3, 12)
    elif kind == "outliers":
        sizes = rng.choice([-1, 1], len(rows)) * 10 ** rng.uniform(3, 12, len(rows))
        X[rows, rng.integers(d, size=len(rows))] = sizes
    elif kind == "wild rows":
        X[rows] *= 10 ** rng.uniform(3, 11, (len(rows), 1))
    elif kind == "heavy tails":
        X /= rng.random((n, d)) ** rng.uniform(0.5, 2)
    elif kind == "sparse heavy tails":
        X = (X > 1) * rng.lognormal(0, rng.uniform(1, 5), (n, d))
    elif kind == "rare large values":
        is_kept = rng.random((n, d - 1)) < rng.uniform(0.005, 0.05)
        X[:, 1:] *= is_kept * 10 ** rng.uniform(2, 9, d - 1)
    elif kind == "large means":
        X += 10 ** rng.uniform(2, 8) * np.append(1, rng.integers(-1, 2, d - 1))
    elif kind == "duplicates":
        X = np.c_[X, X[:, rng.integers(d, size=3)] * rng.choice([1, 1, -1, 1.01, 1000], 3)]
    elif kind == "separable":
        X[:, 0] = (y == 0) * rng.lognormal(0, 4, n) - (y == 1) * rng.lognormal(0, 4, n)
    elif kind == "mixed":
        for other in rng.choice(["outliers", "heavy tails", "large means", "duplicates"], 2, False):
            X = spoil(other, X, y, rng)
    return X


def problem(seed: int) -> Problem:
    rng = np.random.default_rng(seed)
    kind, (c1, c2) = KINDS[seed % len(KINDS)], PENALTIES[seed % len(PENALTIES)]
    model = [CRF, CRF, MEMM, MaxEnt][rng.integers(4)]
    k, n = rng.integers(2, 4 if model is CRF else 6), LENGTH * rng.integers(40, 400)
    d = rng.integers(2, 9 if model is CRF else 25)
    y = rng.integers(k, size=n + 1)[(rng.random(n) < 0.6).cumsum()]
    X = rng.normal(size=(k, d))[y] * rng.uniform(0.5, 3) / d**0.5 + rng.normal(size=(n, d))
    options = {"c1": c1, "c2": c2, "all_states": True}
    if model is MaxEnt:
        options["fit_intercept"] = bool(rng.integers(2))
    form = rng.choice(["array", "sparse", "dicts"])
    X = spoil(kind, X, y, rng)
    if model is not MaxEnt and rng.random() < 0.2:
        options["edge_features"] = ["0" if form == "dicts" else 0]
    return Problem(model, X, y, form, options)


def outcomes(case: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The features of each example's outcomes, less the true one's; and which are penalised."""
    X, y, k = case.X, case.y, case.y.max() + 1
    hot, n, edges = np.eye(k), len(y), list(map(int, case.options.get("edge_features", ())))
    if case.model is CRF:
        paths = np.array(list(itertools.product(range(k), repeat=LENGTH)))
        gold = y.reshape(-1, LENGTH) @ k ** np.arange(LENGTH)[::-1]
        changes = hot[paths] - hot[paths[gold], None].swapaxes(1, 2)
        states = np.einsum("njd,npjb->npdb", X.reshape(len(gold), LENGTH, -1), changes)
        before = np.eye(k + 1)[np.c_[np.full(len(paths), k), paths[:, :-1]]]
        steps = np.einsum("pja,pjb->pab", before, hot[paths]).reshape(len(paths), -1)
        chain = np.c_[steps, hot[paths[:, -1]]]
        parts = [states.reshape(len(gold), len(paths), -1), chain - chain[gold, None]]
        for column in edges:
            pairs = np.einsum("pja,pjb->pjab", before, hot[paths]).reshape(len(paths), LENGTH, -1)
            changes = pairs - pairs[gold, None]
            parts.append(np.einsum("nj,npjc->npc", X[:, column].reshape(-1, LENGTH), changes))
        features = np.dstack(parts)
        return features, np.ones(features.shape[2], bool)
    if case.model is MEMM:
        before = np.eye(k + 1)[np.where(np.arange(n) % LENGTH, np.roll(y, 1), k)]
        X = np.hstack([X, before, *(before * X[:, [column]] for column in edges)])
    elif case.options.get("fit_intercept", True):
        X = np.c_[X, np.ones(n)]
    features = np.einsum("nd,npb->npdb", X, hot - hot[y, None]).reshape(n, k, -1)
    n_penalised = k * (X if case.model is MEMM else case.X).shape[1]
    return features, np.arange(features.shape[2]) < n_penalised


def objective(
    features: np.ndarray, c1: np.ndarray, c2: np.ndarray, w: np.ndarray, mu: float = 0
) -> float:
    """The objective, with |w| smoothed by a log barrier of weight `mu`."""
    root = np.hypot(mu, c1 * w)
    l1 = root - mu * np.log(mu + root) if mu else root
    return logsumexp(features @ w, axis=1).sum() + l1.sum() + c2 @ w**2


def newton(
    features: np.ndarray, c1: np.ndarray, c2: np.ndarray, w: np.ndarray, mu: float
) -> np.ndarray:
    """Newton's method by least squares, which does not square the condition number."""
    for _ in range(200):
        p, root = softmax(features @ w, axis=1), np.hypot(mu, c1 * w)
        means = np.einsum("np,npi->ni", p, features)
        gradient = means.sum(axis=0) + 2 * c2 * w + c1**2 * w / (mu + root)
        diagonal = 2 * c2 + c1**2 * mu / (root * (mu + root))
        spread = (features - means[:, None]) * np.sqrt(p)[:, :, None]
        half = np.vstack([spread.reshape(-1, len(w)), np.diag(np.sqrt(diagonal))])
        norms = np.linalg.norm(half, axis=0) + 1e-9
        # NumPy's SVD, by divide and conquer, fails to converge on a few of these.
        _, sizes, axes = svd(np.linalg.qr(half / norms, "r"), lapack_driver="gesvd")
        is_kept = sizes > 1e-13 * sizes[0]
        inverse = axes[is_kept].T / sizes[is_kept] / norms[:, None]
        step, now = inverse @ (gradient @ inverse), objective(features, c1, c2, w, mu)
        trials = (w - length * step for length in 0.5 ** np.arange(60))
        lower = next((v for v in trials if objective(features, c1, c2, v, mu) < now), None)
        if lower is None or step @ gradient < 1e-10:
            break
        w = lower
    return w


def penalised(case: Problem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    features, is_penalised = outcomes(case)
    return features, case.options["c1"] * is_penalised, case.options["c2"] * is_penalised


def minimum(case: Problem) -> float:
    """Outlying rows begin drawn in towards the median, and are let out; then the barrier fades."""
    median = np.median(case.X, axis=0)
    distances = abs(case.X - median).max(axis=1, keepdims=True)
    features, c1, c2 = penalised(case)
    w, cap = np.zeros(features.shape[2]), 10.0
    while cap < distances.max():
        drawn_in = median + (case.X - median) / np.maximum(distances / cap, 1)
        w, cap = newton(outcomes(case._replace(X=drawn_in))[0], c1, c2, w, 0.1), 10 * cap
    w = min(w, 0 * w, key=lambda start: objective(features, c1, c2, start))  # it may have misled
    for mu in np.logspace(-1, -8, 8) if c1.any() else [0.1]:
        w = newton(features, c1, c2, w, mu)
    return objective(features, c1, c2, w)


def arguments(case: Problem) -> tuple[Any, Any]:
    """X and y, as `fit` takes them."""
    rows: Any = case.X
    if case.form == "dicts":
        rows = [{str(column): value for column, value in enumerate(row)} for row in rows.tolist()]
    convert = csr_array if case.form == "sparse" else lambda part: part
    if case.model is MaxEnt:
        return convert(rows), case.y
    sequences = [convert(rows[i : i + LENGTH]) for i in range(0, len(case.y), LENGTH)]
    return sequences, case.y.reshape(-1, LENGTH).tolist()


def excess(case: Problem, fitted: Any, least: float) -> float:
    """How far the model's public weights are above the minimum, in the terms of `tol`."""
    states = np.zeros((case.X.shape[1], len(fitted.classes_)))
    states[list(map(int, fitted.attributes_))] = fitted.state_weights_.toarray()
    if case.model is MaxEnt:
        rest = [fitted.intercept_] if fitted.fit_intercept else []
    else:
        rest = [fitted.transitions_, fitted.start_, *([fitted.end_] if case.model is CRF else [])]
        rest += fitted.edge_weights_.values()
    value = objective(*penalised(case), np.vstack([states, *rest]).ravel())
    return (value - least) / max(value, 1)


class Outcome(NamedTuple):
    seed: int
    algorithm: str
    converged: bool
    excess: float


def sweep(seeds: Iterable[int]) -> Iterator[Outcome]:
    """Fit each problem with every exact algorithm that takes it."""
    for seed in seeds:
        case = problem(seed)
        least, algorithms = minimum(case), ["lbfgs"]
        if case.model is CRF:
            algorithms += ["auto", "sdca"] if case.options["c1"] + case.options["c2"] else ["auto"]
        for algorithm in algorithms:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                fitted = case.model(algorithm=algorithm, **case.options).fit(*arguments(case))
            yield Outcome(seed, algorithm, fitted.converged_, excess(case, fitted, least))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.hostile", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("stop", type=int)
    seeds = parser.parse_args()
    results = list(sweep(range(seeds.first, seeds.stop)))
    for result in results:
        if not result.converged or abs(result.excess) > TOL:
            print(result)
    excesses = np.array([result.excess for result in results if result.converged])
    print(f"{len(excesses)} of {len(results)} fits converged")
    print(f"{np.sum(excesses > 2 * TOL)} of those ended more than 2 × tol above the minimum")
    print(f"They ended from {excesses.min():.1e} to {excesses.max():.1e} above it")


if __name__ == "__main__":
    main()
