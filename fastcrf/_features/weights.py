"""A log-linear model as plain arrays: what files hold, whichever tool wrote them."""

from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.types import Bools, Floats, Ints
from fastcrf._features.schema import Schema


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
