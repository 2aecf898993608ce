import enum

from fastcrf._core.types import Floats

class Kind(enum.IntEnum):
    ROWS = 0
    COLUMNS = 1
    NON_NEGATIVE = 2
    POSITIVE = 3
    REAL = 4

class Extrapolation:
    def __init__(
        self, tables: list[tuple[Kind, int, int, Floats | None, float, float]]
    ) -> None: ...
    def guess(
        self, first: Floats, second: Floats, third: Floats, longest: float, out: Floats
    ) -> float: ...
