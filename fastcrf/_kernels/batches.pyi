from fastcrf._kernels.design import Design
from fastcrf._types import Ints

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
