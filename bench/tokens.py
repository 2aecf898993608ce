"""From raw tokens: templates against Python feature functions with python-crfsuite."""

import copy
import functools
import gc
import statistics
from collections.abc import Iterator
from typing import Any

from bench.corpora import CHUNK_TEMPLATES, EWT, TASKS, chunk_features, read_sentences
from bench.crf import outcome, timed_fits
from bench.estimates import cached, estimated_time
from bench.measure import Figure, Result, Row, duration, once, race
from bench.peer import CRFsuite
from bench.workloads import WORKLOADS
from fastcrf import CRF, Template, metrics

CHUNK_LINES = [
    f"U{number:02}:" + "/".join(f"%x[{shift},{column}]" for shift in window)
    for number, (column, window) in enumerate(CHUNK_TEMPLATES)
]


def first_time(model: CRF, n_jobs: int | None, earlier: list[Any], X: list[Any]) -> float:
    """Time a fresh copy of the model on text that it never saw, after it has tagged `earlier`.

    A model keeps the word types that it meets, so tagging one text twice would flatter it.
    """
    times = []
    for _ in range(5):
        fresh = copy.deepcopy(model).set_params(n_jobs=n_jobs)
        fresh.predict(earlier)
        times.append(once(functools.partial(fresh.predict, X))[0])
    return statistics.median(times)


def per_token(name: str, model: CRF, train: list[Any], test: list[Any]) -> Figure:
    n_tokens = sum(map(len, test))
    warm, cold = (duration(first_time(model, 1, own, test) / n_tokens) for own in (train, []))
    work = f"`predict` on held-out tokens with {name}, on one thread"
    return Figure(work, f"{warm} a token after the training text; {cold} in a model's first call")


def chunk() -> Iterator[Row]:
    task = TASKS["chunk"]
    X, tests = (
        [[row[:2] for row in rows] for rows in read_sentences(name)]
        for name in (task.train, task.test)
    )
    y = list(task.labels("train"))
    gc.freeze()
    record = cached("workloads", "chunk", work := WORKLOADS["chunk"])
    spelling, items = once(lambda: list(map(chunk_features, X)))
    peer_time = spelling + estimated_time(work, record)
    peer = CRFsuite(items, y, max_iterations=3)  # by when it has every weight
    one, every, model = timed_fits(X, y, template=Template("\n".join([*CHUNK_LINES, "B"])))
    name, note = "Python and CRFsuite", outcome(model, record["objective"])
    yield Row(
        "`fit` on `chunk`, from tokens", f"{name}, estimated,", peer_time, one, every, 50, note
    )
    (theirs,) = race(lambda: peer.predict(map(chunk_features, tests)), rounds=3)
    ours = [first_time(model, n_jobs, X, tests) for n_jobs in (1, None)]
    note = f"F1 {100 * metrics.span_f1(task.labels('test'), model.predict(tests)):.2f}"
    yield Row("`predict` on `chunk`, from tokens", name, theirs, *ours, 160, note)
    yield per_token("`chunk`'s template", model, X, tests)


def columns(name: str) -> tuple[list[list[str]], list[list[str]]]:
    """The words and UPOS tags of a CoNLL-U file."""
    sentences = list(read_sentences(name))
    return tuple([[row[i] for row in rows] for rows in sentences] for i in (1, 3))


def words() -> Iterator[Figure]:
    model, data = CRF(template="words"), columns(EWT[0])
    (seconds,) = race(lambda: model.fit(*data), rounds=3)
    measured = f"UPOS accuracy {100 * model.score(*columns(EWT[1])):.2f}, `fit` {duration(seconds)}"
    yield Figure('`template="words"` on English EWT', measured, "94.5")
    yield per_token('`template="words"`', model, data[0], columns(EWT[1])[0])


def segmented(part: str) -> tuple[list[str], list[list[str]]]:
    sentences = columns(f"ud_chinese_gsdsimp/zh_gsdsimp-ud-{part}.conllu.gz")[0]
    tags = [
        "".join("S" if len(word) == 1 else f"B{'M' * (len(word) - 2)}E" for word in sentence)
        for sentence in sentences
    ]
    return list(map("".join, sentences)), list(map(list, tags))


def characters() -> Figure:
    model, (texts, tags) = CRF(template="characters", constraints="BMES"), segmented("test")
    f1 = 100 * metrics.span_f1(tags, model.fit(*segmented("dev")).predict(texts))
    work = '`template="characters"` on Chinese GSD, trained on its 500 dev sentences'
    return Figure(work, f"word F1 {f1:.2f}")


def run() -> Iterator[Result]:
    yield from chunk()
    yield from words()
    yield characters()
