"""Peak memory of whole processes, and how a fit grows with its corpus."""

import warnings
from collections.abc import Iterator
from typing import Any

from bench.corpora import TASKS
from bench.measure import Figure, added_megabytes, in_new_process, iteration, resident_megabytes
from bench.peer import CRFsuite
from fastcrf import CRF, ConvergenceWarning


def our_peak(name: str, options: dict[str, Any]) -> float:
    task = TASKS[name]
    CRF(boundaries=False, **options).fit(task.items("train"), task.labels("train"))
    return resident_megabytes()


def peer_peak(name: str) -> float:
    task = TASKS[name]
    CRFsuite(task.items("train"), task.labels("train"), max_iterations=10)  # its history is full
    return resident_megabytes()


def cost(algorithm: str, copies: int, joined: int) -> tuple[float, float]:
    """Seconds a pass, and megabytes, for `chunk` repeated; `joined` copies make one sequence."""
    X, y = (
        [sequence * joined for sequence in part] * copies for part in TASKS["chunk"].load("train")
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = CRF(algorithm=algorithm, boundaries=False, max_iter=8)
        megabytes, _ = added_megabytes(lambda: model.fit(X, y))
    return iteration(model), megabytes


def run() -> Iterator[Figure]:
    peer = f" (CRFsuite {in_new_process(peer_peak, 'chunk'):.0f} MB)"
    for work, name, options, beside, target in [
        ("chunk", "chunk", {}, peer, "the peer's"),
        ("chunk-dense", "chunk", {"all_states": True, "c2": 0.5}, "", "700 MB"),
        ("morph", "morph", {}, "", "1,000 MB"),
    ]:
        measured = f"{in_new_process(our_peak, name, options):.0f} MB{beside}"
        yield Figure(f"peak memory of `{work}`, from a generator", measured, target)
    for algorithm in ("auto", "lbfgs"):
        seconds, megabytes = in_new_process(cost, algorithm, 1, 1)
        for what, factors in {"sequences": (10, 1), "length": (1, 10)}.items():
            later, larger = in_new_process(cost, algorithm, *factors)
            measured = f"{later / seconds:.1f}× the time, {larger / megabytes:.1f}× the memory"
            yield Figure(f"a pass of `{algorithm}`, ten times the {what}", measured, "12× at most")
