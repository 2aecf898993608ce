"""KL(q ‖ p) for the distributions of variational Bayes. Leading axes hold several at once."""

import math
from typing import Any

import numpy as np
from scipy.special import digamma, gammaln

from fastcrf.compat.hmmlearn._utils import logdet


def expected_logs(concentrations: Any) -> Any:
    """Compute E[log θ] under a Dirichlet."""
    return digamma(concentrations) - digamma(np.sum(concentrations, axis=-1, keepdims=True))


def kl_dirichlet(q: Any, p: Any) -> Any:
    """Compute the divergence of two Dirichlets, from their concentrations."""
    q, p = np.asarray(q), np.asarray(p)
    each = (q - p) * expected_logs(q) + gammaln(p) - gammaln(q)
    return each.sum(axis=-1) + gammaln(q.sum(axis=-1)) - gammaln(p.sum(axis=-1))


def kl_normal_distribution(mean_q: Any, variance_q: Any, mean_p: Any, variance_p: Any) -> Any:
    """Compute the divergence of two Gaussians in one dimension."""
    ratio = variance_q / variance_p
    return (ratio - 1 - np.log(ratio) + (mean_q - mean_p) ** 2 / variance_p) / 2


def _trace_of_ratio(numerator: Any, denominator: Any) -> Any:
    return np.linalg.solve(denominator, numerator).trace(axis1=-2, axis2=-1)


def kl_multivariate_normal_distribution(
    mean_q: Any, covar_q: Any, mean_p: Any, covar_p: Any
) -> Any:
    """Compute the divergence of two Gaussians, from their means and covariance matrices."""
    gap = np.subtract(mean_q, mean_p)
    spread = gap[..., :, None] * gap[..., None, :] + covar_q
    volumes = logdet(covar_p) - logdet(covar_q)
    return (_trace_of_ratio(spread, covar_p) - gap.shape[-1] + volumes) / 2


def kl_gamma_distribution(b_q: Any, c_q: Any, b_p: Any, c_p: Any) -> Any:
    """Compute the divergence of two gammas, from their shapes b and rates c."""
    shapes = gammaln(b_p) - gammaln(b_q) + (b_q - b_p) * digamma(b_q)
    return shapes + b_q * (c_p / c_q - 1) - b_p * np.log(c_p / c_q)


def half_dofs(dof: Any, d: int) -> Any:
    """Compute (dof − i) / 2 for each i below d, along a new last axis."""
    return np.subtract.outer(dof, np.arange(d)) / 2


def _E(dof: Any, scale: Any) -> Any:
    """Compute E[log det Λ] under a Wishart."""
    return digamma(half_dofs(dof, np.shape(scale)[-1])).sum(axis=-1) - logdet(np.divide(scale, 2))


def _logZ(dof: Any, scale: Any) -> Any:
    """Compute the log of a Wishart's normaliser."""
    d = np.shape(scale)[-1]
    log_gamma = gammaln(half_dofs(dof, d)).sum(axis=-1) + math.log(math.pi) * d * (d - 1) / 4
    return log_gamma - logdet(np.divide(scale, 2)) * dof / 2


def kl_wishart_distribution(dof_q: Any, scale_q: Any, dof_p: Any, scale_p: Any) -> Any:
    """Compute the divergence of two Wisharts, from degrees of freedom and inverse scale matrices.

    The mean of each is dof · scale⁻¹.
    """
    excess = _trace_of_ratio(scale_p, scale_q) - np.shape(scale_p)[-1]
    expected = (dof_q * excess + (dof_q - dof_p) * _E(dof_q, scale_q)) / 2
    return expected + _logZ(dof_p, scale_p) - _logZ(dof_q, scale_q)
