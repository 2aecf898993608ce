from collections.abc import Iterable
from typing import Any

from fastcrf._core.types import Ints
from fastcrf._features.names import Names

def names_of(texts: Iterable[str]) -> Names: ...

class Tokens:
    names: list[Names]
    def __init__(self, columns: tuple[int, ...]) -> None: ...
    def read(self, sequence: list[Any], number: int) -> int: ...

class Expansion:
    def __init__(
        self,
        template: Any,
        offsets: Ints,
        token_ids: list[Ints],
        counts: list[int],
        views: list[Names],
    ) -> None: ...
    def spell(self) -> Names: ...
    def attributes(self, numbers: Ints) -> Ints: ...
