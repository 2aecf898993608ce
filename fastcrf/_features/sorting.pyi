from fastcrf._core.types import Ints
from fastcrf._features.names import Names

def sorted_order(names: Names) -> Ints: ...
