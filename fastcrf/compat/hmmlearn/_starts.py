"""Initialise Gaussian models as hmmlearn does. The same seed must give the same numbers."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
from sklearn.cluster import KMeans

from fastcrf._core.types import Floats


def k_means(X: Any, k: int, random_state: Any) -> Any:
    return KMeans(k, n_init=10, random_state=random_state).fit(X)


def shares_generator(random_state: Any) -> bool:
    """Tell whether later draws share this generator, so that hmmlearn's unused draws matter."""
    return not isinstance(random_state, numbers.Integral)


def covariance(X: Any, min_covar: float) -> Floats:
    return min_covar * np.eye(X.shape[1]) + np.cov(X.T)


def mixture_means(X: Any, k: int, n_mix: int, random_state: Any, min_covar: float) -> Floats:
    """Initialise a mixture's means by clustering each state's cluster.

    A cluster with too few rows gets random means, from NumPy's global generator.
    """
    states = k_means(X, k, random_state)
    means = []
    for state in range(k):
        members = X[states.labels_ == state]
        if len(members) < n_mix:
            centre, spread = states.cluster_centers_.mean(axis=0), covariance(X, min_covar)
            means.append(np.random.multivariate_normal(centre, spread, n_mix))  # noqa: NPY002
        else:
            means.append(k_means(members, n_mix, random_state).cluster_centers_)
    return np.array(means)
