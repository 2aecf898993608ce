from fastcrf._core.types import Ints
from fastcrf._kernels.linear.design import Design

class Batches:
    count: int
    n_tables: int
    def __init__(
        self,
        design: Design,
        bounds: Ints,
        gold: Ints,
        gain: float,
        frequent_rows: int,
        frequent_pairs: int,
    ) -> None: ...
