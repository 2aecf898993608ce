"""Training as people use it: L1, weak penalties, partial labels, long documents and tuning.

A fit is timed whole, from Python lists, with the default algorithm and stopping rule.
"""

import collections
import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
from scipy.sparse import csr_array

from bench.corpora import TASKS, read_sentences
from bench.crf import outcome, timed_fits
from bench.estimates import cached, estimated_time
from bench.measure import Figure, Result, Row, duration, in_new_process, once, race, ratio
from bench.memory import our_peak
from bench.tokens import CHUNK_LINES
from bench.workloads import GROBID, WORKLOADS, grobid_template, training_data
from fastcrf import CRF, CRFCV, Template
from fastcrf._core.threads import Team
from fastcrf._features import shares

TARGETS = {"chunk": 130, "ewt-l1": 80}
SEARCH_GRID = {"c1": [0, 0.01, 0.1, 1], "c2": [0.01, 0.1, 1, 10]}


def against_peer(name: str) -> Iterator[Row]:
    work = WORKLOADS[name]
    record, peer = cached("workloads", name, work), "CRFsuite"
    options: dict[str, Any] = {"c1": work.c1, "c2": work.c2}
    if name in GROBID:
        options |= {"template": Template(grobid_template(name)), "all_states": True}
        peer = "Wapiti"
    peer_time = estimated_time(work, record)
    one, every, model = timed_fits(
        *training_data(work.corpus), 3 if peer_time < 250 else 1, **options
    )
    target, note = TARGETS.get(name, 100), outcome(model, record["objective"])
    yield Row(f"`fit` on `{name}`", f"{peer}, estimated,", peer_time, one, every, target, note)


def fit_of(X: Any, y: Any, **options: Any) -> Callable[[], CRF]:
    return partial(CRF(boundaries=False, **options).fit, X, y)


def against_own(work: str, fit: Callable[[], CRF], plain: Callable[[], CRF], most: float) -> Figure:
    seconds, base = race(fit, plain, rounds=3)
    measured = f"{seconds / base:.2f}× the time: {duration(seconds)} and {duration(base)}"
    return Figure(work, measured, f"{most}× at most")


def partial_labels() -> Iterator[Figure]:
    (X, y), rng = training_data("chunk"), np.random.default_rng(0)
    gappy = [[None if rng.random() < 0.01 else label for label in labels] for labels in y]
    yield against_own("`chunk-partial` against `chunk`", fit_of(X, gappy), fit_of(X, y), 2.5)


def documents() -> Iterator[Figure]:
    data = training_data("chunk")
    joined = [
        [list(itertools.chain(*side[i : i + 100])) for i in range(0, len(side), 100)]
        for side in data
    ]
    yield against_own("`chunk-documents` against `chunk`", fit_of(*joined), fit_of(*data), 1.3)


def edges() -> Iterator[Figure]:
    task = TASKS["chunk"]
    X = [[row[:2] for row in rows] for rows in read_sentences(task.train)]
    y = list(task.labels("train"))
    fits = [
        fit_of(X, y, template=Template("\n".join([*CHUNK_LINES, "B", *more])))
        for more in (["B01:%x[0,1]"], [])
    ]
    yield against_own("`chunk-edges` against the same without its edge line", *fits, 2.5)


def against_solvers(name: str, X: Any, y: Any, **options: Any) -> Figure:
    """The default solver against the quicker of the two that it chooses from."""
    names = "auto", "sdca", "lbfgs"
    seconds = race(*(fit_of(X, y, algorithm=a, **options) for a in names), rounds=1)
    times = ", ".join(f"`{a}` {duration(own)}" for a, own in zip(names, seconds, strict=True))
    measured = f"{seconds[0] / min(seconds[1:]):.2f}× the time: {times}"
    return Figure(f"the default solver against the best, on {name}", measured, "1.3× at most")


def word_vectors(X: list[list[str]], size: int = 100) -> dict[str, Any]:
    """Describe each word by a random projection of its spelling and its neighbours.

    As trained vectors do, these share a large mean and a few strong directions.
    """
    rng = np.random.default_rng(0)
    projection = collections.defaultdict(lambda: rng.normal(size=size))
    sums = collections.defaultdict(lambda: np.zeros(size))
    for words in X:
        for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
            for part in enumerate([before, after, word[-2:], word.istitle()]):
                sums[word] += projection[part]
    return {word: 2.5 * total / np.linalg.norm(total) for word, total in sums.items()}


def vectors() -> Iterator[Figure]:
    X = [[row[0] for row in rows] for rows in read_sentences(TASKS["ner"].train)]
    y, plain = list(TASKS["ner"].labels("train")), Template("words")
    lines = [f"Uvector{shift}:%vector[{shift},0]" for shift in (-1, 0, 1)]
    template = Template("\n".join([plain.text, *lines]), vectors=word_vectors(X))
    fits = (fit_of(X, y, template=own, c2=0.1) for own in (template, plain))
    yield against_own("`ner-vectors` against the same without its vectors", *fits, 3)
    yield against_solvers("`ner-vectors`", X, y, template=template, c2=0.1)


def real_columns() -> Iterator[Figure]:
    """`chunk-small` as sparse matrices, whose values are inverse document frequencies."""
    (X, y), numbers = training_data("chunk-small"), {}
    columns = np.array(
        [[numbers.setdefault(a, len(numbers)) for a in item] for x in X for item in x]
    )
    values = np.log(len(columns) / np.bincount(columns.ravel()))[columns.ravel()] / 4
    whole = csr_array((values, columns.ravel(), np.arange(0, values.size + 1, columns.shape[1])))
    ends = np.cumsum([0, *map(len, y)])
    yield against_solvers("`chunk-idf`", [whole[a:b] for a, b in itertools.pairwise(ends)], y)


def dense_memory() -> Iterator[Figure]:
    peak = in_new_process(our_peak, "chunk", {"all_states": True, "c1": 0.5, "c2": 5e-5})
    work = "peak memory of `chunk-dense` with c1 = 0.5 and c2 = 5e-5, from a generator"
    yield Figure(work, f"{peak:.0f} MB", "400 MB")


def search() -> Iterator[Figure]:
    """The search also scores each fit and refits the best; the separate fits do neither."""
    X, y = training_data("ner")
    folds = [np.delete(np.arange(len(X)), test) for test in np.array_split(np.arange(len(X)), 3)]
    sets = [([X[i] for i in fold], [y[i] for i in fold]) for fold in folds]

    def separately() -> None:
        for data, c1, c2 in itertools.product(sets, *SEARCH_GRID.values()):
            fit_of(*data, c1=c1, c2=c2)()

    together = partial(CRFCV(CRF(boundaries=False), **SEARCH_GRID, cv=3).fit, X, y)
    seconds, base = race(together, separately, rounds=1)
    measured = f"{ratio(base / seconds)} faster: {duration(seconds)} and {duration(base)}"
    yield Figure("`CRFCV` on `ner`, 4 × 4 penalties, 3 folds, against 48 fits", measured, "3×")


def passes() -> Iterator[Figure]:
    """Counts do not depend on how many cores there are to run the threads."""
    counts = [fit_of(*training_data("chunk"), n_jobs=n)().n_iter_ for n in (1, 2, 4, 8, 16)]
    measured = f"{', '.join(map(str, counts))}: up to {max(counts) / counts[0]:.2f}× the first"
    yield Figure("passes on `chunk` with 1, 2, 4, 8 and 16 threads", measured, "1.3× at most")


def serial_share() -> Iterator[Figure]:
    """The time of a two-thread fit outside the calls that share out work."""
    data, spells = training_data("chunk"), []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            started, result = time.perf_counter(), function(*arguments, **options)
            if not isinstance(result, list) or len(result) > 1:  # one job is not shared
                spells.append(time.perf_counter() - started)
            return result

        return call

    alone, _ = once(fit_of(*data, n_jobs=1))
    with (
        mock.patch.object(Team, "map", timed(Team.map)),
        mock.patch.object(shares, "read_together", timed(shares.read_together)),
    ):
        serial = once(fit_of(*data, n_jobs=2))[0] - sum(spells)
    measured = f"{duration(serial)}, {serial / alone:.0%} of a fit on one thread"
    yield Figure("the serial part of `fit` on `chunk`", measured, "15% at most")


PARTS: dict[str, Callable[[], Iterator[Result]]] = {
    **{name: partial(against_peer, name) for name in WORKLOADS},
    "chunk-partial": partial_labels,
    "chunk-documents": documents,
    "passes": passes,
    "serial": serial_share,
    "chunk-edges": edges,
    "ner-vectors": vectors,
    "chunk-idf": real_columns,
    "chunk-dense": dense_memory,
    "search": search,
}


def run() -> Iterator[Result]:
    for part in PARTS.values():
        yield from part()
