from fastcrf._core.types import Floats, Ints

def penalise(
    low: int,
    high: int,
    parts: Floats,
    is_weight: Ints,
    w: Floats,
    c1: float,
    c2: float,
    n_free: int,
    gradient: Floats,
    slope: Floats,
) -> tuple[float, float]: ...
def precondition(
    low: int, high: int, parts: Floats, squares: Floats, ridge: float, n_free: int, scales: Floats
) -> None: ...
def add_then_dot(low: int, high: int, q: Floats, a: float, x: Floats, z: Floats) -> float: ...
def add_then_scale(
    low: int, high: int, q: Floats, a: float, x: Floats, scales: Floats, size: float
) -> float: ...
def move(
    low: int,
    high: int,
    w: Floats,
    origin: Floats,
    q: Floats,
    length: float,
    slope: Floats,
    orthant: bool,
    n_free: int,
) -> float: ...
def remember(
    low: int,
    high: int,
    s: Floats,
    y: Floats,
    w: Floats,
    origin: Floats,
    gradient: Floats,
    before: Floats,
    scales: Floats,
) -> tuple[float, float]: ...
