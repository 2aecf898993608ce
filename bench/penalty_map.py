"""How many times faster than CRFsuite a fit is, at each pair of penalties."""

from collections.abc import Iterator

from bench.crf import TOLERANCE
from bench.estimates import cached, estimated_time
from bench.measure import Figure, Grid, Result, once, ratio
from bench.workloads import MAP_CORPORA, PENALTIES, cells, training_data
from fastcrf import CRF

TARGET = 50


def penalty_map(corpus: str) -> Iterator[Result]:
    """One fit a cell, on all threads. A cell is blank where the peer's result is not kept."""
    (X, y), ratios, texts, n_high = training_data(corpus), {}, {}, 0
    for work in cells(corpus):
        if (record := cached("maps", corpus, work)) is None:
            continue
        peer_time, cell = estimated_time(work, record), (work.c1, work.c2)
        model = CRF(c1=work.c1, c2=work.c2, boundaries=False)
        ratios[cell] = peer_time / once(lambda model=model: model.fit(X, y))[0]
        texts[cell] = ratio(ratios[cell])
        if (excess := model.objective_ / record["objective"] - 1) > TOLERANCE:
            texts[cell] += f" **(objective {excess:+.1e})**"
            n_high += 1
    yield Grid(
        f"`fit` on `{corpus}`: times faster than CRFsuite, whose time is estimated",
        ["", *(f"c2 = {c2}" for c2 in PENALTIES)],
        [[f"c1 = {c1}", *(texts.get((c1, c2), "") for c2 in PENALTIES)] for c1 in PENALTIES],
    )
    if ratios:
        c1, c2 = worst = min(ratios, key=ratios.get)
        measured = f"{ratio(ratios[worst])} at c1 = {c1}, c2 = {c2}"
        measured += f"; {n_high} end too high" if n_high else ""
        yield Figure(f"the slowest of {len(ratios)} cells on `{corpus}`", measured, f"{TARGET}×")


def run() -> Iterator[Result]:
    for corpus in MAP_CORPORA:
        yield from penalty_map(corpus)
