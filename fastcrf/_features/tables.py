"""Which columns of a pandas, Polars or Arrow table are features, and which of those are numbers."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

# What an unnamed pandas index becomes in Arrow, and so in Parquet files and whatever reads them.
_INDEX_NAME = re.compile(r"__index_level_\d+__")
_CATEGORY_TYPES = ("category", "dictionary", "Categorical", "Enum")  # as their names begin


def names_of(table: Any) -> list[Any]:
    return list(table.column_names if hasattr(type(table), "column_names") else table.columns)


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


def category_columns(table: Any) -> list[Any]:
    """List the columns of categories. One of just 0 and 1 is an indicator already, and is none."""
    is_arrow = hasattr(type(table), "column_names")
    types = table.schema.types if is_arrow else getattr(table, "dtypes", ())
    return [
        name
        for name, kind in zip(names_of(table), types, strict=False)
        if str(kind).startswith(_CATEGORY_TYPES)
        and not set(np.asarray(table[name]).ravel().tolist()) <= {0, 1}
    ]


def how_to_pass(table: Any) -> str:
    """Say how to pass a table as items, without its index or its categories becoming numbers."""
    advice = 'pass its rows as dicts, by to_dict("records"), to_dicts() or to_pylist()'
    steps = [f"drop the index column {name!r}" for name in index_columns(table)[:1]]
    if categories := category_columns(table):
        steps.append(f"cast the categories in {categories!r:.80} to strings")
    return f"{' and '.join(steps)}, and then {advice}" if steps else advice
