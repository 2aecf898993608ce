"""Covariance matrices: checked, and kept above a floor."""

import numpy as np

from fastcrf._core.limits import MAX_VARIANCE
from fastcrf._core.types import Floats

_LEAST_EIGENVALUE = 1e-13  # of a correlation matrix: below it, rounding decides the sign
_ROUNDED = 1e-10  # of a variance: as much as `floored` may add to keep a matrix sound


def diagonals(matrices: Floats) -> Floats:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def outer(a: Floats, b: Floats) -> Floats:
    return a[..., :, None] * b[..., None, :]


def _is_definite(matrices: Floats) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True


def _is_sound(matrices: Floats) -> bool:
    return _is_definite(matrices * (1 - _LEAST_EIGENVALUE * np.eye(matrices.shape[-1])))


def checked(matrices: Floats, name: str) -> Floats:
    """Return the matrices made exactly symmetric, or refuse one that is no covariance."""
    for index in np.ndindex(matrices.shape[:-2]):
        matrix, place = matrices[index], f"{name}{list(index) or ''}"
        if matrix.diagonal().min() < 1 / MAX_VARIANCE:
            raise ValueError(f"{place} must have variances of at least {1 / MAX_VARIANCE:g}")
        scales = np.sqrt(matrix.diagonal())
        if (abs(matrix - matrix.T) > 1e-6 * outer(scales, scales)).any():
            raise ValueError(f"{place} is not symmetric")
        if not _is_sound((matrix + matrix.T) / 2):
            raise ValueError(f"{place} is not positive definite")
    return (matrices + matrices.swapaxes(-1, -2)) / 2


def floored(matrix: Floats, floor: Floats) -> Floats:
    """Return the likeliest covariance, for this scatter, that is at least diag(floor).

    In units of the floor, that raises each eigenvalue to 1.
    """
    matrix, units = matrix.copy(), outer(np.sqrt(floor), np.sqrt(floor))
    if not _is_definite(matrix - np.diag(floor)):
        values, vectors = np.linalg.eigh(matrix / units)
        lift = (vectors * np.maximum(1 - values, 0)) @ vectors.T * units
        matrix += (lift + lift.T) / 2
        np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), floor))  # against rounding
    share = 10 * _LEAST_EIGENVALUE
    while not _is_sound(matrix):  # the floor is below the rounding of the larger entries
        matrix[~np.eye(len(floor), dtype=bool)] *= max(1 - share, 0)
        share *= 10
    return matrix


def conditional_deviations(matrices: Floats, floors: Floats) -> tuple[Floats, Floats]:
    """Return each column's deviation given the earlier ones, and the floor that it compares with.

    A matrix meets its floor along a direction, and no one column need then be at its own floor.
    So the narrowest column of such a matrix is given its deviation for a floor.
    """
    deviations = diagonals(np.linalg.cholesky(matrices))
    units = np.sqrt(floors**2 + _ROUNDED * diagonals(matrices))
    is_floored = np.linalg.eigvalsh(matrices / outer(units, units))[..., :1] < 1.02
    ratios = deviations / units
    is_narrowest = ratios == ratios.min(axis=-1, keepdims=True)
    return deviations, np.where(is_floored & is_narrowest, deviations, floors)
