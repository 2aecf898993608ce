"""Other libraries' containers, none of which is imported here, as arrays and lists."""

import sys
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcrf._features import tables

# How the names of types begin in Polars and Arrow.
_FLOATS = "float", "double"
_CATEGORIES = "categor", "enum", "dictionary"  # and in pandas
_LISTS = "list", "array", "large_list", "fixed_size_list"


def is_pandas(part: Any) -> bool:
    pandas = sys.modules.get("pandas")  # if it is not loaded, nothing is of its types
    return pandas is not None and isinstance(part, pandas.Series | pandas.DataFrame)


def is_array(kind: type) -> bool:
    return hasattr(kind, "__array__") and not issubclass(kind, np.generic)


def _is_columnar(part: Any) -> bool:
    return type(part).__module__.partition(".")[0] in ("polars", "pyarrow")


def column_names(part: Any) -> list[str] | None:
    """Of a table. Arrow's `columns` are the data themselves."""
    if hasattr(type(part), "column_names"):
        return list(part.column_names)
    if isinstance(part, np.ndarray):
        return part.dtype.names and list(part.dtype.names)
    return list(map(str, part.columns)) if hasattr(part, "columns") else None


def without_index(X: Any, named: Collection[Any]) -> Any:
    """A table, or a list of them, without the columns that hold an index but are not `named`."""
    if isinstance(X, list):
        return [without_index(table, named) for table in X] if X and _is_table(X[0]) else X
    return tables.without_index(X, named) if _is_table(X) else X


def _is_table(part: Any) -> bool:
    return (is_pandas(part) or _is_columnar(part)) and column_names(part) is not None


def is_category(column: Any) -> bool:
    is_typed = hasattr(column, "dtype") or hasattr(column, "type")
    return is_typed and _type_name(column).startswith(_CATEGORIES)


def _type_name(column: Any) -> str:
    return str(column.dtype if hasattr(column, "dtype") else column.type).lower()


def _entries(column: Any) -> list[Any]:
    entries: list[Any] = column.to_pylist() if hasattr(column, "to_pylist") else column.to_list()
    return entries


def as_numpy(part: Any) -> NDArray[Any]:
    """A null in Polars or Arrow becomes None, so that integers do not turn into floats."""
    if not _is_columnar(part):
        return np.asarray(part)
    if (names := column_names(part)) is not None:
        columns = [as_numpy(part[name]) for name in names]
        if any(column.dtype.kind not in "biuf" for column in columns):  # or numbers would be text
            columns = [column.astype(object) for column in columns]
        return np.column_stack(columns) if columns else np.zeros((len(part), 0))
    array, nulls = np.asarray(part), part.null_count
    if (nulls() if callable(nulls) else nulls) and not _type_name(part).startswith(_FLOATS):
        return np.array(_entries(part), object)
    return array


def unnested(X: Any) -> Any:
    """A column whose entries are sequences, as a list of them; anything else as it is."""
    if _is_columnar(X):
        if column_names(X) is None and _type_name(X).startswith(_LISTS):
            return _entries(X)
    elif (
        (type(X) is np.ndarray or is_pandas(X))
        and X.ndim == 1
        and X.dtype.kind == "O"
        and isinstance(_first(X), list | np.ndarray)
    ):
        return list(X)
    return X


def _first(entries: Any) -> Any:
    return next((entry for entry in entries if entry is not None), None)


def snapshot(value: Any) -> Any:
    """A copy of whatever a generator could refill before it yields again."""
    if isinstance(value, list):
        is_flat = not value or isinstance(value[0], str | float | int)
        return value.copy() if is_flat else list(map(snapshot, value))
    if type(value) is tuple:
        return tuple(map(snapshot, value))
    if isinstance(value, np.ndarray | set | bytearray) or is_pandas(value):
        return value.copy()
    return np.asarray(value).copy() if is_array(type(value)) and not _is_columnar(value) else value
