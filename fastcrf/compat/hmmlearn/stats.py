"""Gaussian log densities."""

from typing import Any

from fastcrf._core.types import Floats
from fastcrf.compat.hmmlearn._data import Data
from fastcrf.compat.hmmlearn._densities import gaussian

__all__ = ["log_multivariate_normal_density"]


def log_multivariate_normal_density(
    X: Any, means: Any, covars: Any, covariance_type: str = "diag"
) -> Floats:
    """Compute the log density of each row of X under each Gaussian.

    Parameters
    ----------
    X : array_like of shape (n, d)
    means : array_like of shape (k, d)
    covars : array_like
        Of shape (k,), (k, d), (k, d, d) or (d, d), by their type.
    covariance_type : {"spherical", "diag", "full", "tied"}

    Returns
    -------
    ndarray of shape (n, k)
    """
    return gaussian(Data(X), means, covars, covariance_type).log_densities()
