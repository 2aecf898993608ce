"""Random hidden Markov models, and a plain Baum-Welch step to check the compiled one by."""

import warnings

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, poisson

from fastcrf import (
    GMMHMM,
    HMM,
    CategoricalHMM,
    ConvergenceWarning,
    GaussianHMM,
    PoissonHMM,
)
from fastcrf._chain import reference
from fastcrf._hmm.passes.forward_backward import ForwardBackward

COVARIANCES = ["spherical", "diag", "full", "tied"]
KINDS = ["symbols", "counts", *COVARIANCES, *(f"mixed-{kind}" for kind in COVARIANCES)]


def random_model(kind, k=3, d=2, seed=0, **options):
    rng = np.random.default_rng(seed)
    params = {
        "startprob": rng.dirichlet(np.ones(k)),
        "transmat": (np.eye(k) + rng.dirichlet(np.ones(k), k)) / 2,
        "startprob_prior": 1,  # plain maximum likelihood, as the reference and the peer have it
    } | options
    if kind == "symbols":
        return CategoricalHMM.from_params(emissionprob=rng.dirichlet(np.ones(3 + d), k), **params)
    if kind == "counts":
        return PoissonHMM.from_params(lambdas=rng.gamma(2, 4, (k, d)), **params)
    mixed, _, covariance = kind.rpartition("-")
    each = (k, 2) if mixed else (k,)
    roots = rng.normal(size=(*each, d, d))
    full = roots @ roots.swapaxes(-1, -2) / d + np.eye(d) / 2
    diag = np.diagonal(full, axis1=-2, axis2=-1)
    covars = {"spherical": diag[..., 0], "diag": diag, "full": full, "tied": full[..., 0, :, :]}
    params |= {"means": 2 * rng.normal(size=(*each, d)), "covars": covars[covariance]}
    if mixed:
        params["weights"] = rng.dirichlet([5, 5], k)
    return (GMMHMM if mixed else GaussianHMM).from_params(covariance_type=covariance, **params)


def draw(hmm, lengths, missing=0.0, seed=1):
    """Float sequences from the model, with a share of the values blanked."""
    rng = np.random.default_rng(seed)
    X = [hmm.sample(m, rng)[0].astype(float) for m in lengths]
    return [np.where(rng.random(x.shape) < missing, np.nan, x) for x in X]


def params_of(hmm):
    return dict(hmm.params_)


def assert_same_params(ours, theirs, tolerance=1e-9):
    ours, theirs = (p if isinstance(p, dict) else params_of(p) for p in (ours, theirs))
    for name, value in theirs.items():
        np.testing.assert_allclose(ours[name], value, tolerance, tolerance, err_msg=name)


def quiet_fit(hmm, *arguments, **keywords):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return hmm.fit(*arguments, **keywords)


def only_in_segments(monkeypatch):
    """Leave every pass to the kernel that takes any model, and none to phrases or lanes."""
    monkeypatch.setattr(ForwardBackward, "_phrases", None)
    monkeypatch.setattr(ForwardBackward, "_plan_lanes", lambda self: None)


def mixture_of(hmm):
    """Weights (k, m), means (k, m, d) and full covariances (k, m, d, d)."""
    k, d = len(hmm.startprob_), hmm.means_.shape[-1]
    weights = getattr(hmm, "weights_", np.ones((k, 1)))
    shape, covars = (*weights.shape, d, d), hmm.covars_
    if hmm.covariance_type == "tied":
        covars = np.broadcast_to(covars.reshape(-1, 1, d, d), shape)
    elif hmm.covariance_type != "full":
        covars = covars.reshape(*weights.shape, -1, 1) * np.eye(d)
    return weights, hmm.means_.reshape(shape[:3]), covars.reshape(shape)


def component_logs(hmm, row):
    (weights, means, covars), seen = mixture_of(hmm), ~np.isnan(row)
    logs = np.log(weights)
    for at in np.ndindex(weights.shape if seen.any() else 0):
        logs[at] += multivariate_normal.logpdf(
            row[seen], means[at][seen], covars[at][seen][:, seen]
        )
    return logs


def log_density(hmm, row):
    if isinstance(hmm, CategoricalHMM):
        return 0 * hmm.startprob_ if np.isnan(row) else np.log(hmm.emissionprob_[:, int(row)])
    if isinstance(hmm, PoissonHMM):
        return np.nansum(poisson.logpmf(row, hmm.lambdas_), axis=1)
    return logsumexp(component_logs(hmm, row), axis=1)


def potentials(hmm, x):
    """The arguments of the functions in `reference`."""
    scores = [log_density(hmm, row).tolist() for row in x]
    with np.errstate(divide="ignore"):
        table, start = np.log(hmm.transmat_).tolist(), np.log(hmm.startprob_).tolist()
    return scores, [table] * (len(x) - 1), start, [0.0] * len(start)


def normalised(rows):
    return rows / rows.sum(axis=-1, keepdims=True)


def em_step(hmm, X):
    """The parameters after one update without priors."""
    chains = [potentials(hmm, x) for x in X]
    posteriors = [np.array(reference.marginals(*chain)) for chain in chains]
    pairs = sum(np.sum(reference.pairwise_marginals(*chain), axis=0) for chain in chains)
    new = {"startprob": normalised(sum(p[0] for p in posteriors)), "transmat": normalised(pairs)}
    rows, gamma = np.concatenate(X), np.concatenate(posteriors)
    if isinstance(hmm, CategoricalHMM):
        return new | {"emissionprob": normalised(gamma.T @ (rows[:, None] == hmm.symbols_))}
    if isinstance(hmm, PoissonHMM):
        return new | {"lambdas": gamma.T @ np.nan_to_num(rows) / (gamma.T @ ~np.isnan(rows))}
    return new | gaussian_step(hmm, rows, gamma)


def gaussian_step(hmm, rows, gamma):
    """Diagonal types leave a missing value out; the others take its conditional moments."""
    (weights, means, covars), kind, d = mixture_of(hmm), hmm.covariance_type, rows.shape[1]
    total, mass, first, second = 0 * weights, 0 * means, 0 * means, 0 * covars
    for row, posterior in zip(rows, gamma, strict=True):
        seen, logs = ~np.isnan(row), component_logs(hmm, row)
        shares = posterior[:, None] * np.exp(logs - logsumexp(logs, axis=1, keepdims=True))
        for at in np.ndindex(weights.shape if seen.any() else 0):
            counted = np.ones(d) if kind in ("full", "tied") else seen
            gain = covars[at][:, seen] @ np.linalg.inv(covars[at][seen][:, seen])
            filled = means[at] + gain @ (row - means[at])[seen]
            moment = np.outer(filled, filled) + covars[at] - gain @ covars[at][seen]
            total[at] += shares[at]
            mass[at] += shares[at] * counted
            first[at] += shares[at] * counted * filled
            second[at] += shares[at] * counted * moment
    scatter = second - first[..., None] * (first / mass)[..., None, :]
    squares, shared = (
        np.diagonal(scatter, axis1=2, axis2=3),
        1 if isinstance(hmm, GMMHMM) else (0, 1),
    )
    covars = {
        "spherical": squares.sum(axis=2) / mass.sum(axis=2),
        "diag": squares / mass,
        "full": scatter / mass[..., None],
        "tied": scatter.sum(axis=shared) / mass.sum(axis=shared)[..., None],
    }[kind]
    new = {"means": first / mass, "covars": covars}
    if isinstance(hmm, GMMHMM):
        new["weights"] = normalised(total)
    return {name: value.reshape(getattr(hmm, f"{name}_").shape) for name, value in new.items()}


class Plain(HMM):
    """`PoissonHMM` again, through the public hooks."""

    def log_density(self, X, lambdas):
        return poisson.logpmf(X[:, None], lambdas).sum(axis=2)

    def estimate(self, X, posteriors):
        return {"lambdas": posteriors.T @ X / posteriors.sum(axis=0)[:, None]}

    def draw(self, states, rng, lambdas):
        return rng.poisson(lambdas[states])
