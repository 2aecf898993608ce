"""A log-linear model as plain arrays: what files hold, whichever tool wrote them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._features.names import Vocabulary
from fastcrf._features.schema import Schema
from fastcrf._features.sorting import sorted_order


class Weights(NamedTuple):
    """A model of k labels."""

    schema: Schema
    classes: list[Any]
    attributes: Ints  # with `labels` and `values`, each (attribute, label) that has a weight
    labels: Ints
    values: Floats
    tables: Floats  # (tables, k, k): the plain transitions, then those of each edge attribute
    edges: Ints = np.zeros(0, np.int64)  # the edge attributes, ascending
    starts: Floats | float = 0.0  # (tables, k): the weights of the first label
    end: Floats | float = 0.0  # (k,)
    forbidden: Bools | None = None  # the constraints

    def sorted(self) -> Weights:
        """Sort the names, and all that is listed by attribute, as a file must have them.

        Training numbers attributes as it meets them, so in that order they spell out its text.
        """
        vocabulary = self.schema.vocabulary
        own = self if vocabulary is None else self.reordered(sorted_order(vocabulary.names))
        order = np.argsort(own.attributes.astype(np.int64) * len(own.classes) + own.labels)
        return own._replace(
            attributes=own.attributes[order], labels=own.labels[order], values=own.values[order]
        )

    def busiest_first(self) -> Ints:
        """Order the named attributes roughly by frequency, which the size of their weights shows.

        Training meets the frequent ones first, so they share cache lines. Sorted names lose that,
        and tagging takes a tenth longer.
        """
        sizes = np.bincount(self.attributes, abs(self.values), self.schema.size)
        ranks = np.clip(-np.frexp(sizes)[1], -100, 100).astype(np.int8)
        ranks[sizes == 0], ranks[self.edges] = 101, -101
        return np.argsort(ranks, kind="stable").astype(np.int32)

    def reordered(self, order: Ints) -> Weights:
        """Return the same model, with named attribute `order[i]` numbered i."""
        assert self.schema.vocabulary is not None
        vocabulary = Vocabulary.of(self.schema.vocabulary.names.take(order))
        renumbered = np.empty_like(order)
        renumbered[order] = np.arange(len(order), dtype=order.dtype)
        edges = renumbered[self.edges].astype(np.int64)
        tables = np.r_[0, 1 + np.argsort(edges)][: len(self.tables)]  # the plain one stays first
        return self._replace(
            schema=replace(self.schema, vocabulary=vocabulary),
            attributes=renumbered[self.attributes],
            edges=np.sort(edges),
            tables=self.tables[tables],
            starts=np.broadcast_to(self.starts, self.tables.shape[:2])[tables],
        )
