"""Numeric observations, read into one array with NaN for what is missing."""

import functools
import itertools
import numbers
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.arrays import as_floats
from fastcrf._core.limits import MAX_OBSERVATION
from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._hmm.data.containers import as_numpy, column_names, is_pandas
from fastcrf._hmm.data.sequences import Sequences, is_missing

_QUANTILES = 16
_ROUNDING = 1e-12  # of the largest value: a gap that arithmetic may have left between equal ones
_SORTED_AT_ONCE = 1 << 21  # values; Ctrl-C is seen between sorts
_THINNING = 64


@dataclass(frozen=True)
class Numbers:
    values: Floats  # (positions, columns)
    gaps: bool
    columns: list[str] | None  # their names, if they came with any

    def take(self, rows: Bools | Ints) -> Self:
        return replace(self, values=self.values[rows])

    def arrays(self) -> tuple[Any, ...]:
        """What tells it from other data."""
        return (self.values,)

    def has_values(self) -> bool:
        return bool(self.present().any() if self.gaps else len(self.values))

    def present(self) -> Bools:
        """Which positions have any value."""
        if not self.gaps:
            return np.ones(len(self.values), bool)
        return np.logical_or.reduce(self.values == self.values, 1)

    def location(self, most: int = 4096) -> tuple[Floats, Floats]:
        """Each column's median, and its spread, which for normal data is the standard deviation.

        The spread is five times the median step between quantiles, so neither outliers nor the
        distance between regimes inflates it. With few distinct values it is five times their least
        gap, and a constant column has 1. Beyond `most` values, it comes from a sample.
        """
        most = min(most, len(self.values))
        if most not in self._locations:
            self._locations[most] = self._locate(most)
        return self._locations[most]

    @functools.cached_property
    def _locations(self) -> dict[int, tuple[Floats, Floats]]:
        return {}

    def _locate(self, most: int) -> tuple[Floats, Floats]:
        medians, spreads = [], []
        for i, column in enumerate(self.values.T):
            seen = column[~np.isnan(column)] if self.gaps else column
            if not len(seen):
                name = repr(self.columns[i]) if self.columns else i
                raise ValueError(f"column {name} of X has no value; drop it")
            ordered = _in_order(seen[:: len(seen) // (most + 1) + 1])
            if ordered[0] == ordered[-1]:  # the sample may have missed what little differs
                ordered[0], ordered[-1] = seen.min(), seen.max()
            medians.append(ordered[(len(ordered) - 1) // 2])
            spreads.append(_spread(ordered))
        return np.array(medians), np.maximum(spreads, 1 / MAX_OBSERVATION**2)


@dataclass(frozen=True)
class Located(Numbers):
    """Numbers whose location is known, as when they stand for more that are elsewhere."""

    known: tuple[Floats, Floats]

    def location(self, most: int = 0) -> tuple[Floats, Floats]:
        return self.known


def _spread(ordered: Floats) -> float:
    marks = ordered[np.arange(_QUANTILES + 1) * (len(ordered) - 1) // _QUANTILES].tolist()
    steps = sorted(b - a for a, b in itertools.pairwise(marks) if b > a)
    if 2 * len(steps) > _QUANTILES:
        return 5 * steps[(len(steps) - 1) // 2]
    # Ties fill most of the column, so the few steps may all lie between regimes.
    distinct = np.unique(ordered)
    if len(distinct) > _QUANTILES:
        return _spread(distinct)
    gaps = np.diff(distinct)
    gaps = gaps[gaps > _ROUNDING * abs(distinct).max()]
    return 5 * float(gaps.min()) if len(gaps) else 1.0


def _in_order(values: Floats) -> Floats:
    """Sorted; or, if there are very many, evenly spaced ranks of each part of them, sorted."""
    if len(values) <= _SORTED_AT_ONCE:
        return np.sort(values)
    parts = np.array_split(values, 1 + len(values) // _SORTED_AT_ONCE)
    ranks = np.linspace(0, 1, len(parts[-1]) // _THINNING)
    kept = [np.sort(part)[(ranks * (len(part) - 1)).astype(np.int64)] for part in parts]
    return _in_order(np.concatenate(kept))


def read_numbers(X: Sequences) -> Numbers:
    parts, kinds = list(filter(len, X.parts)), set(map(type, X.parts))
    columns = common_names(X) if kinds - {list, np.ndarray} else None
    if kinds == {list}:
        parts = [list(itertools.chain.from_iterable(parts))] if parts else []
    try:
        blocks = parts if kinds == {np.ndarray} else list(map(as_array, parts))
        array = blocks[0] if len(blocks) == 1 else np.concatenate(blocks or [np.zeros(0)])
    except (TypeError, ValueError) as error:
        rule = f"the rows of {X.name} must be numbers, equally many in each"
        raise ValueError(f"{rule}: {error}") from None
    if array.ndim not in (1, 2) or array.shape[1:] == (0,):
        raise ValueError(
            f"a sequence in {X.name} must have shape (positions,) or (positions, columns), not "
            f"{array.shape}; pass several sequences as a list"
        )
    array = array[:, None] if array.ndim == 1 else array
    if array.dtype.kind not in "biuf":
        array = _from_objects(array, X)
    values = as_floats(array, X.name)
    low, high = values.min(initial=0), values.max(initial=0)
    if not -MAX_OBSERVATION <= low <= high <= MAX_OBSERVATION:  # NaN fails too
        refuse(X, values, abs(values) > MAX_OBSERVATION, f"at most {MAX_OBSERVATION:g} in size")
    return Numbers(values, bool(low != low), columns)


def refuse(X: Sequences, values: NDArray[Any], wrong: Bools, rule: str) -> None:
    if wrong.any():
        row, column = divmod(int(wrong.argmax()), wrong.shape[1])
        value = values[row].item(column)
        raise ValueError(f"{X.place(row)}, column {column}: {value!r:.40} must be {rule}")


def common_names(X: Sequences) -> list[str] | None:
    named = [(s, names) for s, names in enumerate(map(column_names, X.parts)) if names is not None]
    for s, names in named:
        if names != named[0][1]:
            raise ValueError(f"{X.name}[{s}] has columns {names}, not {named[0][1]}")
    return named[0][1] if named else None


def as_array(part: Any) -> NDArray[Any]:
    if isinstance(part, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(part), np.nan, np.asarray(part))
    if is_pandas(part) and {t.kind for t in np.atleast_1d(part.dtypes)} <= set("biuf"):
        return np.asarray(part.to_numpy(np.float64, na_value=np.nan))
    array = as_numpy(part)
    return np.array(list(part), object) if array.dtype.kind in "SU" else array  # numbers stay so


def _from_objects(array: NDArray[Any], X: Sequences) -> Floats:
    missing = np.vectorize(is_missing, [bool])(array) if array.dtype == object else False
    is_real = np.vectorize(lambda value: isinstance(value, numbers.Real | np.bool_), [bool])
    real = is_real(array) if array.dtype == object else np.zeros(array.shape, bool)
    refuse(X, array, ~(real | missing), "a real number, or NaN or None if it is missing")
    array = np.where(missing, np.nan, array)
    with np.errstate(invalid="ignore"):  # Python's integers may be too large to convert
        refuse(X, array, abs(array) > MAX_OBSERVATION, f"at most {MAX_OBSERVATION:g} in size")
    return array.astype(np.float64)
