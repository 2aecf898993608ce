"""Read sequences once, in pieces of bounded size, into corpora."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fastcrf._core.arrays import copy_if_iterator, is_ordered, locate, offsets_of, unwrapped
from fastcrf._core.errors import BadPlace
from fastcrf._core.limits import MAX_INDEX, MAX_VALUE, require_memory
from fastcrf._core.types import Floats, Ints
from fastcrf._features.corpus import Corpus
from fastcrf._features.items import BadItem, Items
from fastcrf._features.names import Vocabulary
from fastcrf._features.schema import Schema
from fastcrf._features.tables import how_to_pass
from fastcrf._features.templates.expansion import Expander
from fastcrf._features.templates.tokens import Tokens

# A piece is full at about a millisecond of work, while it still fits the cache.
PIECE_ENTRIES = 1 << 16
PIECE_POSITIONS = 1 << 13

Expand = Callable[[Tokens, Ints], Corpus]  # as `Expander.encode`, of tokens and their offsets

_WRAPPING_ADVICE = "X is a list of sequences: pass [x] for a single one"


def numbered(X: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    """Yield each sequence of X with its number. A sequence is a list, a matrix or a string."""
    if type(X) is not list and (is_matrix(X) or not is_ordered(X)):
        raise ValueError(f"X is one {type(X).__name__}, but {_WRAPPING_ADVICE}")
    for number, x in enumerate(unwrapped(X)):
        if type(x) is list or isinstance(x, str) or is_matrix(x):
            yield number, x
        elif hasattr(x, "columns"):
            raise ValueError(
                f"sequence {number} is a data frame; {how_to_pass(x)}; for a template, or columns "
                "that are all quantities, pass np.asarray(frame)"
            )
        elif is_ordered(x):
            yield number, list(copy_if_iterator(x))
        else:
            raise _not_a_sequence(number, x)


def _not_a_sequence(number: int, x: Any) -> ValueError:
    return ValueError(
        f"sequence {number} is {x!r:.40}, not a list or a 2-D array. {_WRAPPING_ADVICE}; "
        'split text into tokens for template="words", or use template="characters"'
    )


def length_of(x: Any) -> int:
    return len(x) if isinstance(x, list | str) else x.shape[0]


def is_matrix(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return x.ndim == 2 and x.dtype.kind not in "OSTU"
    return hasattr(x, "tocsr") and x.ndim == 2


class Piece:
    """A batch of sequences that were read. `encode` numbers them, mostly without the GIL."""

    def __init__(
        self,
        schema: Schema,
        learns: bool,
        positions: int = PIECE_POSITIONS,
        expand: Expand | None = None,
    ) -> None:
        self.schema, self.learns = schema, learns
        self._expand = expand or expand_by_name(schema, learns)
        self.room = min(positions, PIECE_POSITIONS)
        if schema.template is not None:  # each token will be this many entries
            self.room = min(self.room, PIECE_ENTRIES // max(schema.template.n_lines, 1) + 1)
        self.is_full = False
        self.numbers: list[int] = []
        self.offsets = [0]
        self.items = Items(partial(_is_dense_key, schema.arrays, learns), schema.as_crfsuite)
        self.tokens = None if schema.template is None else schema.template.new_tokens()
        self._encoded: Corpus | None = None
        self.matrices: list[Any] = []
        self.matrix_entries = 0

    @property
    def _precedent(self) -> str:
        return "the others are" if self.learns else "the model was fitted on"

    def add(self, number: int, x: Any) -> None:
        schema = self.schema
        if isinstance(x, str):
            if schema.template is None or not schema.template.splits_strings:
                raise _not_a_sequence(number, x)
            x = list(x)
        if self.tokens is not None:
            if type(x) is not list:
                raise ValueError(f"sequence {number} is a matrix, but a template takes tokens")
            if len(x) > self.room:
                n_bytes = 32 * len(x) * schema.template.n_lines  # type: ignore[union-attr]
                require_memory(n_bytes, f"sequence {number}", "cut it into shorter ones")
            length = self.tokens.read(x, number)
        elif type(x) is not list:
            self._add_matrix(number, x)
            length = x.shape[0]
        elif length := len(x):
            if schema.n_columns is not None:
                raise ValueError(
                    f"sequence {number} is a list of items, but {self._precedent} matrices"
                )
            if schema.vocabulary is None:
                schema.vocabulary = Vocabulary()
            length = self.items.read(x, number)
        self.numbers.append(number)
        self.offsets.append(self.offsets[-1] + length)
        entries = self.items.names.count + self.matrix_entries // 4
        self.is_full = entries >= PIECE_ENTRIES or self.offsets[-1] + len(self.numbers) >= self.room

    def _add_matrix(self, number: int, x: Any) -> None:
        schema = self.schema
        if schema.vocabulary is not None:
            raise ValueError(f"sequence {number} is a matrix, but {self._precedent} lists of items")
        if x.dtype.kind == "c":
            raise ValueError(
                f"sequence {number} must hold real numbers. Complex data not supported"
            )
        if x.dtype.kind not in "biuf" or np.ma.is_masked(x):
            raise ValueError(f"sequence {number} must hold real numbers, none of them masked")
        if schema.n_columns is None:
            if x.shape[1] > MAX_INDEX:
                raise ValueError(f"sequence {number} has more than {MAX_INDEX:,} columns")
            schema.n_columns, schema.columns_are_dense = x.shape[1], isinstance(x, np.ndarray)
        if x.shape[1] != schema.n_columns:
            raise ValueError(f"sequence {number} has {x.shape[1]} columns, not {schema.n_columns}")
        if x.shape[0] > MAX_INDEX:
            raise ValueError(f"sequence {number} has more than {MAX_INDEX:,} positions")
        row_bytes = 32 + 16 * x.shape[1] * (schema.columns_are_dense or isinstance(x, np.ndarray))
        require_memory(x.shape[0] * row_bytes, f"sequence {number}", "cut it into shorter ones")
        # Copies, since a generator may fill the same array again.
        if schema.columns_are_dense:
            self.matrices.append(np.array(x if isinstance(x, np.ndarray) else x.toarray()))
            self.matrix_entries += x.shape[0] * x.shape[1]
        else:
            self.matrices.append(_sparse_rows(number, x))
            self.matrix_entries += len(self.matrices[-1][1])

    def closed(self) -> "Piece":
        """Run regular expressions now. On a helper thread, a slow one could not be interrupted."""
        template = self.schema.template
        if template is not None and template.has_regex:
            self._encoded = self._encode()
        return self

    def encode(self) -> Corpus:
        corpus = self._encoded or self._encode()
        corpus.numbers = self.numbers
        return corpus

    def _encode(self) -> Corpus:
        offsets, schema = np.array(self.offsets), self.schema
        if self.tokens is not None and self._expand is not None:
            return self._expand(self.tokens, offsets)
        if self.matrices and not schema.columns_are_dense:
            return self._encode_sparse()
        if self.matrices:
            dense = np.empty((self.offsets[-1], schema.size))
            self._check_dense(np.concatenate(self.matrices, out=dense), range(schema.size))
            return Corpus(offsets, np.zeros(len(dense) + 1, np.int64), _NO_ENTRIES, None, dense)
        vocabulary = schema.vocabulary
        attributes = (
            _NO_ENTRIES if vocabulary is None else vocabulary.number(self.items.names, self.learns)
        )
        embeddings = self._embeddings() if schema.arrays else None
        return Corpus(offsets, self.items.starts(), attributes, self.items.values(), embeddings)

    def _encode_sparse(self) -> Corpus:
        sizes, columns, data = zip(*self.matrices, strict=True)
        starts, values = offsets_of(np.concatenate(sizes)), np.concatenate(data, dtype=np.float64)
        attributes = np.concatenate(columns, dtype=np.int64)
        valid = (attributes >= 0) & (attributes < self.schema.size) & (abs(values) <= MAX_VALUE)
        if not valid.all():
            e = valid.argmin()
            row, _ = locate(starts, int(e))
            raise self._bad_value(row, f"column {attributes[e]} of {self.schema.size}", values[e])
        attributes[values == 0] = -1
        kept = None if (values == 1).all() else values
        return Corpus(np.array(self.offsets), starts, attributes.astype(np.int32), kept, None)

    def _embeddings(self) -> Floats:
        widths = self.schema.arrays.copy()  # the reading thread may be adding keys
        first = dict(zip(widths, offsets_of(list(widths.values())).tolist(), strict=False))
        dense = np.zeros((self.offsets[-1], sum(widths.values())))
        for key, row, array in self.items.arrays:
            dense[row, first[key] : first[key] + len(array)] += array
        keys = (key.decode(errors="replace") for key, width in widths.items() for _ in range(width))
        self._check_dense(dense, keys)
        return dense

    def _check_dense(self, dense: Floats, keys: Iterable[int | str]) -> None:
        if not -MAX_VALUE <= dense.min(initial=0) <= dense.max(initial=0) <= MAX_VALUE:
            row, column = np.argwhere(~(abs(dense) <= MAX_VALUE))[0]
            key = list(keys)[column]
            what = f"key {key!r}" if isinstance(key, str) else f"column {key}"
            raise self._bad_value(row, what, dense[row, column])

    def _bad_value(self, row: int, what: str, value: float) -> ValueError:
        s, position = locate(np.array(self.offsets), row)
        cause = f"the value of {what} is {value}; it must be finite and within ±{MAX_VALUE:g}"
        if np.isnan(value):
            cause += "; fill in each NaN first"
        return BadPlace(self.numbers[s], position, cause)


_NO_ENTRIES = np.zeros(0, np.int32)


def _is_dense_key(widths: dict[bytes, int], learns: bool, key: bytes, width: int) -> bool:
    """Tell whether a dict's array becomes dense columns, as it does if training met its key."""
    known = widths.setdefault(key, width) if learns else widths.get(key)
    if known is not None and known != width:
        name = key.decode(errors="replace")
        raise BadItem(f"the array of key {name!r} has {width} entries, not {known}")
    return known is not None


def _sparse_rows(number: int, x: Any) -> tuple[Any, Any, Any]:
    """Return the size of each row of a matrix, and the column and value of each entry."""
    if isinstance(x, np.ndarray):
        present = np.asarray(x) != 0
        return present.sum(axis=1), np.nonzero(present)[1], np.asarray(x)[present]
    x = x.tocsr()
    sizes, total = x.indptr[1:] - x.indptr[:-1], x.indptr[-1]
    whole = len(sizes) == x.shape[0] and total <= min(len(x.indices), len(x.data))
    if not whole or x.indptr[0] or sizes.min(initial=0) < 0:
        raise ValueError(f"sequence {number} is a sparse matrix with a damaged indptr")
    return sizes, x.indices[:total].copy(), x.data[:total].copy()


def expand_by_name(schema: Schema, learns: bool) -> Expand | None:
    """Make an expander for the schema's template, if any, that numbers every line's attribute."""
    if schema.template is None or schema.vocabulary is None:
        return None
    return Expander(schema.template, schema.vocabulary, learns).encode


@lru_cache(256)  # making the array takes as long as reading two items
def _offsets_of_one(length: int) -> Ints:
    offsets = np.array((0, length))
    offsets.flags.writeable = False
    return offsets


def encode_items(items: Items, x: list[Any], vocabulary: Vocabulary, learns: bool) -> Corpus:
    """Encode one list of items."""
    offsets = _offsets_of_one(items.read(x, 0))
    attributes = vocabulary.number(items.names, learns)
    return Corpus(offsets, items.starts(), attributes, items.values(), None)


def read_pieces(
    sequences: Iterable[tuple[int, Any]],
    schema: Schema,
    learns: bool,
    positions: int = PIECE_POSITIONS,
    expand: Expand | None = None,
) -> Iterator[Piece]:
    """Read numbered sequences. If the schema `learns`, it gains the attributes met.

    The pieces share one expander, and so take turns to be encoded, unless `expand` is given.
    """
    new_piece = partial(Piece, schema, learns, positions, expand or expand_by_name(schema, learns))
    piece = new_piece()
    for number, x in sequences:
        piece.add(number, x)
        if piece.is_full:
            yield piece.closed()
            piece = new_piece()
    if piece.numbers:
        yield piece.closed()
