"""Read the tables and columns of pandas, Polars and Arrow. No other module tells them apart.

None of the three is imported here. narwhals gives them one interface, and is loaded on first need.
"""

import operator
import re
import sys
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

# What an unnamed pandas index becomes in Arrow, and so in Parquet files and whatever reads them.
_INDEX_NAME = re.compile(r"__index_level_\d+__")


def _is_instance(value: Any, library: str, *classes: str) -> bool:
    module = sys.modules.get(library)  # if it is not loaded, nothing is of its types
    return module is not None and isinstance(value, operator.attrgetter(*classes)(module))


def is_pandas(value: Any) -> bool:
    return _is_instance(value, "pandas", "Series", "DataFrame")


def is_columnar(value: Any) -> bool:
    """Tell whether this is a table or a column of Polars or Arrow."""
    is_arrow = _is_instance(value, "pyarrow", "Array", "ChunkedArray", "RecordBatch", "Table")
    return is_arrow or _is_instance(value, "polars", "Series", "DataFrame")


def is_array(kind: type) -> bool:
    return hasattr(kind, "__array__") and not issubclass(kind, np.generic)


def _wrapped(value: Any) -> Any:
    """Wrap a table or a column for narwhals, which refuses repeated names and Arrow's chunks."""
    import narwhals

    if _is_instance(value, "pyarrow", "Array"):
        value = sys.modules["pyarrow"].chunked_array([value])
    elif _is_instance(value, "pyarrow", "RecordBatch", "Table"):
        value = sys.modules["pyarrow"].table(value.columns, list(map(str, range(value.shape[1]))))
    elif _is_instance(value, "pandas", "DataFrame"):
        value = value.set_axis(range(value.shape[1]), axis=1)
    return narwhals.from_native(value, allow_series=True)


def names_of(table: Any) -> list[Any]:
    """List the names of a table's columns. Arrow's `columns` are the data themselves."""
    return list(table.column_names if hasattr(type(table), "column_names") else table.columns)


def column_names(value: Any) -> list[str] | None:
    """List the names in a table or a record array as strings. Anything else gives None."""
    if isinstance(value, np.ndarray):
        return value.dtype.names and list(value.dtype.names)
    is_table = hasattr(type(value), "column_names") or hasattr(value, "columns")
    return list(map(str, names_of(value))) if is_table else None


def as_numpy(value: Any) -> NDArray[Any]:
    """Convert to an array. A null of Polars or Arrow becomes None, so that integers stay exact."""
    if not is_columnar(value):
        return np.asarray(value)
    if (names := column_names(value)) is None:
        nulls = value.null_count() if callable(value.null_count) else value.null_count
        if nulls and not (column := _wrapped(value)).dtype.is_float():
            return np.array(column.to_list(), object)
        return np.asarray(value)
    columns = [as_numpy(value[name]) for name in names]
    if any(column.dtype.kind not in "biuf" for column in columns):  # or numbers would be text
        columns = [column.astype(object) for column in columns]
    return np.column_stack(columns) if columns else np.zeros((len(value), 0))


def unnested(X: Any) -> Any:
    """Turn a column whose entries are sequences into a list of them. Leave anything else alone."""
    if (type(X) is np.ndarray or is_pandas(X)) and X.ndim == 1 and X.dtype.kind == "O":
        first = next((entry for entry in X if entry is not None), None)
        return list(X) if isinstance(first, list | np.ndarray) else X
    if is_columnar(X) and column_names(X) is None:
        head = (column := _wrapped(X)).drop_nulls().head(1).to_list()
        return column.to_list() if head and isinstance(head[0], list) else X
    return X


def snapshot(value: Any) -> Any:
    """Copy whatever a generator could refill before it yields again."""
    if isinstance(value, list):
        is_flat = not value or isinstance(value[0], str | float | int)
        return value.copy() if is_flat else list(map(snapshot, value))
    if type(value) is tuple:
        return tuple(map(snapshot, value))
    if isinstance(value, np.ndarray | set | bytearray) or is_pandas(value):
        return value.copy()
    is_mutable = is_array(type(value)) and not is_columnar(value)
    return np.asarray(value).copy() if is_mutable else value


def _is_categorical(dtype: Any) -> bool:
    """Tell whether a type of narwhals', or of anything that follows pandas, is for categories."""
    import narwhals

    return str(dtype) == "category" or isinstance(dtype, narwhals.Categorical | narwhals.Enum)


def is_category(column: Any) -> bool:
    """Tell whether a column's type says that it holds categories."""
    if isinstance(dtype := getattr(column, "dtype", None), np.dtype):
        return False
    if is_pandas(column) or is_columnar(column):
        return _is_categorical(getattr(_wrapped(column), "dtype", None))
    return str(dtype) == "category"  # a bare pandas.Categorical


def category_columns(table: Any) -> list[Any]:
    """List the columns of categories, except any of just 0 and 1, which is an indicator already."""
    is_known = is_pandas(table) or is_columnar(table)
    dtypes = _wrapped(table).schema.dtypes() if is_known else getattr(table, "dtypes", ())
    return [
        name
        for name, dtype in zip(names_of(table), dtypes, strict=False)
        if _is_categorical(dtype) and not set(np.asarray(table[name]).ravel().tolist()) <= {0, 1}
    ]


def index_columns(table: Any) -> list[str]:
    """List the columns that hold the index of the data frame from which a table was made."""
    metadata = table.schema.pandas_metadata if hasattr(type(table), "column_names") else None
    declared = (metadata or {}).get("index_columns", ())
    return [
        name
        for name in names_of(table)
        if isinstance(name, str) and (name in declared or _INDEX_NAME.fullmatch(name))
    ]


def without_index(table: Any, kept: Collection[Any] = ()) -> Any:
    """Drop the index columns of a table or of a list of tables, except those to be `kept`."""
    if isinstance(table, list) and table and hasattr(table[0], "columns"):
        return [without_index(each, kept) for each in table]
    if not hasattr(table, "columns"):
        return table
    dropped = [name for name in index_columns(table) if name not in kept]
    if not dropped:
        return table
    names = [name for name in names_of(table) if name not in dropped]
    return table.select(names) if hasattr(type(table), "select") else table[names]


def how_to_pass(table: Any) -> str:
    """Say how to pass a table as items, without its index or its categories becoming numbers."""
    advice = 'pass its rows as dicts, by to_dict("records"), to_dicts() or to_pylist()'
    steps = [f"drop the index column {name!r}" for name in index_columns(table)[:1]]
    if categories := category_columns(table):
        steps.append(f"cast the categories in {categories!r:.80} to strings")
    return f"{' and '.join(steps)}, and then {advice}" if steps else advice
