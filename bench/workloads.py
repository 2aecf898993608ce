"""The corpora and penalties of the `settings` suite."""

import functools
import gc
import gzip
import itertools
import os
from pathlib import Path
from typing import Any, NamedTuple

from bench.corpora import TASKS

GROBID = "names", "affiliation"  # Wapiti is the peer on these, and CRFsuite on the others
MAP_CORPORA = "ner", "ewt-small", "chunk-small"
PENALTIES = 0, 0.01, 0.1, 1, 10
SENTENCES = {"small": 2000, "tiny": 1500}  # in a corpus with that ending


class Workload(NamedTuple):
    corpus: str
    c1: float
    c2: float


WORKLOADS = {
    "chunk": Workload("chunk", 0, 1),
    "chunk-weak": Workload("chunk", 0, 0.01),
    "chunk-l1": Workload("chunk", 1, 0),
    "pos": Workload("pos", 0, 1),
    "ner": Workload("ner", 0.1, 0.1),
    "ewt-l1": Workload("ewt-tiny", 0.5, 0),
    "names": Workload("names", 0.5, 5e-5),
    "affiliation": Workload("affiliation", 0.5, 5e-5),
}


def cells(corpus: str) -> list[Workload]:
    pairs = itertools.product(PENALTIES, repeat=2)
    return [Workload(corpus, c1, c2) for c1, c2 in pairs if c1 or c2]


def grobid_template(corpus: str) -> str:
    return Path(os.environ["FASTCRF_DATA"], f"grobid/{corpus}.template").read_text("utf-8")


def read_grobid(corpus: str) -> tuple[list[Any], list[Any]]:
    path = Path(os.environ["FASTCRF_DATA"], f"grobid/{corpus}.train.gz")
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        runs = itertools.groupby(map(str.split, lines), bool)
        sequences = [list(rows) for is_filled, rows in runs if is_filled]
    X = [[tuple(row[:-1]) for row in rows] for rows in sequences]
    return X, [[row[-1] for row in rows] for rows in sequences]


@functools.lru_cache(1)
def training_data(corpus: str) -> tuple[list[Any], list[Any]]:
    if corpus in GROBID:
        X, y = read_grobid(corpus)
    else:
        name, _, size = corpus.partition("-")
        X = list(itertools.islice(TASKS[name].items("train"), SENTENCES.get(size)))
        y = list(itertools.islice(TASKS[name].labels("train"), SENTENCES.get(size)))
    gc.freeze()  # or each collection would walk millions of lists, on either side's time
    return X, y
