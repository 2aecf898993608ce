"""Turn the containers in which an HMM's data may come into arrays and lists."""

from collections.abc import Collection
from typing import Any

import numpy as np

from fastcrf._features import tables
from fastcrf._features.tables import as_numpy as as_numpy
from fastcrf._features.tables import column_names as column_names
from fastcrf._features.tables import is_category as is_category
from fastcrf._features.tables import is_pandas as is_pandas


def is_array(kind: type) -> bool:
    return hasattr(kind, "__array__") and not issubclass(kind, np.generic)


def without_index(X: Any, named: Collection[Any]) -> Any:
    """Drop the index columns of a table, or of a list of tables, unless they are `named`."""
    if isinstance(X, list):
        return [without_index(table, named) for table in X] if X and _is_table(X[0]) else X
    return tables.without_index(X, named) if _is_table(X) else X


def _is_table(X: Any) -> bool:
    return column_names(X) is not None and (is_pandas(X) or tables.is_columnar(X))


def unnested(X: Any) -> Any:
    """Turn a column whose entries are sequences into a list of them. Leave anything else alone."""
    if type(X) is not np.ndarray and not is_pandas(X):
        return X if (lists := tables.nested_lists(X)) is None else lists
    if X.ndim != 1 or X.dtype.kind != "O":
        return X
    first = next((entry for entry in X if entry is not None), None)
    return list(X) if isinstance(first, list | np.ndarray) else X


def snapshot(value: Any) -> Any:
    """Copy whatever a generator could refill before it yields again."""
    if isinstance(value, list):
        is_flat = not value or isinstance(value[0], str | float | int)
        return value.copy() if is_flat else list(map(snapshot, value))
    if type(value) is tuple:
        return tuple(map(snapshot, value))
    if isinstance(value, np.ndarray | set | bytearray) or is_pandas(value):
        return value.copy()
    is_mutable = is_array(type(value)) and not tables.is_columnar(value)
    return np.asarray(value).copy() if is_mutable else value
