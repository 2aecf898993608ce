"""MaxEnt's samples, in batches that the encoder reads as if they were sequences."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

from fastcrf._core.arrays import as_floats, is_ordered
from fastcrf._core.errors import BadPlace
from fastcrf._core.types import Floats
from fastcrf._features.encoding import is_matrix
from fastcrf._features.schema import Schema

BATCH = 1024


class Samples:
    """X, and y if there is one, read once. Samples of weight 0 are passed over."""

    def __init__(
        self, X: Any, y: Any = None, weights: Floats | None = None, schema: Schema | None = None
    ) -> None:
        if hasattr(X, "columns"):
            raise ValueError(
                'X is a data frame; pass its to_dict("records"), or if it holds only numbers its '
                "to_numpy(float)"
            )
        first = X[0] if type(X) is list and X else None
        if isinstance(first, str):
            raise ValueError(
                "sample 0 is a str; pass dicts, or lists of strings such as text.split()"
            )
        if (
            isinstance(first, list | tuple | np.ndarray)
            and len(first)
            and isinstance(first[0], Real)
        ):
            X = as_floats(X, "X")
        if not is_matrix(X) and (not is_ordered(X) or getattr(X, "ndim", 1) > 1):
            hint = (
                "pass [x] for a single sample"
                if isinstance(X, Mapping)
                else "a 2-D array of numbers"
            )
            raise ValueError(
                f"X must be a list of dicts or of lists of strings, or a matrix: {hint}"
            )
        if y is not None and not is_ordered(y):
            raise ValueError(f"y must hold a label for each sample, not {y!r:.40}")
        if schema is not None and schema.n_columns != (X.shape[1] if is_matrix(X) else None):
            wanted = (
                "items" if schema.n_columns is None else f"a matrix of {schema.n_columns} columns"
            )
            raise ValueError(f"X must be {wanted}, as it was in fit")
        self._X, self._weights = X.tocsr() if hasattr(X, "tocsr") else X, weights
        self._y = None if y is None else y.tolist() if isinstance(y, np.ndarray) else list(y)
        if weights is not None and self._y is not None and len(weights) != len(self._y):
            raise ValueError(f"sample_weight has {len(weights)} entries for {len(self._y)} labels")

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
