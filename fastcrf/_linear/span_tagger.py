"""`SpanTagger`: texts in, spans of characters out."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from numpy.typing import ArrayLike

from fastcrf._base.archive import Arrays, from_json, to_json
from fastcrf._base.estimator import Estimator, construct, describe, fit_of, restore, with_fit
from fastcrf._base.routing import joinable
from fastcrf._core.arrays import is_ordered, unwrapped
from fastcrf._core.errors import BadPlace
from fastcrf._core.read_only import ReadOnlyList
from fastcrf._features.tokenizers import Tokenizer, inner_cuts_at, tokenizer_for
from fastcrf._labels.alignment import Aligner, BadText, Marked, checked_spans, exact_matches
from fastcrf._labels.constraints import check_option
from fastcrf._labels.spans import Span, SpanTable, check_threshold
from fastcrf._linear.crf import CRF
from fastcrf._linear.tagger import SequenceTagger

_BATCH_CHARACTERS = 1 << 20  # tokenized at once

_Pair = tuple[str, list[Marked]]  # a text and its spans


class _Fit:
    def __init__(
        self, model: SequenceTagger, tokenizer: Any, inner_cuts: list[str], labels: list[Any]
    ) -> None:
        self.model, self.labels = model, sorted(labels, key=str)
        self.tokenizer, self.inner_cuts = tokenizer, inner_cuts
        self.split = tokenizer_for(tokenizer, inner_cuts)
        self.converged, self.history = model.converged_, fit_of(model).history
        table = fit_of(model).model.span_table("auto", False, "O")
        by_name = {str(label): label for label in labels}
        self.table: SpanTable = table._replace(names=[by_name[name] for name in table.names])


@dataclass(eq=False, repr=False)
class SpanTagger(Estimator, kind="SpanTagger"):
    """Finds labelled spans in raw text, such as names or the parts of an address.

    Offsets count the characters of a Python string: a span is ``text[start:stop]``.

    Parameters
    ----------
    model : CRF or MEMM, optional
        Tags the tokens; a copy of it is fitted. Without a `template` it gets "words", and without
        `constraints` "BIO". The scheme that those name is the one that spells the spans.
    tokenizer : {"words", "whitespace", "characters"} or re.Pattern
        With "words", a token is a run of letters and digits, any other sign, or one character of
        a script without spaces. If a training span begins or ends between a digit and a letter, or
        a small letter and a capital, words are cut at every such place. A pattern's matches are
        the tokens.

    Examples
    --------
    >>> texts = ["We flew to Oslo.", "Lima is far.", "Is it far to Bern?"]
    >>> spans = [[(11, 15, "CITY")], [(0, 4, "CITY")], [(13, 17, "CITY")]]
    >>> [span] = SpanTagger().fit(texts, spans).predict(["We go to Quito."])[0]
    >>> span.start, span.stop, span.label
    (9, 14, 'CITY')
    """

    model: SequenceTagger | None = None
    _: KW_ONLY
    tokenizer: str | re.Pattern[str] = "words"

    def fit(
        self,
        texts: Iterable[str],
        spans: Iterable[Iterable[Any]],
        *,
        sample_weight: ArrayLike | None = None,
        validation: tuple[Iterable[str], Iterable[Iterable[Any]]] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Learn from texts and their spans.

        Parameters
        ----------
        texts : iterable of str
        spans : iterable of lists of (start, stop, label)
            For each text. A label is a string or an integer. Spans that overlap, lie outside
            their text or get no token of their own are an error. One that cuts through a token is
            widened, with a warning.
        sample_weight, checkpoint
            As for `CRF.fit`.
        validation : (texts, spans), optional
            Held-out data, as for `CRF.fit`.

        Returns
        -------
        self
        """
        model, pairs = self._unfitted(), list(_pairs(texts, spans))
        inner_cuts = _inner_cuts(pairs) if self.tokenizer == "words" else []
        split, aligner = tokenizer_for(self.tokenizer, inner_cuts), Aligner(str(model.constraints))
        X, y = _tagged(pairs, split, aligner)
        aligner.require_learnable()
        if validation is not None:
            if not isinstance(validation, tuple | list) or len(validation) != 2:
                raise ValueError("validation must be a pair (texts, spans)")
            try:
                validation = _tagged(_pairs(*validation), split, Aligner(str(model.constraints)))
            except BadText as error:
                raise ValueError(f"in the validation data, {error}") from None
        try:
            model.fit(
                X, y, sample_weight=sample_weight, validation=validation, checkpoint=checkpoint
            )
        except BadPlace as error:
            raise BadText(error.args[0], None, error.args[2]) from None
        self._fitted = _Fit(model, self.tokenizer, inner_cuts, list(aligner.labels.values()))
        return self

    def _unfitted(self) -> SequenceTagger:
        given = CRF() if self.model is None else self.model
        if not isinstance(given, SequenceTagger):
            raise ValueError(f"model must be a CRF or an MEMM, not {given!r:.60}")
        if not isinstance(given.constraints, str | None):
            raise ValueError('the model\'s constraints must name a scheme, such as "BIO"')
        last = given if self._fitted is None else self._fitted.model
        model = with_fit(given, last._fitted if given.warm_start else None)
        model.template = "words" if given.template is None else given.template
        model.constraints = check_option("BIO" if given.constraints is None else given.constraints)
        return model

    def predict(self, texts: Iterable[str], threshold: float | None = None) -> list[list[Span]]:
        """Find the spans of each text.

        Parameters
        ----------
        texts : iterable of str
        threshold : float, optional
            Give the spans that are at least this probable, and of two that overlap the likelier.
            A low one trades precision for recall. By default, those of the best labelling.

        Returns
        -------
        list of lists of Span
            In the order of the text, with offsets in characters.
        """
        fit: _Fit = self._require_fit()
        least = check_threshold(threshold)
        found: list[list[Span]] = []
        for batch in _batches(texts):
            cuts = list(map(fit.split, batch))
            try:
                by_token = fit.model._spans([cut[0] for cut in cuts], None, fit.table, least)
            except BadPlace as error:
                number = error.args[0]
                raise BadText(len(found) + number, batch[number], error.args[2]) from None
            for (_, starts, stops), own in zip(cuts, by_token, strict=True):
                found.append([Span(starts[a], stops[b - 1], label, p) for a, b, label, p in own])
        return joinable(found)

    def tokenize(self, text: str) -> list[tuple[int, int]]:
        """Show how a text is cut, which for "words" depends on the spans that were fitted.

        Parameters
        ----------
        text : str

        Returns
        -------
        list of (start, stop)
            Each token is ``text[start:stop]``.
        """
        split = tokenizer_for(self.tokenizer) if self._fitted is None else self._fitted.split
        if not isinstance(text, str):
            raise ValueError(f"tokenize takes one text, a str, not {text!r:.40}")
        _, starts, stops = split(text)
        return list(zip(starts, stops, strict=True))

    def score(
        self,
        texts: Iterable[str],
        spans: Iterable[Iterable[Any]],
        *,
        threshold: float | None = None,
    ) -> float:
        """Compute F1. A span is right if its label is, and its offsets but for spaces at its ends.

        Parameters
        ----------
        texts, spans
            As for `fit`.
        threshold
            As for `predict`.

        Returns
        -------
        float
        """
        pairs = list(_pairs(texts, spans))
        if not pairs:
            raise ValueError("there is no text to score")
        found = self.predict([text for text, _ in pairs], threshold)
        return exact_matches(pairs, found).overall.f1

    @property
    def model_(self) -> SequenceTagger:
        """The fitted tagger of tokens, for `explain`, `top_features` and the rest."""
        return self._require_fit().model

    @property
    def classes_(self) -> list[Any]:
        """The labels of spans, in the order of their names."""
        return ReadOnlyList(sorted(self._require_fit().table.names, key=str))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the options.

        Parameters
        ----------
        deep : bool
            Include those of a given `model`, under names such as ``model__c2``.

        Returns
        -------
        dict
        """
        params = super().get_params()
        if deep and isinstance(self.model, SequenceTagger):
            params |= {f"model__{name}": v for name, v in self.model.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set options, which take effect at the next `fit`.

        Parameters
        ----------
        **params
            Any of the constructor's, or the model's under names such as ``model__c2``.

        Returns
        -------
        self
        """
        own = {name: value for name, value in params.items() if not name.startswith("model__")}
        super().set_params(**own)
        if inner := {name.removeprefix("model__"): params[name] for name in params.keys() - own}:
            self.model = (CRF() if self.model is None else self.model).set_params(**inner)
        return self

    def _metadata(self, method: str) -> list[str]:
        return [name for name in super()._metadata(method) if name not in ("texts", "spans")]

    def _dump(self) -> tuple[dict[str, Any], Arrays]:
        fit: _Fit = self._require_fit()
        document, arrays = fit.model._dump()
        return {
            **document,
            "tagger": describe(fit.model, arrays),
            # Under one key, so that a release that knows no inner cuts refuses the file.
            "tokenizer": ["words", *fit.inner_cuts] if fit.inner_cuts else to_json(fit.tokenizer),
            "span_labels": fit.labels,
        }, arrays

    def _restore(self, document: dict[str, Any], arrays: Arrays) -> None:
        model = construct(document["tagger"], arrays)
        if not isinstance(model, SequenceTagger) or document["template"] is None:
            raise ValueError("its tagger is not a CRF or an MEMM with a template")
        restore(model, document, arrays)
        labels = list(document["span_labels"])
        if not all(isinstance(label, str | int) for label in labels):
            raise ValueError("its labels are damaged")
        saved = from_json(document["tokenizer"])
        tokenizer, *inner_cuts = saved if isinstance(saved, list) else [saved]
        self._fitted = _Fit(model, tokenizer, inner_cuts, labels)


def _texts(texts: Any) -> Iterator[str]:
    if type(texts) is not list and not is_ordered(texts):
        raise ValueError(
            f"texts must be a list of strings, not {texts!r:.40}; for one, pass [text]"
        )
    for number, text in enumerate(unwrapped(texts)):
        if not isinstance(text, str):
            raise BadText(number, None, f"it must be a str, not {text!r:.40}")
        yield str.__str__(text)


def _batches(texts: Any) -> Iterator[list[str]]:
    batch, size = [], 0
    for text in _texts(texts):
        batch.append(text)
        if (size := size + len(text) + 1) >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _pairs(texts: Any, spans: Any) -> Iterator[_Pair]:
    if not is_ordered(spans):
        raise ValueError(f"spans must hold a list for each text, not {spans!r:.40}")
    missing: Any = object()
    pairs = itertools.zip_longest(_texts(texts), unwrapped(spans), fillvalue=missing)
    for number, (text, own) in enumerate(pairs):
        if text is missing or own is missing:
            shorter = "texts" if text is missing else "spans"
            raise ValueError(f"texts and spans differ in length: {shorter} has only {number}")
        yield text, checked_spans(number, text, own)


def _inner_cuts(pairs: list[_Pair]) -> list[str]:
    return inner_cuts_at((text, [i for span in own for i in span[:2]]) for text, own in pairs)


def _tagged(pairs: Iterable[_Pair], split: Tokenizer, aligner: Aligner) -> tuple[Any, Any]:
    X, y = [], []
    for number, (text, own) in enumerate(pairs):
        tokens, starts, stops = split(text)
        X.append(tokens)
        y.append(aligner.tags(number, text, own, starts, stops))
    return X, y
