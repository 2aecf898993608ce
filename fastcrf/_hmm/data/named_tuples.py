"""Named tuples, which are rows whose fields name their columns, unless they are symbols."""

from collections.abc import Collection
from typing import Any

from fastcrf._hmm.data.columns import Key, as_table

_INDEX = "Index"  # the field in which `DataFrame.itertuples` puts the index


def as_row(x: Any, named: Collection[Key], may_be_symbol: bool = False) -> Any:
    """Return a named tuple as a dict, and anything else as it is.

    `named` holds the columns that the model asks for. To a model that reads only symbols, a tuple
    with none of those fields is a symbol.
    """
    fields = getattr(x, "_fields", None) if isinstance(x, tuple) else None
    if fields is None or (may_be_symbol and set(fields).isdisjoint(named)):
        return x
    pairs = zip(fields, x, strict=True)
    return {field: value for field, value in pairs if field != _INDEX or field in named}


def as_tables(X: Any, name: str, named: Collection[Key], may_be_symbols: bool = False) -> Any:
    """Return a list of named tuples as a table, and a list of such lists as a list of tables."""

    def has_rows(rows: Any) -> bool:
        is_list = isinstance(rows, list | tuple) and len(rows) > 0
        return is_list and as_row(rows[0], named, may_be_symbols) is not rows[0]

    def table(rows: Any, place: str) -> Any:
        if not has_rows(rows):
            return rows
        fields = rows[0]._fields
        for i, row in enumerate(rows):
            if getattr(row, "_fields", None) != fields:
                raise ValueError(f"{place}[{i}] is {row!r:.60}, not a row of {fields!r:.200}")
        return as_table(as_row(rows[0]._make(zip(*rows, strict=True)), named), place)

    if isinstance(X, list | tuple) and has_rows(next((x for x in X if not _is_empty(x)), None)):
        return [table(rows, f"{name}[{s}]") for s, rows in enumerate(X)]
    return table(X, name)


def _is_empty(x: Any) -> bool:
    return isinstance(x, list | tuple) and not x
