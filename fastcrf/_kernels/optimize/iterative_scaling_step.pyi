from fastcrf._core.types import Floats, Ints

def step(
    low: int,
    high: int,
    counts: Floats,
    totals: Floats,
    observed: Floats,
    is_weight: Ints,
    w: Floats,
    ridge: float,
    n_free: int,
    moved: Floats,
) -> tuple[float, float]: ...
