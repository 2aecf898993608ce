"""The spaCy component "fastcrf", which spaCy finds through an entry point."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from spacy.language import Language
from spacy.pipeline import Pipe
from spacy.scorer import Scorer, get_ner_prf
from spacy.tokens import Doc, Span
from spacy.util import minibatch

from fastcrf._core.errors import warn
from fastcrf._linear.span_tagger import SpanTagger
from fastcrf._loading import load

__all__ = ["Component"]

if not Span.has_extension("probability"):
    Span.set_extension("probability", default=None)


@Language.factory("fastcrf", assigns=["doc.ents", "doc.spans", "token.ent_iob", "token.ent_type"])
class Component(Pipe):
    """Marks what a `SpanTagger` finds. Make it with ``nlp.add_pipe("fastcrf", config={...})``.

    Parameters
    ----------
    path : str
        The saved model. `nlp.to_disk` copies it, so a saved pipeline does not need this file.
    spans_key : str, optional
        Fill ``doc.spans[spans_key]``, with the probabilities in its ``attrs["scores"]``.
        By default the spans join ``doc.ents``, each with ``._.probability``.
    threshold : float, optional
        As for `SpanTagger.predict`.
    overwrite_ents : bool
        Whether a span replaces the entities of earlier components that it overlaps, or gives way.
    """

    def __init__(
        self,
        nlp: Language,
        name: str,
        path: str,
        spans_key: str | None = None,
        threshold: float | None = None,
        overwrite_ents: bool = False,
    ) -> None:
        self.name, self.spans_key, self.threshold = name, spans_key, threshold
        self.overwrite_ents = overwrite_ents
        try:
            self._model: SpanTagger | Exception = _tagger(path)
        except (OSError, ValueError) as error:
            # `spacy.load` passes the original path, which may be gone, before it calls `from_disk`.
            self._model = error

    @property
    def tagger(self) -> SpanTagger:
        """The model, whose `predict` gives the offsets before they are widened to tokens."""
        if isinstance(self._model, Exception):
            raise self._model
        return self._model

    @property
    def labels(self) -> tuple[str, ...]:
        return () if isinstance(self._model, Exception) else tuple(map(str, self._model.classes_))

    def __call__(self, doc: Doc) -> Doc:
        return self._annotated([doc])[0]

    def pipe(self, stream: Iterable[Doc], *, batch_size: int = 128) -> Iterator[Doc]:
        for docs in minibatch(stream, batch_size):
            try:
                yield from self._annotated(docs)
            except Exception as error:
                self.get_error_handler()(self.name, self, docs, error)

    def _annotated(self, docs: list[Doc]) -> list[Doc]:
        found = self.tagger.predict([doc.text for doc in docs], threshold=self.threshold)
        for doc, own in zip(docs, found, strict=True):
            spans = [doc.char_span(a, b, str(x), alignment_mode="expand") for a, b, x, _ in own]
            # The space after a token is in no token, so a span of just that space is left out.
            scored = [(span, x.probability) for span, x in zip(spans, own, strict=True) if span]
            if self.spans_key is None:
                self._add_entities(doc, scored)
            else:
                doc.spans[self.spans_key] = [span for span, _ in scored]
                doc.spans[self.spans_key].attrs["scores"] = [score for _, score in scored]
        return docs

    def _add_entities(self, doc: Doc, scored: list[tuple[Span, float]]) -> None:
        added, taken = [], set[int]()
        for span, probability in sorted(scored, key=lambda pair: -pair[1]):
            if taken.intersection(places := range(span.start, span.end)):
                warn("doc.ents holds only the likelier of two spans in one token; set spans_key")
            elif self.overwrite_ents or not any(token.ent_type for token in span):
                span._.probability = probability
                added.append(span)
                taken.update(places)
        doc.ents = added + [old for old in doc.ents if taken.isdisjoint(range(old.start, old.end))]

    def score(self, examples: Iterable[Any], **options: Any) -> dict[str, Any]:
        if (key := self.spans_key) is None:
            return get_ner_prf(examples)
        annotated = [example for example in examples if key in example.reference.spans]
        return Scorer.score_spans(annotated, f"spans_{key}", getter=lambda doc, _: doc.spans[key])

    def to_bytes(self, *, exclude: Iterable[str] = ()) -> bytes:
        self.tagger.save(file := io.BytesIO())
        return file.getvalue()

    def from_bytes(self, data: bytes, *, exclude: Iterable[str] = ()) -> Self:
        self._model = _tagger(io.BytesIO(data))
        return self

    def to_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> None:
        self.tagger.save(path)

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> Self:
        self._model = _tagger(path)
        return self


def _tagger(file: Any) -> SpanTagger:
    if not isinstance(model := load(file), SpanTagger):
        raise ValueError(f"{file} holds a {type(model).__name__}; spaCy needs a SpanTagger")
    return model
