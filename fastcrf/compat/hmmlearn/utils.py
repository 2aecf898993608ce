"""Normalising arrays in place, and covariances as full matrices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = ["fill_covars", "log_normalize", "normalize"]


def normalize(a: NDArray[Any], axis: int | None = None) -> None:
    """Scale an array in place, so that it sums to 1.

    Parameters
    ----------
    a : ndarray
    axis : int, optional
        By default the whole array. Along any axis but 0, a line of zeros stays as it is.
    """
    totals = np.add.reduce(np.asarray(a), axis, keepdims=True)
    if axis and a.ndim > 1:
        totals[totals == 0] = 1
    a /= totals


def log_normalize(a: NDArray[Any], axis: int | None = None) -> None:
    """Shift an array in place, so that its exponentials sum to 1.

    Parameters
    ----------
    a : ndarray
    axis : int, optional
        By default the whole array. Along an axis of length 1, even -inf becomes 0.
    """
    if axis is not None and a.shape[axis] == 1:
        a.fill(0)
        return
    a -= a.max(axis, keepdims=True)
    with np.errstate(under="ignore"):
        a -= np.log(np.exp(a).sum(axis, keepdims=True))


def fill_covars(
    covars: Any, covariance_type: str = "full", n_components: int = 1, n_features: int = 1
) -> Any:
    """Expand covariances from their compact shape.

    Parameters
    ----------
    covars : array_like
    covariance_type : {"spherical", "diag", "full", "tied"}
    n_components, n_features : int
        Used for "tied" and for "spherical" respectively.

    Returns
    -------
    ndarray of shape (n_components, n_features, n_features)
        For "spherical", a matrix for every entry of `covars`. None for an unknown type.
    """
    if covariance_type == "spherical":
        return np.reshape(covars, (-1, 1, 1)) * np.eye(n_features)
    if covariance_type == "tied":
        return np.tile(covars, (n_components, 1, 1))
    if covariance_type == "diag":
        variances = np.asarray(covars)
        return np.where(np.eye(variances.shape[-1], dtype=bool), variances[..., None], 0)
    return covars if covariance_type == "full" else None
