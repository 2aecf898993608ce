"""`train`, `tag` and `eval` for texts with spans, and the `SpanTagger` that learns them."""

import argparse
import json
import time
from collections.abc import Callable, Iterable
from typing import Any

from fastcrf import metrics
from fastcrf._cli.columns import Reading
from fastcrf._cli.corpus import CorpusFile
from fastcrf._core.files import name_of
from fastcrf._core.progress import say
from fastcrf._formats.texts.document import Document
from fastcrf._labels.alignment import BadText, checked_spans, exact_matches
from fastcrf._labels.spans import Span
from fastcrf._linear.span_tagger import SpanTagger
from fastcrf._linear.tagger import SequenceTagger

_BATCH_CHARACTERS = 1 << 18


def _documents(file: CorpusFile) -> Iterable[Document]:
    if file.documents is None:
        raise ValueError(f"{name_of(file.source)} holds tokens, and not texts with spans")
    return file.documents


def _checked(files: Iterable[CorpusFile]) -> list[Document]:
    documents = []
    for document in (own for file in files for own in _documents(file)):
        try:
            spans = checked_spans(0, document.text, document.spans)
        except BadText as error:
            raise document.error(error.args[2]) from None
        documents.append(document._replace(spans=spans))
    return documents


def _pair(documents: list[Document]) -> tuple[list[str], list[Any]]:
    return [own.text for own in documents], [own.spans for own in documents]


def train(model: Any, files: list[CorpusFile], options: argparse.Namespace) -> None:
    if not isinstance(model, SequenceTagger):
        raise ValueError("texts with spans need --model crf, memm or maxent")
    if options.unknown is not None:
        raise ValueError("--unknown is for files of tokens; in texts, every span must be marked")
    started, documents, validation = time.perf_counter(), _checked(files), None
    if options.validation:
        validation = _pair(_checked([CorpusFile(options.validation, options, labelled=True)]))
    tagger = SpanTagger(model, tokenizer=options.tokenizer or "words")
    try:
        tagger.fit(*_pair(documents), validation=validation, checkpoint=options.checkpoint)
    except BadText as error:
        raise documents[error.args[0]].error(error.args[2]) from None
    for own in model, tagger.model_:
        own.set_params(n_jobs=None, verbose=False)
    tagger.save(options.output)
    if options.quiet:
        return
    say(
        f"Learned {len(tagger.classes_):,} labels from {len(documents):,} texts and "
        f"{sum(len(own.spans) for own in documents):,} spans in {tagger.n_iter_} iterations and "
        f"{time.perf_counter() - started:.1f} s; saved {options.output}"
    )
    if validation:
        say(f"Held-out span F1: {tagger.score(*validation):.2%}")


def _prepare(tagger: SpanTagger, options: argparse.Namespace, *flags: str) -> None:
    for flag in "constraints", *flags:
        if getattr(options, flag) not in (None, False):
            raise ValueError(f"--{flag} is for a model of tokens, and this one finds spans in text")
    tagger.model_.set_params(n_jobs=options.jobs)


def _predict(tagger: SpanTagger, documents: list[Document], threshold: Any) -> list[list[Span]]:
    try:
        return tagger.predict([own.text for own in documents], threshold)
    except BadText as error:
        raise documents[error.args[0]].error(error.args[2]) from None


def _as_json(document: Document, spans: list[Span]) -> str:
    text = document.text
    entry = {} if document.identifier is None else {"id": document.identifier}
    entry["text"] = text
    entry["spans"] = [
        {"start": start, "end": stop, "label": label, "probability": p, "text": text[start:stop]}
        for start, stop, label, p in spans
    ]
    # Half an emoji has no UTF-8, and becomes the same escape that JSON has for it.
    return json.dumps(entry, ensure_ascii=False).encode("utf-8", "backslashreplace").decode()


def tag(
    tagger: SpanTagger, options: argparse.Namespace, write: Callable[[list[str]], None]
) -> None:
    _prepare(tagger, options, "nbest", "replace")
    batch: list[Document] = []
    size = 0

    def flush() -> None:
        nonlocal size
        write(list(map(_as_json, batch, _predict(tagger, batch, options.threshold))))
        batch.clear()
        size = 0

    for path in options.files or ["-"]:
        for document in _documents(
            CorpusFile(path, options, False, Reading("spans"), False, flush)
        ):
            batch.append(document)
            if (size := size + 1 + len(document.text)) >= _BATCH_CHARACTERS:
                flush()
        flush()


def report(tagger: SpanTagger, options: argparse.Namespace) -> tuple[int, metrics.Report]:
    """How many texts there are, and the scores of each label."""
    _prepare(tagger, options, "suffix")
    documents = _checked(CorpusFile(path, options, labelled=True) for path in options.files)
    if not documents:
        raise ValueError("there is no text to score")
    found = _predict(tagger, documents, options.threshold)
    scores = exact_matches(((own.text, own.spans) for own in documents), found)
    if scores.overall.f1 == 1 and all(own.is_predicted for own in documents if own.spans):
        raise ValueError(
            f"the spans of {name_of(documents[0].source)} are this model's own, as tag wrote them; "
            'score it on true spans, or if somebody has checked these, remove their "probability"'
        )
    return len(documents), scores
