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


def nested_lists(value: Any) -> list[Any] | None:
    """Convert a Polars or Arrow column of lists to Python's lists. Anything else gives None."""
    if not is_columnar(value) or column_names(value) is not None:
        return None
    column = _wrapped(value)
    first = column.drop_nulls().head(1).to_list()
    return column.to_list() if first and isinstance(first[0], list) else None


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


def without_index(table: Any, kept: Collection[str] = ()) -> Any:
    """Leave out the table's index columns, except those that are to be `kept`."""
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
