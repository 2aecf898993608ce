from typing import Any

from fastcrf._core.types import Bools, Floats, Ints

FEW_PAIRS: int

class Places:
    k: int
    n_rows: int
    n_pairs: int
    n_tables: int
    n_dense: int
    def __init__(
        self,
        k: int,
        places: Ints,
        pair_labels: Ints,
        bits: Ints,
        tables: Ints,
        dense_tables: Ints,
        n_tables: int,
        local: bool,
        forbidden: Bools | None,
    ) -> None: ...
    def write(
        self, weights: Floats, width: int, attributes: Ints, labels: Ints, values: Floats
    ) -> None: ...

class Design:
    places: Places
    n_sequences: int
    n_positions: int
    longest: int
    separate: bool
    def __init__(
        self, places: Places, corpus: Any, boundaries: bool, gold: Ints | None = None
    ) -> None: ...
    def set_apart(self, offsets: Ints) -> None: ...
    def cut(self, offsets: Ints) -> Design: ...
    def edge_entries(self) -> tuple[Ints, Ints]: ...
    def build(self) -> None: ...
    def count(self, first: int, stop: int) -> int: ...
    def allocate(self) -> None: ...
    def fill(self, first: int, stop: int) -> None: ...
