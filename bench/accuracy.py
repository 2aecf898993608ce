"""Test F1 on named entities with default settings, beside the peers trained on the same data.

Everyone gets the same documents, with a sentence on each line, and the same dev set. Only exact
matches of character offsets count.
"""

import io
import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import fastcrf
from bench.corpora import read_sentences, spans, word_features
from bench.measure import Grid, Result

ENGLISH, MULTILINGUAL = "google-bert/bert-base-cased", "google-bert/bert-base-multilingual-cased"
PARTS = "train", "dev", "test"
WNUT = "wnut17train.conll.gz", "emerging.dev.conll.gz", "emerging.test.annotated.gz"
CORPORA = {  # the files, the language and the vectors
    "`wikigold`": ([f"wikigold/{part}.tsv.gz" for part in PARTS], "en", ENGLISH),
    "WNUT-17": ([f"wnut17/{name}" for name in WNUT], "en", ENGLISH),
    "`portuguese`": ([f"uner_portuguese/{part}.tsv.gz" for part in PARTS], "pt", MULTILINGUAL),
}
SPACY_EPOCHS, SPACY_PATIENCE = 30, 5

Marked = list[tuple[int, int, str]]
Predict = Callable[[list[str]], list[Marked]]


class Split(NamedTuple):
    texts: list[str]
    spans: list[Marked]


def read(name: str) -> Split:
    """Read a column file as documents. In one without marks, each sentence is a document."""
    split, is_marked = Split([], []), False
    for rows in read_sentences(name):
        begins = rows[0][0] == "-DOCSTART-"
        if begins or not is_marked:
            split.texts.append("")
            split.spans.append([])
        is_marked |= begins
        if rows := rows[begins:]:
            before = split.texts[-1] and split.texts[-1] + "\n"
            words, tags = [row[0] for row in rows], [row[-1] for row in rows]
            split.spans[-1].extend(as_offsets(words, tags, len(before)))
            split.texts[-1] = before + " ".join(words)
    return split


def as_offsets(words: list[str], tags: list[str], first: int) -> Marked:
    starts = list(itertools.accumulate((len(word) + 1 for word in words), initial=first))
    return [(starts[a], starts[b] - 1, kind) for a, b, kind in sorted(spans(tags))]


def lines_of(text: str) -> Iterator[tuple[int, str]]:
    lines = text.split("\n")
    return zip(itertools.accumulate((len(x) + 1 for x in lines), initial=0), lines, strict=False)


def sentences_of(split: Split) -> Iterator[tuple[str, Marked]]:
    for text, marked in zip(*split, strict=True):
        for at, line in lines_of(text):
            yield line, [(a - at, b - at, kind) for a, b, kind in marked if 0 <= a - at < len(line)]


def f1(predict: Predict, split: Split, spell: Callable[[str], str] = str) -> float:
    """Score on the texts as `spell` writes them, apart from letters whose length would change."""
    texts = ["".join(spell(c) if len(spell(c)) == 1 else c for c in text) for text in split.texts]
    pairs = [(set(a), set(b)) for a, b in zip(split.spans, predict(texts), strict=True)]
    return 200 * sum(len(a & b) for a, b in pairs) / sum(len(a) + len(b) for a, b in pairs)


def ours(train: Split, dev: Split, vectors: str | None = None) -> Predict:
    fastcrf.SpanTagger(vectors=vectors).fit(*train, validation=dev).save(file := io.BytesIO())
    ner = fastcrf.load(io.BytesIO(file.getvalue()))
    return lambda texts: [[span[:3] for span in own] for own in ner.predict(texts)]


def tutorial(train: Split) -> Predict:
    """Fit sklearn-crfsuite's tutorial recipe, less the parts of speech that raw text lacks."""
    import sklearn_crfsuite

    def features(line: str) -> list[dict[str, Any]]:
        return word_features([[word] for word in line.split(" ")])

    X, y = [], []
    for line, marked in sentences_of(train):
        X.append(features(line))
        y.append(tags := ["O"] * len(X[-1]))
        for start, stop, kind in marked:
            first, n_inner = line.count(" ", 0, start), line.count(" ", start, stop)
            tags[first : first + 1 + n_inner] = [f"B-{kind}", *[f"I-{kind}"] * n_inner]
    crf = sklearn_crfsuite.CRF(c1=0.1, c2=0.1, max_iterations=100, all_possible_transitions=True)
    crf.fit(X, y)
    return lambda texts: [
        [
            span
            for at, line in lines_of(text)
            for span in as_offsets(line.split(" "), crf.predict_single(features(line)), at)
        ]
        for text in texts
    ]


def blank_spacy(train: Split, dev: Split, language: str) -> Predict:
    """Train spaCy's default `ner` from nothing, and keep the epoch that is best on the dev set."""
    import spacy
    from spacy.training import Example

    spacy.util.fix_random_seed(0)
    nlp = spacy.blank(language)
    ner = nlp.add_pipe("ner")
    examples = []
    for line, marked in sentences_of(train):
        true = nlp.make_doc(line)
        found = [true.char_span(*span, alignment_mode="expand") for span in marked]
        true.ents = spacy.util.filter_spans(filter(None, found))
        examples.append(Example(nlp.make_doc(line), true))

    def predict(texts: list[str]) -> list[Marked]:
        return [
            [
                (at + span.start_char, at + span.end_char, span.label_)
                for doc, at in nlp.pipe(((x, at) for at, x in lines_of(text)), as_tuples=True)
                for span in doc.ents
            ]
            for text in texts
        ]

    optimizer, shuffler, best = nlp.initialize(lambda: examples), random.Random(0), (-1.0, 0, b"")
    for epoch in range(SPACY_EPOCHS):
        shuffler.shuffle(examples)
        for batch in spacy.util.minibatch(examples, 16):
            nlp.update(batch, drop=0.1, sgd=optimizer)
        if (score := f1(predict, dev)) > best[0]:
            best = score, epoch, ner.to_bytes()
        if epoch - best[1] >= SPACY_PATIENCE:
            break
    ner.from_bytes(best[2])
    return predict


def rows(corpus: str) -> Iterator[list[str]]:
    names, language, vectors = CORPORA[corpus]
    train, dev, test = map(read, names)
    for name, fit in {
        "sklearn-crfsuite's tutorial": lambda: tutorial(train),
        "spaCy's blank NER": lambda: blank_spacy(train, dev, language),
        "`SpanTagger()`": lambda: ours(train, dev),
        "The same with vectors": lambda: ours(train, dev, vectors),
    }.items():
        try:
            predict = fit()
        except ImportError as error:
            yield [corpus, name, "", "", f"not run: {error}"]
            continue
        scores = [f"{f1(predict, test, spell):.1f}" for spell in (str, str.lower, str.upper)]
        yield [corpus, name, *scores]


def run() -> Iterator[Result]:
    head = ["Corpus", "Tagger", "Test F1", "In lower case", "In capitals"]
    yield Grid("Accuracy on named entities", head, [row for own in CORPORA for row in rows(own)])
