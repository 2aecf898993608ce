"""Tagging with trained models on held-out text: many labels, short calls, and opening a file."""

import gc
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pycrfsuite

import fastcrf.compat.pycrfsuite
from bench.corpora import CONLL, TASKS, Sentence, read_sentences, spans
from bench.measure import Figure, Result, Row, duration, race
from bench.tokens import first_time
from fastcrf import CRF

SHORT = 10  # tokens
TRAINING_SENTENCES = 1000  # for the models with BIO rules, as hundreds of labels are slow to fit


def peer_of(model: CRF, path: Path) -> pycrfsuite.Tagger:
    """Give CRFsuite the same weights."""
    model.save_crfsuite(path)
    tagger = pycrfsuite.Tagger()
    tagger.open(str(path))
    return tagger


def morph(folder: Path) -> Row:
    model = CRF(boundaries=False).fit(*TASKS["morph"].load("train"))
    X, peer = TASKS["morph"].load("test")[0], peer_of(model, folder / "morph")
    theirs: list[list[str]] = []
    (seconds,) = race(lambda: theirs.extend(map(peer.tag, X)), rounds=1)
    n_equal = sum(a == b for a, b in zip(model.predict(X), theirs, strict=True))
    note = f"{len(model.classes_)} labels; {n_equal} of {len(X)} sentences labelled alike"
    ours = [first_time(model, n_jobs, [], X) for n_jobs in (1, None)]
    return Row(
        "`predict` on `morph`, in a model's first call", "CRFsuite", seconds, *ours, note=note
    )


def fine_chunks(rows: Sentence) -> list[str]:
    """Refine each chunk's kind by the tags of its first and last words."""
    labels = [row[2] for row in rows]
    for start, stop, kind in spans(labels):
        kind = f"{kind}.{rows[start][1]}.{rows[stop - 1][1][0]}"
        labels[start:stop] = [f"B-{kind}"] + [f"I-{kind}"] * (stop - start - 1)
    return labels


def may_follow(previous: str, label: str) -> bool:
    """Apply BIO's rule to the chunk tags in labels such as I-NP|NN."""
    return label[0] != "I" or previous.partition("|")[0][1:] == label.partition("|")[0][1:]


def with_bio_rules() -> Iterator[Figure]:
    train, test = (list(read_sentences(name)) for name in CONLL)
    del train[TRAINING_SENTENCES:]
    X, held_out = ([[row[0] for row in rows] for rows in own] for own in (train, test))
    joint = [[f"{row[2]}|{row[1]}" for row in rows] for rows in train]
    labels = {label for own in joint for label in own}
    for name, y, constraints in [
        ("fine kinds of chunk", list(map(fine_chunks, train)), "BIO"),
        ("chunk and POS tags", joint, {(a, b) for a in labels for b in labels if may_follow(a, b)}),
    ]:
        model = CRF(template="words", constraints=constraints, tol=0.01).fit(X, y)
        seconds = first_time(model, 1, [], held_out) / sum(map(len, held_out))
        work = f"`predict` with BIO rules on {len(model.classes_)} {name}, in a model's first call"
        yield Figure(work, f"{duration(seconds)} a token, on one thread")


def small_jobs(folder: Path) -> Iterator[Row]:
    model = CRF(boundaries=False).fit(*TASKS["pos"].load("train"))
    peer = peer_of(model, path := folder / "pos")
    short = [x[:SHORT] for x in TASKS["pos"].items("test") if len(x) >= SHORT]
    gc.freeze()
    calls = lambda: list(map(peer.tag, short)), lambda: [model.predict([x]) for x in short]
    theirs, ours = (seconds / len(short) for seconds in race(*calls))
    yield Row(f"one `pos` sentence of {SHORT} dicts a call", "CRFsuite", theirs, ours, ours, 6)
    kinds = pycrfsuite.Tagger, fastcrf.compat.pycrfsuite.Tagger
    theirs, ours = race(*(lambda kind=kind: kind().open(str(path)) for kind in kinds))
    work = f"`Tagger.open` of a {path.stat().st_size / 1e6:.1f} MB model"
    yield Row(work, "CRFsuite", theirs, ours, ours, note="fastcrf checks the whole file")


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        yield morph(Path(folder))
        yield from with_bio_rules()
        yield from small_jobs(Path(folder))
