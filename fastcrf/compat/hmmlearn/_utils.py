"""Helpers that other packages import from hmmlearn by these names."""

import itertools
import warnings
from typing import Any

import numpy as np

from fastcrf.compat.hmmlearn._data import offsets_for

COVARIANCE_TYPES = frozenset(["spherical", "diag", "full", "tied"])


def require_covariance_type(name: Any, error: type[Exception] = ValueError) -> None:
    if name not in COVARIANCE_TYPES:
        raise error(f"covariance_type must be one of {sorted(COVARIANCE_TYPES)}, not {name!r}")


def logdet(a: Any) -> Any:
    """Compute each matrix's log determinant. A negative determinant gives NaN and a warning."""
    signs, magnitudes = np.linalg.slogdet(a)
    if not (signs < 0).any():
        return magnitudes
    warnings.warn("invalid value: a determinant is negative", RuntimeWarning, stacklevel=2)
    return np.where(signs < 0, np.nan, magnitudes)


def split_X_lengths(X: Any, lengths: Any) -> list[Any]:
    """Split X into a view of each sequence."""
    if lengths is None:
        return [X]
    return [X[low:high] for low, high in itertools.pairwise(offsets_for(lengths, len(X)).tolist())]


def is_symmetric(matrices: Any) -> Any:
    """Tell whether each matrix is symmetric, within the tolerance of `np.allclose`."""
    mirrored = matrices.swapaxes(-1, -2)
    return (abs(matrices - mirrored) <= 1e-8 + 1e-5 * abs(mirrored)).all(axis=(-1, -2))


def _validate_covars(covars: Any, covariance_type: str, n_components: int) -> None:
    """Raise ValueError unless these are positive definite covariances in their compact shape."""
    require_covariance_type(covariance_type)
    covars, name = np.asarray(covars), f"{covariance_type!r} covars"
    is_square = covars.ndim > 1 and covars.shape[-1] == covars.shape[-2]
    fits, wanted = {
        "spherical": (covars.shape[:1] == (n_components,), "(n_components,)"),
        "diag": (covars.ndim == 2, "(n_components, n_features)"),
        "tied": (covars.ndim == 2 and is_square, "(n_features, n_features)"),
        "full": (covars.ndim == 3 and is_square, "(n_components, n_features, n_features)"),
    }[covariance_type]
    if not fits:
        raise ValueError(f"{name} must have shape {wanted}, not {covars.shape}")
    if covariance_type in ("spherical", "diag"):
        if (covars <= 0).any():
            raise ValueError(f"{name} must be positive, but one is {covars.min()}")
        return
    is_good = is_symmetric(covars)
    if is_good.all():
        is_good = np.linalg.eigvalsh(covars)[..., 0] > 0
    if not is_good.all():
        place = f", unlike that of state {is_good.argmin()}" if is_good.ndim else ""
        raise ValueError(f"{name} must be symmetric, positive-definite{place}")


def distribute_covar_matrix_to_match_covariance_type(
    tied_cv: Any, covariance_type: str, n_components: int
) -> Any:
    """Give every state the same covariance. A spherical one is the mean of the whole matrix."""
    require_covariance_type(covariance_type)
    if covariance_type == "tied":
        return tied_cv
    if covariance_type == "spherical":
        return np.full((n_components, len(tied_cv)), tied_cv.mean(), float)
    return np.stack([tied_cv if covariance_type == "full" else np.diag(tied_cv)] * n_components)
