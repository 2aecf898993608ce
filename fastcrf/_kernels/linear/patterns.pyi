from fastcrf._core.types import Floats, Ints

def mark(
    bits: Ints, counts: Ints, starts: Ints, attributes: Ints, labels: Ints, sets: Ints
) -> None: ...
def mark_dense(
    bits: Ints,
    counts: Ints,
    sizes: Floats,
    squares: Floats,
    dense: Floats,
    labels: Ints,
    sets: Ints,
) -> None: ...
def add_values(
    sums: Floats, sizes: Floats, squares: Floats, attributes: Ints, values: Floats
) -> None: ...
def count_labels(bits: Ints, out: Ints) -> None: ...
def place_pairs(bits: Ints, rows: Ints, labels: Ints, places: Ints) -> None: ...
