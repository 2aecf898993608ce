"""Turn what callers pass into the clean arrays that the kernels trust."""

import functools
import zlib
from collections import UserDict
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastcrf._core.limits import MAX_NESTING, require_memory
from fastcrf._core.types import Floats, Ints

_IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None)})


def as_array(value: ArrayLike, name: str, kinds: str, meaning: str) -> NDArray[Any]:
    """Convert a value to an array, whose dtype must be of NumPy's `kinds` unless it is empty."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill them first")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of {meaning}: {error}") from None
    if array.size and array.dtype.kind not in kinds:
        raise ValueError(f"{name} must hold {meaning}, not {array.dtype}")
    return array


def as_floats(value: ArrayLike, name: str, dtype: DTypeLike = np.float64) -> Floats:
    """Convert a value to a contiguous array of native floats, copying only if necessary."""
    array = as_array(value, name, "biuf", "real numbers")
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    n_bytes = array.size * np.dtype(dtype).itemsize
    require_memory(n_bytes, f"a copy of {name}", "pass less at a time")
    with np.errstate(over="ignore"):  # the caller's range check names the place
        return array.astype(dtype, order="C")


def as_indices(value: ArrayLike, name: str, stop: int) -> Ints:
    """Copy a value into a vector of integers, which must lie in range(stop)."""
    array = as_array(value, name, "iu", "integers")
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, not of shape {array.shape}")
    indices = array.astype(np.int64)
    if len(wrong := np.flatnonzero((indices < 0) | (indices >= stop))):
        raise ValueError(f"{name}[{wrong[0]}] is {array[wrong[0]]}, outside 0 to {stop - 1}")
    return indices


def as_weights(value: ArrayLike, name: str, largest: float) -> Floats:
    """Copy a value into a vector that has one non-negative weight for each sequence."""
    weights = as_floats(value, name).copy()
    if weights.ndim != 1:
        raise ValueError(f"{name} must hold one number per sequence, not shape {weights.shape}")
    if len(wrong := np.flatnonzero(~((weights >= 0) & (weights <= largest)))):
        raise ValueError(f"{name}[{wrong[0]}] is {weights[wrong[0]]}, outside 0 to {largest:g}")
    return weights


def realigned(values: dict[str, Any]) -> dict[str, Any]:
    """Copy any unaligned arrays of an unpickled state.

    Arrays that were sent out of band, as Dask sends them, may start at any byte.
    """
    return {
        name: value.copy() if isinstance(value, np.ndarray) and not value.flags.aligned else value
        for name, value in values.items()
    }


def read_only(array: Floats) -> Floats:
    view = array.view()
    view.flags.writeable = False
    return view


@functools.lru_cache
def _mixed(seed: int) -> "np.random.SeedSequence":
    """Mix a seed's bits as NumPy does, which takes long enough for a small fit to feel."""
    return np.random.SeedSequence(seed)


def generator(random_state: Any) -> "np.random.Generator":
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        is_seed = type(random_state) is int
        return np.random.default_rng(_mixed(random_state) if is_seed else random_state)
    except (TypeError, ValueError):
        raise ValueError(
            f"random_state must be an integer ≥ 0, a generator or None, not {random_state!r}"
        ) from None


def offsets_of(lengths: ArrayLike) -> Ints:
    """Compute the offsets of stacked sequences: 0, and then where each of them ends."""
    sizes = np.asarray(lengths, np.int64)
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, out=offsets[1:])
    return offsets


def digest(*parts: Any) -> int:
    """Compute a checksum of arrays, and of the text of any other values."""
    value = 0
    for part in parts:
        if isinstance(part, np.ndarray):
            value = zlib.crc32(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data, value)
        else:
            value = zlib.crc32(ascii(part).encode(), value)
    return value


def is_ordered(value: object) -> bool:
    """Tell whether iterating a value gives elements in order, and not characters or keys."""
    unordered = isinstance(value, str | bytes | Mapping | Set) or hasattr(value, "columns")
    return isinstance(value, Iterable) and not unordered and getattr(value, "ndim", 1) > 0


def locate(offsets: Ints, row: int) -> tuple[int, int]:
    """Find the sequence that a stacked row belongs to, and the row's position in it."""
    sequence = int(np.searchsorted(offsets, row, "right")) - 1
    return sequence, int(row - offsets[sequence])


def unwrapped(value: Any) -> Any:
    """Convert a column of pandas, Polars or Arrow to a list. Leave anything else alone."""
    if type(value) is not list and not hasattr(value, "columns"):
        for method in "to_pylist", "to_list", "as_py":
            if hasattr(value, method):
                return getattr(value, method)()
    return value


def snapshot(value: Any, depth: int = 0) -> Any:
    """Copy a value that an iterator yielded, since the iterator may refill the same object."""
    if type(value) in _IMMUTABLE or depth > MAX_NESTING:
        return value
    if isinstance(value, dict):
        if _IMMUTABLE.issuperset(map(type, value.values())):
            return dict(value)
        return {key: snapshot(part, depth + 1) for key, part in value.items()}
    if isinstance(value, Mapping):  # python-crfsuite treats other mappings differently from dicts
        return UserDict(snapshot(dict(value), depth))
    if isinstance(value, list) or type(value) is tuple:
        is_flat = _IMMUTABLE.issuperset(map(type, value))
        parts = list(value) if is_flat else [snapshot(part, depth + 1) for part in value]
        return parts if isinstance(value, list) else tuple(parts)
    if isinstance(value, set) or (hasattr(value, "__array__") and not np.isscalar(value)):
        for method in "copy", "clone":  # Polars and PyTorch use the second; Arrow never changes
            if hasattr(value, method):
                return getattr(value, method)()
    return value


def copy_if_iterator(values: Iterable[Any]) -> Iterable[Any]:
    """Return the values, as copies if they come from an iterator, so that they may be kept."""
    values = unwrapped(values)
    return values if isinstance(values, list | tuple | np.ndarray) else map(snapshot, values)
