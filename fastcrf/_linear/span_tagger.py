"""`SpanTagger`: texts in, spans of characters out."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

from numpy.typing import ArrayLike

from fastcrf._base.archive import Arrays, from_json, to_json
from fastcrf._base.estimator import Estimator, construct, describe, fit_of, restore, with_fit
from fastcrf._base.routing import joinable
from fastcrf._core.arrays import is_ordered, unwrapped
from fastcrf._core.errors import BadPlace
from fastcrf._core.files import PathOrFile
from fastcrf._core.read_only import ReadOnlyList
from fastcrf._features.templates.template import compile_template, template_of
from fastcrf._features.templates.vectors import Vectors
from fastcrf._features.tokenizers import inner_cuts_at, tokenizer_for
from fastcrf._labels.alignment import Aligner, BadText, Overlaps, checked_spans, exact_matches
from fastcrf._labels.constraints import check_option
from fastcrf._labels.spans import Span, Threshold, check_threshold
from fastcrf._linear.crf import CRF
from fastcrf._linear.estimator import sample_weights
from fastcrf._linear.search.estimator import CRFCV
from fastcrf._linear.tagger import SequenceTagger
from fastcrf._linear.text.finder import Finder, Pair, Reader, line_rule
from fastcrf._linear.text.passages import (
    Examples,
    Passage,
    vectors_from,
    with_common_words,
    with_vectors,
)
from fastcrf._linear.text.tuning import fit_tuned

_BATCH_CHARACTERS = 1 << 20  # tokenized at once
_SPANS_TO_RETUNE = 1000  # a smaller update says less about the threshold than the first fit did

_Validation = tuple[Iterable[str], Iterable[Iterable[Any]]]


@dataclass(eq=False, repr=False)
class SpanTagger(Estimator, kind="SpanTagger"):
    """Finds labelled spans in raw text, such as names or the parts of an address.

    Offsets count the characters of a Python string: a span is ``text[start:stop]``.

    Parameters
    ----------
    model : CRF, MEMM or CRFCV, optional
        Tags the tokens; a copy of it is fitted. Without a `template` it gets "words", and without
        `constraints` "BIO". The scheme that those name is the one that spells the spans. If its
        `c2` is None, both penalties and the threshold are tuned. The default is
        ``CRF(template="documents", c2=None)``.
    tokenizer : {"words", "whitespace", "characters"} or re.Pattern
        With "words", a token is a run of letters and digits, any other sign, or one character of
        a script without spaces. If a training span begins or ends between a digit and a letter, or
        a small letter and a capital, words are cut at every such place. A pattern's matches are
        the tokens.
    vectors : str, path-like, Vectors or dict of arrays, optional
        Word vectors: a text file of them, a pretrained model's folder, or its name on the Hugging
        Face Hub. The saved model holds what it needs.
    threshold : float or "best", optional
        The default of `predict` and `score`. If it is not given or tuned, it is "best".
    overlaps : {"error", "longest", "shortest"}
        Which of two overlapping spans is learned and scored. A warning counts those dropped.

    Examples
    --------
    >>> texts = ["We flew to Oslo.", "Lima is far.", "Is it far to Bern?"]
    >>> spans = [[(11, 15, "CITY")], [(0, 4, "CITY")], [(13, 17, "CITY")]]
    >>> [span] = SpanTagger().fit(texts, spans).predict(["We go to Quito."])[0]
    >>> span.start, span.stop, span.label
    (9, 14, 'CITY')
    """

    model: SequenceTagger | CRFCV | None = None
    _: KW_ONLY
    tokenizer: str | re.Pattern[str] = "words"
    vectors: str | os.PathLike[str] | Vectors | Mapping[str, ArrayLike] | None = None
    threshold: Threshold | None = None
    overlaps: str = "error"

    def fit(
        self,
        texts: Iterable[str],
        spans: Iterable[Iterable[Any]],
        *,
        sample_weight: ArrayLike | None = None,
        validation: _Validation | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Learn from texts and their spans.

        Parameters
        ----------
        texts : iterable of str
        spans : iterable of lists of (start, stop, label)
            For each text. A label is a string or an integer, or None for a stretch that is not
            annotated. Spans that lie outside their text or get no token of their own are an error.
            One that cuts through a token is widened, with a warning.
        sample_weight, checkpoint
            As for `CRF.fit`.
        validation : (texts, spans), optional
            Held-out data, which is never trained on. Tuning uses it in place of a fifth of the
            training texts; a fit that is not tuned stops early on it, as in `CRF.fit`.

        Returns
        -------
        self
        """
        return self._learn(None, texts, spans, sample_weight, validation, checkpoint)

    def partial_fit(
        self,
        texts: Iterable[str],
        spans: Iterable[Iterable[Any]],
        *,
        sample_weight: ArrayLike | None = None,
        validation: _Validation | None = None,
    ) -> Self:
        """Learn from more texts, which may have new labels, as `CRF.partial_fit` does.

        A tuned model is tuned again if there is `validation`, or if the texts have 1,000 spans.

        Parameters
        ----------
        texts, spans, sample_weight, validation
            As for `fit`.

        Returns
        -------
        self
        """
        return self._learn(self._fitted, texts, spans, sample_weight, validation, None)

    def _learn(
        self,
        earlier: Finder | None,
        texts: Any,
        spans: Any,
        sample_weight: ArrayLike | None,
        validation: Any,
        checkpoint: Any,
    ) -> Self:
        """Fit, or update an `earlier` fit. That is replaced in one step, and never changed."""
        check_threshold(self.threshold)
        model = (
            self._unfitted() if earlier is None else with_fit(earlier.model, fit_of(earlier.model))
        )
        pairs = list(_pairs(texts, spans, overlaps := Overlaps(self.overlaps)))
        scheme, held_pairs = str(model.constraints), self._held_out(validation)
        reader = self._reader(pairs, scheme, earlier)
        aligner = Aligner(scheme)
        aligner.labels |= {str(label): label for label in (earlier.labels if earlier else ())}
        passages = reader.tagged(pairs, aligner)
        aligner.require_learnable()
        overlaps.report()

        weights = sample_weights(sample_weight)
        if weights is not None and len(weights) != len(pairs):
            raise ValueError(f"sample_weight has {len(weights)} entries for {len(pairs)} texts")
        if earlier is None:
            counted = passages if weights is None else itertools.compress(passages, weights)
            self._complete_template(model, counted)
        template = compile_template(model.template)
        assert template is not None
        examples, held_out = Examples.of(passages, template, weights, model.min_count), None
        if held_pairs is not None:
            held_out = Examples.of(reader.tagged(held_pairs, Aligner(scheme)), template)

        usual, score = earlier.threshold if earlier else "best", None
        threshold = usual if self.threshold is None else self.threshold
        is_tuned = self._tagger().c2 is None and not isinstance(self.model, CRFCV)
        if earlier and held_out is None and sum(len(own) for _, own in pairs) < _SPANS_TO_RETUNE:
            is_tuned = False
        try:
            if is_tuned:
                last = fit_of(earlier.model) if earlier else None
                *_, threshold, score = fit_tuned(
                    model, examples, held_out, scheme, self.threshold, checkpoint, last, usual
                )
            else:
                model = self._fit_as_given(model, examples, held_out, checkpoint, earlier)
        except BadPlace as error:
            raise BadText(examples.located(error).args[0], None, error.args[2]) from None
        finder = Finder(model, reader, list(aligner.labels.values()), threshold, score)
        if held_pairs:
            found = with_fit(self, finder).predict([text for text, _ in held_pairs])
            finder.score = exact_matches(held_pairs, found).overall.f1
        self._fitted = finder
        return self

    def _fit_as_given(
        self,
        model: SequenceTagger,
        examples: Examples,
        held_out: Examples | None,
        checkpoint: Any,
        earlier: Finder | None,
    ) -> SequenceTagger:
        X, y, weights = examples[:3]
        if earlier is not None:
            return model.partial_fit(X, y, sample_weight=weights)
        if not isinstance(self.model, CRFCV):
            validation = held_out and (held_out.X, held_out.y)
            return model.fit(
                X, y, sample_weight=weights, validation=validation, checkpoint=checkpoint
            )
        if checkpoint is not None:
            raise ValueError("a CRFCV takes no checkpoint")
        return replace(self.model, estimator=model).fit(X, y, sample_weight=weights).best_estimator_

    def _tagger(self) -> SequenceTagger:
        """Get the tagger of tokens that the options describe."""
        given = self.model.estimator if isinstance(self.model, CRFCV) else self.model
        if given is None:
            return CRF(template="documents", c2=None)  # type: ignore[arg-type]
        if not isinstance(given, SequenceTagger):
            raise ValueError(f"model must be a CRF, an MEMM or a CRFCV, not {given!r:.60}")
        return given

    def _unfitted(self) -> SequenceTagger:
        given = self._tagger()
        if not isinstance(given.constraints, str | None):
            raise ValueError('the model\'s constraints must name a scheme, such as "BIO"')
        last = given if self._fitted is None else self._fitted.model
        model = with_fit(given, last._fitted if given.warm_start else None)
        model.template = "words" if given.template is None else given.template
        model.constraints = check_option("BIO" if given.constraints is None else given.constraints)
        return model

    def _complete_template(self, model: SequenceTagger, passages: Iterable[Passage]) -> None:
        """Give the model's template the vectors, and the common words, if it is to have them."""
        given = template = compile_template(model.template)
        assert template is not None
        if self.vectors is not None:
            lexicons, vectors = template.resources.lexicons, vectors_from(self.vectors)
            template = with_vectors(template.text, template.dialect, lexicons, vectors)
        if (template := with_common_words(template, passages, model.min_count)) is not given:
            model.template = template_of(template)

    def _reader(self, pairs: list[Pair], scheme: str, earlier: Finder | None) -> Reader:
        """Learn from the spans where words are cut, and what a line break means."""
        tokenizer = self.tokenizer if earlier is None else earlier.reader.tokenizer
        edges = (
            (text, [i for span in own if span[2] is not None for i in span[:2]])
            for text, own in pairs
        )
        inner_cuts = inner_cuts_at(edges) if tokenizer == "words" else []
        lines = line_rule(pairs, scheme)
        if earlier is None:
            return Reader(tokenizer, inner_cuts, lines)
        inner_cuts = sorted({*inner_cuts, *earlier.reader.inner_cuts})
        return Reader(tokenizer, inner_cuts, lines if lines == "spaces" else earlier.reader.lines)

    def _held_out(self, validation: Any) -> list[Pair] | None:
        if validation is None:
            return None
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise ValueError("validation must be a pair (texts, spans)")
        try:
            return list(_pairs(validation[0], validation[1], Overlaps(self.overlaps)))
        except BadText as error:
            raise ValueError(f"in the validation data, {error}") from None

    def predict(
        self,
        texts: Iterable[str],
        threshold: Threshold | None = None,
        *,
        known: Iterable[Iterable[Any]] | None = None,
    ) -> list[list[Span]]:
        """Find the spans of each text.

        Parameters
        ----------
        texts : iterable of str
        threshold : float or "best", optional
            Give the spans that are at least this probable, and of two that overlap the likelier.
            A low one trades precision for recall. "best" gives those of the best labelling. By
            default, `threshold_`.
        known : iterable of lists of (start, stop, label), optional
            For each text, spans that the result contains, with probability 1. The other spans'
            probabilities are conditional on them.

        Returns
        -------
        list of lists of Span
            In the order of the text, with offsets in characters.
        """
        finder: Finder = self._require_fit()
        least = check_threshold(finder.threshold if threshold is None else threshold)
        overlaps = Overlaps(self.overlaps)
        if known is None:
            pairs: Iterable[Pair] = ((text, []) for text in _texts(texts))
        else:
            pairs = _pairs(texts, known, overlaps)
        found: list[list[Span]] = []
        for batch in _batches(pairs):
            found += finder.spans(batch, len(found), least)
        overlaps.report()
        return joinable(found)

    def confidence(self, texts: Iterable[str]) -> list[float]:
        """Compute the probability of each text's best labelling, to find those worth annotating.

        Parameters
        ----------
        texts : iterable of str

        Returns
        -------
        list of float
            It falls with a text's length, so compare texts of a similar size.
        """
        finder: Finder = self._require_fit()
        logs: list[float] = []
        for batch in _batches((text, []) for text in _texts(texts)):
            logs += finder.log_confidences(batch, len(logs))
        return list(map(math.exp, logs))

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
        split = tokenizer_for(self.tokenizer) if self._fitted is None else self._fitted.reader.split
        if not isinstance(text, str):
            raise ValueError(f"tokenize takes one text, a str, not {text!r:.40}")
        _, starts, stops = split(text)
        return list(zip(starts, stops, strict=True))

    def score(
        self,
        texts: Iterable[str],
        spans: Iterable[Iterable[Any]],
        *,
        threshold: Threshold | None = None,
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
        pairs = list(_pairs(texts, spans, Overlaps(self.overlaps)))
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

    @property
    def threshold_(self) -> Threshold:
        """The threshold that `predict` and `score` use by default: a number, or "best"."""
        return self._require_fit().threshold

    @property
    def validation_score_(self) -> float | None:
        """F1 on `validation`, or else on the texts that tuning held out; None without either."""
        return self._require_fit().score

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
        if deep and isinstance(self.model, SequenceTagger | CRFCV):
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

    def save(self, path: PathOrFile) -> None:
        """Write the fitted model, for `fastcrf.load`. The file holds no pickle.

        Of the options, a `CRFCV` is saved as the model that it chose, and `vectors` only if it is
        a name or a path. The vectors themselves are always there.

        Parameters
        ----------
        path : str, path-like or binary file
            As for `CRF.save`.
        """
        saved = with_fit(self, self._require_fit())
        if isinstance(self.model, CRFCV):
            saved.model = with_fit(self.model_, None)
        is_named = isinstance(self.vectors, str | os.PathLike)
        saved.vectors = os.fspath(self.vectors) if is_named else None  # type: ignore[arg-type]
        Estimator.save(saved, path)

    def _dump(self) -> tuple[dict[str, Any], Arrays]:
        finder: Finder = self._require_fit()
        (document, arrays), reader = finder.model._dump(), finder.reader
        cuts = reader.inner_cuts
        return {
            **document,
            "tagger": describe(finder.model, arrays),
            # Under one key, so that a release that knows no inner cuts refuses the file.
            "tokenizer": ["words", *cuts] if cuts else to_json(reader.tokenizer),
            "lines": reader.lines,
            "span_labels": finder.labels,
            "threshold": finder.threshold,
            "validation_score": finder.score,
        }, arrays

    def _restore(self, document: dict[str, Any], arrays: Arrays) -> None:
        model = construct(document["tagger"], arrays)
        if not isinstance(model, SequenceTagger) or document["template"] is None:
            raise ValueError("its tagger is not a CRF or an MEMM with a template")
        restore(model, document, arrays)
        labels, score = list(document["span_labels"]), document.get("validation_score")
        if not all(isinstance(label, str | int) for label in labels):
            raise ValueError("its labels are damaged")
        saved = from_json(document["tokenizer"])
        tokenizer, *inner_cuts = saved if isinstance(saved, list) else [saved]
        reader = Reader(tokenizer, inner_cuts, document.get("lines", "spaces"))
        threshold = document.get("threshold", "best")
        self._fitted = Finder(model, reader, labels, threshold, score and float(score))


def _texts(texts: Any) -> Iterator[str]:
    if type(texts) is not list and not is_ordered(texts):
        raise ValueError(
            f"texts must be a list of strings, not {texts!r:.40}; for one, pass [text]"
        )
    for number, text in enumerate(unwrapped(texts)):
        if not isinstance(text, str):
            raise BadText(number, None, f"it must be a str, not {text!r:.40}")
        yield str.__str__(text)


def _batches(pairs: Iterable[Pair]) -> Iterator[list[Pair]]:
    batch, size = [], 0
    for pair in pairs:
        batch.append(pair)
        if (size := size + len(pair[0]) + 1) >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _pairs(texts: Any, spans: Any, overlaps: Overlaps) -> Iterator[Pair]:
    if not is_ordered(spans):
        raise ValueError(f"spans must hold a list for each text, not {spans!r:.40}")
    missing: Any = object()
    pairs = itertools.zip_longest(_texts(texts), unwrapped(spans), fillvalue=missing)
    for number, (text, own) in enumerate(pairs):
        if text is missing or own is missing:
            shorter = "texts" if text is missing else "spans"
            raise ValueError(f"texts and spans differ in length: {shorter} has only {number}")
        yield text, checked_spans(number, text, own, overlaps)
