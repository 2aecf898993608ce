"""From raw text to spans, single calls, and tagging with Wapiti's models."""

import functools
import gc
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import fastcrf
from bench.corpora import CONLL, WNUT, read_sentences, spans
from bench.measure import Figure, Result, Row, added_megabytes, duration, in_new_process, race
from bench.tokens import CHUNK_LINES
from bench.workloads import grobid_template, read_grobid
from fastcrf import CRF, SpanTagger, Template

SHORT = 10  # tokens, as in the other suites' single calls
WAPITI_ITERATIONS = 25  # a short fit, so the model is denser than a finished one


def texts_with_spans(name: str) -> tuple[list[str], list[list[tuple[int, int, str]]]]:
    """A column file's tokens, joined by spaces."""
    texts, marked = [], []
    for rows in read_sentences(name):
        starts = [0, *itertools.accumulate(len(row[0]) + 1 for row in rows)]
        texts.append(" ".join(row[0] for row in rows))
        found = spans([row[-1] for row in rows])
        marked.append([(starts[a], starts[b] - 1, kind) for a, b, kind in found])
    return texts, marked


@functools.cache
def entity_finder() -> SpanTagger:
    return SpanTagger().fit(*texts_with_spans(WNUT[0]))


def each_call(call: Callable[[Any], Any], inputs: list[Any]) -> str:
    """The inputs differ, so that no call finds the weights of the last in the cache."""
    times = []
    for x in inputs * 5:
        started = time.perf_counter()
        call([x])
        times.append(time.perf_counter() - started)
    return duration(statistics.median(times))


def single_calls() -> Iterator[Figure]:
    rows = [rows for rows in read_sentences(CONLL[1]) if len(rows) >= SHORT]
    train = list(read_sentences(CONLL[0]))
    y = [[row[2] for row in rows] for rows in train]
    chunk = Template("\n".join([*CHUNK_LINES, "B"]))
    for name, template, token in [
        ("`chunk`'s template", chunk, lambda row: (row[0], row[1])),
        ('`template="words"`', "words", lambda row: row[0]),
    ]:
        crf = CRF(template=template).fit([list(map(token, rows)) for rows in train], y)
        whole = [list(map(token, own)) for own in rows]
        short = each_call(crf.predict, [x[:SHORT] for x in whole])
        measured = f"{short}; a whole one of {statistics.median(map(len, whole)):g}, "
        work = f"`predict` on one sentence of {SHORT} tokens, with {name}"
        yield Figure(work, measured + each_call(crf.predict, whole), "30 µs")
    ner = entity_finder()
    texts = [" ".join(text.split()[:SHORT]) for text in texts_with_spans(WNUT[1])[0]]
    with_spans = [text for text, own in zip(texts, ner.predict(texts), strict=True) if own]
    likely = each_call(functools.partial(ner.predict, threshold=0.1), texts)
    best = each_call(functools.partial(ner.predict, threshold="best"), with_spans)
    measured = f"{best}; with a threshold, {likely}"
    yield Figure(f"one string of {SHORT} words to its spans", measured, "60 µs")


def wapiti_model() -> Row:
    import wapiti

    X, y = read_grobid("affiliation")
    peer = wapiti.Model(grobid_template("affiliation"), maxiter=WAPITI_ITERATIONS)
    for rows, labels in zip(X, y, strict=True):
        lines = (" ".join([*row, label]) for row, label in zip(rows, labels, strict=True))
        peer.add_training_sequence("\n".join(lines))
    peer.train()
    with tempfile.TemporaryDirectory() as folder:
        peer.save(path := str(Path(folder, "model")))
        return race_wapiti(path, X)


def race_wapiti(path: str, X: list[Any]) -> Row:
    import wapiti

    peer, crf = wapiti.Model(model=path), fastcrf.load(path)
    texts = ["\n".join(map(" ".join, rows)) for rows in X]  # it would write into bytes
    theirs = [peer.label_sequence(text).decode().split() for text in texts]
    n_equal = sum(a == b for a, b in zip(crf.predict(X), theirs, strict=True))
    gc.freeze()
    ours = [lambda n=n: crf.set_params(n_jobs=n).predict(X) for n in (1, None)]
    times = race(lambda: list(map(peer.label_sequence, texts)), *ours, rounds=5)
    note = f"{n_equal:,} of {len(X):,} sequences labelled alike"
    return Row("label `affiliation` with Wapiti's model", "Wapiti", *times, 20, note)


def cost(ner: SpanTagger, texts: list[str]) -> tuple[float, float]:
    ner.predict(["warm"], 0.1)
    megabytes, _ = added_megabytes(lambda: ner.predict(texts, 0.1))
    return race(lambda: ner.predict(texts, 0.1), rounds=3)[0], megabytes


def growth() -> Iterator[Figure]:
    ner, texts = entity_finder(), texts_with_spans(WNUT[1])[0] * 4
    for what, small, large in [
        ("texts", texts, texts * 10),
        ("length of one text", ["\n".join(texts)], ["\n".join(texts * 10)]),
    ]:
        (seconds, megabytes), (later, larger) = (
            in_new_process(cost, ner, own) for own in (small, large)
        )
        measured = f"{later / seconds:.1f}× the time, {larger / megabytes:.1f}× the memory"
        yield Figure(f"`SpanTagger.predict`, ten times the {what}", measured, "11× at most")


def run() -> Iterator[Result]:
    yield from single_calls()
    yield from growth()
    yield wapiti_model()
