"""MaxEnt's samples, in batches that the encoder reads as if they were sequences."""

import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from fastcrf._core.arrays import as_floats, copy_if_iterator, is_ordered, unwrapped
from fastcrf._core.errors import BadPlace, DataConversionWarning, warn
from fastcrf._core.types import Floats
from fastcrf._features import tables
from fastcrf._features.encoding import is_matrix
from fastcrf._features.schema import Schema

BATCH = 1024
_FEW_CLASSES = 20  # so many fractions may still be classes, such as ratings

_RESHAPE = "Reshape your data to a row for each sample"


def column_names(X: Any, known: Collection[str] = ()) -> list[str] | None:
    """List a table's feature names, if all are strings. An index counts only if `known`."""
    if not hasattr(X, "columns"):
        return None
    names = tables.names_of(tables.without_index(X, known))
    return names if all(isinstance(name, str) for name in names) else None


def _as_numbers(array: Any) -> Floats:
    """Convert a 2-D array of objects, refusing the strings that NumPy would read as numbers."""
    if any(issubclass(kind, str | bytes) for kind in set(map(type, array.flat))):
        raise ValueError("X mixes strings and other values; pass its rows as dicts")
    return array.astype(np.float64)


def _as_matrix(table: Any, schema: Schema | None) -> Floats:
    """Read a pandas, Polars or Arrow table, for a fit if there is no `schema` yet."""
    features = tables.without_index(table)
    if schema is None and (categories := tables.category_columns(features)):
        raise ValueError(
            f"column {categories[0]!r:.40} of X holds categories, not quantities; make indicators "
            f"of it, by pandas.get_dummies or to_dummies; or {tables.how_to_pass(table)}"
        )
    if schema is not None and schema.n_columns == len(tables.names_of(table)):
        features = table  # a saved model may have learned from the index
    try:
        array = np.asarray(features)
        return array if is_matrix(array) else _as_numbers(array.astype(object))
    except (TypeError, ValueError):
        advice = tables.how_to_pass(table)
        raise ValueError(f"X is a data frame of more than numbers; {advice}") from None


def _as_samples(X: Any) -> Any:
    """Turn X into a matrix, or into an iterable of items that are safe to keep."""
    if not isinstance(X, Iterable) and hasattr(X, "__array__"):
        X = np.asarray(X)
    if is_matrix(X):
        return X
    if not is_ordered(X) or getattr(X, "ndim", 1) > 2 or hasattr(X, "tocsr"):
        hint = (
            "pass [x] for a single sample" if isinstance(X, Mapping) else "a 2-D array of numbers"
        )
        raise ValueError(f"X must be a list of dicts or of lists of strings, or a matrix: {hint}")
    items = iter(copy_if_iterator(X))
    head = list(itertools.islice(items, 1))
    first = unwrapped(head[0]) if head else None
    if head and first is not head[0]:  # each sample is a column of some library
        head, items = [first], map(unwrapped, items)
    if isinstance(first, str):
        raise ValueError("sample 0 is a str; pass dicts, or lists of strings such as text.split()")
    if isinstance(first, Real):
        raise ValueError(f"X is one row of numbers, not a 2-D matrix. {_RESHAPE}")
    if getattr(X, "ndim", 1) == 2 and not (isinstance(X, np.ndarray) and X.dtype.kind in "SUT"):
        if not all(isinstance(value, str | bytes) for value in np.asarray(X).flat):
            return _as_numbers(np.asarray(X))
    elif isinstance(first, list | tuple | np.ndarray) and len(first) and isinstance(first[0], Real):
        return as_floats([first, *items], "X")
    return itertools.chain(head, items)


def _require_as_in_fit(X: Any, n_columns: int | None) -> None:
    if n_columns == (X.shape[1] if is_matrix(X) else None):
        return
    wanted = "items" if n_columns is None else f"a matrix of {n_columns} columns"
    message = f"X must be {wanted}, as it was in fit"
    if n_columns is not None and is_matrix(X):  # in the words that scikit-learn's users know
        message += (
            f": X has {X.shape[1]} features, but MaxEnt is expecting {n_columns} features as input"
        )
    raise ValueError(message)


def _as_labels(y: Any) -> list[Any]:
    if hasattr(y, "columns"):
        y = np.asarray(tables.without_index(y))
    elif not isinstance(y, Iterable) and hasattr(y, "__array__"):
        y = np.asarray(y)
    if not is_ordered(y):
        raise ValueError(f"y must hold a label for each sample, not {y!r:.40}")
    if not isinstance(y, np.ndarray):
        return list(copy_if_iterator(y))
    if y.shape[1:] == (1,):
        warn("A column-vector y was passed when a 1d array was expected", DataConversionWarning)
        y = y[:, 0]
    return y.tolist()


class Samples:
    """MaxEnt's X and optional y, read once in batches. Samples of weight 0 are passed over."""

    def __init__(
        self, X: Any, y: Any = None, weights: Floats | None = None, schema: Schema | None = None
    ) -> None:
        X = _as_matrix(X, schema) if hasattr(X, "columns") else _as_samples(X)
        if schema is not None:
            _require_as_in_fit(X, schema.n_columns)
        self._X, self._weights = X.tocsr() if hasattr(X, "tocsr") else X, weights
        self._y = None if y is None else _as_labels(y)
        if weights is not None and self._y is not None and len(weights) != len(self._y):
            raise ValueError(f"sample_weight has {len(weights)} entries for {len(self._y)} labels")

    def require_learnable(self) -> None:
        """Refuse, for a fit, what is data for some other kind of model."""
        X, y = self._X, self._y or []
        if is_matrix(X) and X.shape[0] and not X.shape[1]:
            raise ValueError(
                f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required."
            )
        if self._weights is not None and len(self._weights) and not self._weights.any():
            raise ValueError("there is no data to fit: every sample weight is zero")
        if y and isinstance(y[0], float):
            fractions = {label for label in y if isinstance(label, float) and label % 1 > 0}
            if len(fractions) > max(_FEW_CLASSES, len(y) // 2):
                raise ValueError("y is continuous, and MaxEnt takes classes; put it into bins")

    def _kept(self, batch: Any, first: int) -> Any:
        if self._weights is None or (kept := self._weights[first : first + BATCH] > 0).all():
            return batch
        return list(itertools.compress(batch, kept)) if type(batch) is list else batch[kept]

    def _batches(self) -> Iterator[Any]:
        if is_matrix(self._X):
            return (self._X[i : i + BATCH] for i in range(0, self._X.shape[0], BATCH))
        items = iter(self._X)
        return iter(lambda: list(itertools.islice(items, BATCH)), [])

    def items(self) -> Iterator[Any]:
        count, limit = 0, np.inf if self._y is None else len(self._y)
        for batch in self._batches():
            first, count = count, count + (len(batch) if type(batch) is list else batch.shape[0])
            if count > limit:
                raise ValueError(f"X has more samples than y, which has {limit}")
            if self._y is not None and count < min(first + BATCH, limit):
                break
            yield self._kept(batch, first)
        if self._y is not None and count < limit:
            raise ValueError(f"y has more samples than X, which has {count}")

    def labels(self) -> Iterable[list[Any]]:
        y = self._y or []
        return (self._kept(y[i : i + BATCH], i) for i in range(0, len(y), BATCH))

    def kept_weights(self) -> Floats | None:
        return None if self._weights is None else self._weights[self._weights > 0]

    @contextlib.contextmanager
    def naming(self) -> Iterator[None]:
        """Make errors name the sample, not its batch."""
        try:
            yield
        except BadPlace as error:
            batch, position, cause = error.args
            if self._weights is not None:
                position = np.flatnonzero(self._weights[batch * BATCH :])[position]
            raise ValueError(f"sample {batch * BATCH + position}: {cause}") from None
