from collections.abc import Callable
from typing import Any

from fastcrf._core.types import Floats, Ints
from fastcrf._features.names import Names

class BadItem(Exception): ...

class Items:
    names: Names
    count: int
    arrays: list[tuple[bytes, int, Floats]]
    def __init__(
        self,
        takes_array: Callable[[bytes, int], bool] | None,
        as_crfsuite: bool = False,
        keeps_zeros: bool = False,
    ) -> None: ...
    def starts(self) -> Ints: ...
    def values(self) -> Floats | None: ...
    def read(self, sequence: list[Any], number: int) -> int: ...
