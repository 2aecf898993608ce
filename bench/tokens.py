"""From raw tokens: templates against Python feature functions with python-crfsuite."""

import gc
from collections.abc import Iterator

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
    ours = [lambda n=n: model.set_params(n_jobs=n).predict(tests) for n in (1, None)]
    times = race(lambda: peer.predict(map(chunk_features, tests)), *ours)
    note = f"F1 {100 * metrics.span_f1(task.labels('test'), model.predict(tests)):.2f}"
    yield Row("`predict` on `chunk`, from tokens", name, *times, 100, note)


def columns(name: str) -> tuple[list[list[str]], list[list[str]]]:
    """The words and UPOS tags of a CoNLL-U file."""
    sentences = list(read_sentences(name))
    return tuple([[row[i] for row in rows] for rows in sentences] for i in (1, 3))


def words() -> Figure:
    model, data = CRF(template="words"), columns(EWT[0])
    (seconds,) = race(lambda: model.fit(*data), rounds=3)
    measured = f"UPOS accuracy {100 * model.score(*columns(EWT[1])):.2f}, `fit` {duration(seconds)}"
    return Figure('`template="words"` on English EWT', measured, "94.5")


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
    yield words()
    yield characters()
