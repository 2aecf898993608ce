"""Public corpora, found through ``FASTCRF_DATA``, and the features made from them."""

import gzip
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Sentence = list[list[str]]


def read_sentences(name: str) -> Iterator[Sentence]:
    """Yield each sentence of a column or CoNLL-U file as rows of fields."""
    conllu = ".conllu" in name
    rows: Sentence = []
    with gzip.open(Path(os.environ["FASTCRF_DATA"], name), "rt", encoding="utf-8") as lines:
        for line in lines:
            if line.strip():
                fields = line.rstrip("\n").split("\t" if "\t" in line else " ")
                if not conllu or fields[0].isdigit():
                    rows.append(fields)
            elif rows:
                yield rows
                rows = []
    if rows:
        yield rows


WORD_WINDOWS = [(-2,), (-1,), (0,), (1,), (2,), (-1, 0), (0, 1)]
TAG_WINDOWS = [*WORD_WINDOWS, (-2, -1), (1, 2), (-2, -1, 0), (-1, 0, 1), (0, 1, 2)]
CHUNK_TEMPLATES = [(0, window) for window in WORD_WINDOWS] + [(1, window) for window in TAG_WINDOWS]


def chunk_features(rows: Sentence) -> list[list[str]]:
    """The 19 word and tag windows of CRF++'s chunking template."""
    padded = [["_B-2"] * 2, ["_B-1"] * 2, *rows, ["_B+1"] * 2, ["_B+2"] * 2]
    return [
        [
            f"U{number:02}:" + "/".join(padded[j + shift][column] for shift in window)
            for number, (column, window) in enumerate(CHUNK_TEMPLATES)
        ]
        for j in range(2, len(rows) + 2)
    ]


def word_features(rows: Sentence, column: int = 0) -> list[dict[str, Any]]:
    """The spelling of each word and of its neighbours; false flags are left out."""
    words = [row[column] for row in rows]
    items = []
    for j, word in enumerate(words):
        item = {
            "bias": 1.0,
            "lower": word.lower(),
            "suffix3": word[-3:],
            "suffix2": word[-2:],
            "isupper": word.isupper(),
            "istitle": word.istitle(),
            "isdigit": word.isdigit(),
        }
        for side, at, edge in (("-1", j - 1, "BOS"), ("+1", j + 1, "EOS")):
            if 0 <= at < len(words):
                item[f"{side}:lower"] = words[at].lower()
                item[f"{side}:istitle"] = words[at].istitle()
                item[f"{side}:isupper"] = words[at].isupper()
            else:
                item[edge] = True
        items.append({key: value for key, value in item.items() if value is not False})
    return items


def conllu_features(rows: Sentence) -> list[dict[str, Any]]:
    return word_features(rows, column=1)


@dataclass(frozen=True)
class Task:
    """A tagging task: its files, features, label column and penalties."""

    train: str
    test: str
    features: Callable[[Sentence], list[Any]]
    label_column: int
    c1: float = 0.0
    c2: float = 1.0

    def items(self, split: str) -> Iterator[list[Any]]:
        return map(self.features, read_sentences(getattr(self, split)))

    def labels(self, split: str) -> Iterator[list[str]]:
        sentences = read_sentences(getattr(self, split))
        return ([row[self.label_column] for row in rows] for rows in sentences)

    def load(self, split: str) -> tuple[list[list[Any]], list[list[str]]]:
        return list(self.items(split)), list(self.labels(split))


CONLL = "conll2000/train.txt.gz", "conll2000/test.txt.gz"
WNUT = "wnut17/wnut17train.conll.gz", "wnut17/emerging.test.annotated.gz"
ALKSNIS = [f"ud_lithuanian_alksnis/lt_alksnis-ud-{part}.conllu.gz" for part in ("train", "test")]
EWT = [f"ud_english_ewt/en_ewt-ud-{part}.conllu.gz" for part in ("train", "test")]

TASKS = {
    "chunk": Task(*CONLL, chunk_features, 2),
    "pos": Task(*CONLL, word_features, 1),
    "ner": Task(*WNUT, word_features, 1, c1=0.1, c2=0.1),
    "morph": Task(ALKSNIS[0], ALKSNIS[1], conllu_features, 4),
    "ewt": Task(EWT[0], EWT[1], conllu_features, 3),
}


def spans(labels: Sequence[str]) -> set[tuple[int, int, str]]:
    """The (start, stop, kind) of each BIO span, under conlleval's rules."""
    found, start, kind = set(), 0, ""
    for j, label in enumerate([*labels, "O"]):
        if label[0] != "I" or label[2:] != kind:
            if kind:
                found.add((start, j, kind))
            start, kind = j, label[2:]
    return found


def span_f1(gold: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> float:
    pairs = [(spans(a), spans(b)) for a, b in zip(gold, predicted, strict=True)]
    return 200 * sum(len(a & b) for a, b in pairs) / sum(len(a) + len(b) for a, b in pairs)


def ppattach(split: str) -> tuple[list[dict[str, str]], list[str]]:
    """The four words of each prepositional phrase, and whether it attaches to the verb or noun."""
    rows = [row for rows in read_sentences(f"ppattach/{split}.gz") for row in rows]
    names = "verb", "noun", "preposition", "object"
    return [dict(zip(names, row[1:5], strict=True)) for row in rows], [row[5] for row in rows]
