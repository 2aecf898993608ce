"""The two kinds of list that can be read in two ways.

A list of short lists of numbers may hold sequences or rows, and a list of strings may hold symbols
or sequences of letters. A model knows which it needs. Before there is one, `fit` must refuse.
"""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastcrf._features.tables import as_numpy, column_names, is_array, is_pandas, without_index
from fastcrf._hmm.data.columns import as_array
from fastcrf._hmm.data.sequences import Several, is_missing, listed

_WIDEST_ROW = 64  # a longer list is far more likely a sequence
_FEW_LISTS = 7  # and so are so few lists, as rows would be too little to fit
_LONG_WORD = 10  # letters; in no language are nearly all words as long
_LONGEST_SYMBOL = 1000  # letters; one such string is a sequence, whatever short ones lie beside it
_NEARLY_ALL = 0.9
_PEEKED = 100  # entries, evenly spread, that stand for a long list of strings

Alphabet = Sequence[Any] | None  # None for a model that does not emit just one column of symbols


def may_be_ambiguous(X: Any) -> bool:
    return type(X) is not np.ndarray or X.dtype.kind not in "biuf"


def for_model(X: Any, states: Any, lengths: Any, alphabet: Alphabet, width: int) -> Any:
    """Return X in a form that has one reading, for a model that reads `width` columns."""
    X = listed(X)
    if alphabet is not None and lengths is None and _spells_sequences(X, alphabet):
        return _as_strings(X)
    size = _common_size(X, alphabet)
    if not size or _is_nested(states):
        return X
    if width > 1:  # then a flat list cannot be a sequence
        return as_array(X)
    is_column = size == 1 and (len(X) > 1 or lengths is not None) and _holds_numbers(X[0])
    return as_array(X) if is_column else X


def for_fit(X: Any, y: Any, lengths: Any, weights: Any, alphabet: Alphabet) -> Any:
    """Return X in a form that has one reading. The alphabet is empty if X is to tell it."""
    X = listed(X)
    if alphabet is not None and lengths is None:
        if _spells_sequences(X, alphabet):
            return _as_strings(X)
        if not alphabet or _are_letters(alphabet):
            _refuse_long_strings(X)
    size = _common_size(X, alphabet)
    if size and lengths is not None:
        return as_array(X)
    is_short = 0 < size <= (_WIDEST_ROW if alphabet is None else 1)
    is_settled = weights is not None or _is_nested(y)  # they have an entry for each sequence
    if is_short and len(X) > max(size, _FEW_LISTS) and _holds_numbers(X[0]) and not is_settled:
        raise ValueError(
            f"X may be {len(X):,} rows of {size} column(s), or {len(X):,} sequences of {size} "
            "position(s). For rows, pass np.array(X); for sequences, pass list(np.array(X))"
        )
    return X


def _common_size(X: Any, alphabet: Alphabet) -> int:
    """Return the one length of the flat, plain lists in X; or 0, if X is anything else."""
    plain = {list, tuple} if alphabet is None else {list}  # a tuple may be a symbol
    if type(X) is not list or not X or type(X[0]) not in plain or _is_nested(X[0]):
        return 0
    is_table = set(map(type, X)) <= plain and len(set(map(len, X))) == 1
    return len(X[0]) if is_table else 0


def _is_nested(entries: Any) -> bool:
    if not isinstance(entries, list | tuple):
        return False
    first = next((entry for entry in entries if entry is not None), None)
    return isinstance(first, list | tuple) or is_array(type(first))


def _holds_numbers(row: Sequence[Any]) -> bool:
    return all(isinstance(value, numbers.Real | np.bool_) or is_missing(value) for value in row)


def _only_column(X: Any) -> Any:
    """Return the column of a table that has just one, and anything else as it is."""
    if isinstance(X, Mapping):
        return next(iter(X.values())) if len(X) == 1 else X
    if (names := column_names(X)) is None:
        return X[:, 0] if type(X) is np.ndarray and X.shape[1:] == (1,) else X
    if is_pandas(X):
        return X.iloc[:, 0] if len(names) == 1 else X
    names = column_names(without_index(X)) or []
    return X[names[0]] if len(names) == 1 else X


def _peek(X: Any) -> list[Any]:
    """Return some entries of a flat list or a lone column; of anything else, none."""
    X = _only_column(X)
    if isinstance(X, list | tuple):
        return list(X[:: 1 + len(X) // _PEEKED])
    if not is_array(type(X)) or column_names(X) or len(getattr(X, "shape", (0,))) != 1:
        return []
    some = getattr(X, "iloc", X)[:: 1 + len(X) // _PEEKED]
    return as_numpy(some).tolist()


def _spells_sequences(X: Any, alphabet: Sequence[Any]) -> bool:
    """Return whether the model emits letters, and X holds strings that are sequences of them."""
    entries = [entry for entry in _peek(X) if not is_missing(entry)]
    longer = [entry for entry in entries if isinstance(entry, str) and len(entry) > 1]
    if not longer or not alphabet or not _are_letters(alphabet):
        return False
    # A few words among letters, such as "<unk>", are symbols that the model has not seen.
    return 2 * len(longer) > len(entries) or any(map(set(alphabet).issuperset, longer))


def _are_letters(alphabet: Sequence[Any]) -> bool:
    return all(isinstance(symbol, str) and len(symbol) == 1 for symbol in alphabet)


def _as_strings(X: Any) -> Several:
    X = _only_column(X)
    entries = X if isinstance(X, list | tuple) else as_numpy(X).tolist()
    return Several("" if is_missing(entry) else entry for entry in entries)


def _refuse_long_strings(X: Any) -> None:
    """Refuse what look like reads. They may follow their names in pairs, as FASTA is read."""
    entries = [entry[-1] if isinstance(entry, tuple) and entry else entry for entry in _peek(X)]
    long = {s for s in entries if isinstance(s, str | bytes) and len(s) >= _LONG_WORD}
    if long and (len(long) >= _NEARLY_ALL * len(entries) or max(map(len, long)) > _LONGEST_SYMBOL):
        raise ValueError(
            "the strings in X are long and seldom repeat, so each may be a sequence of letters or "
            'one symbol. For letters, pass "".join(strings) with lengths=[len(s) for s in '
            'strings], or the strings alone and an alphabet, as in symbols="ACGT"; for symbols, '
            "pass [X]"
            + ". For letters, decode the bytes first"
            * any(isinstance(s, bytes) for s in long)
        )
