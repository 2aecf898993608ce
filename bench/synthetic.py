"""Seeded sequences of dense features, drawn from a hidden Markov model."""

import numpy as np


def dense_sequences(
    count: int, m: int, n_features: int, k: int, stay: float = 0.6, separation: float = 2.0
) -> tuple[list[np.ndarray], list[list[str]]]:
    """Labels repeat with probability `stay`; their means lie about `separation` from the origin."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(k, n_features)) * separation / np.sqrt(n_features)
    changes = rng.random(count * m) > stay
    labels = rng.integers(k, size=count * m + 1)[np.cumsum(changes)].reshape(count, m)
    X = means[labels] + rng.normal(size=(count, m, n_features))
    return list(X), labels.astype(str).tolist()
