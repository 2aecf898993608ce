"""`SpanTagger`: texts in, spans of characters out."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from numpy.typing import ArrayLike

from fastcrf._base.archive import Arrays
from fastcrf._base.estimator import Configurable, Estimator, with_fit
from fastcrf._base.routing import joinable
from fastcrf._core.files import PathOrFile
from fastcrf._core.read_only import ReadOnlyList
from fastcrf._features.templates.vectors import Vectors
from fastcrf._features.tokenizers import tokenizer_for
from fastcrf._labels.alignment import BadText, Overlaps, exact_matches
from fastcrf._labels.spans import Span, Threshold, check_threshold
from fastcrf._linear.crf import CRF
from fastcrf._linear.estimator import sample_weights
from fastcrf._linear.search.estimator import CRFCV
from fastcrf._linear.tagger import SequenceTagger
from fastcrf._linear.text.finder import Finder
from fastcrf._linear.text.learning import Learner
from fastcrf._linear.text.reader import Pair, checked_pairs, checked_texts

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
        return self._learn(texts, spans, sample_weight, validation, checkpoint, updates=False)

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
        return self._learn(texts, spans, sample_weight, validation, None, updates=True)

    def _learn(
        self,
        texts: Iterable[str],
        spans: Iterable[Iterable[Any]],
        sample_weight: ArrayLike | None,
        validation: _Validation | None,
        checkpoint: str | os.PathLike[str] | None,
        updates: bool,
    ) -> Self:
        """Check the input, and replace the fit in one step."""
        check_threshold(self.threshold)
        pairs = list(checked_pairs(texts, spans, overlaps := Overlaps(self.overlaps)))
        held_pairs, weights = self._held_out(validation), sample_weights(sample_weight)
        if weights is not None and len(weights) != len(pairs):
            raise ValueError(f"sample_weight has {len(weights)} entries for {len(pairs)} texts")
        overlaps.report()
        learner = Learner(self.model, self.tokenizer, self.vectors, self.threshold, self._fitted)
        finder = learner.learn(pairs, weights, held_pairs, checkpoint, updates)
        if held_pairs:
            finder.score = with_fit(self, finder).score(*zip(*held_pairs, strict=True))
        self._fitted = finder
        return self

    def _held_out(self, validation: Any) -> list[Pair] | None:
        if validation is None:
            return None
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise ValueError("validation must be a pair (texts, spans)")
        try:
            return list(checked_pairs(validation[0], validation[1], Overlaps(self.overlaps)))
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
            pairs: Iterable[Pair] = ((text, []) for text in checked_texts(texts))
        else:
            pairs = checked_pairs(texts, known, overlaps, "known")
        found = list(finder.spans(pairs, least))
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
        return self._require_fit().confidences((text, []) for text in checked_texts(texts))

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
        pairs = list(checked_pairs(texts, spans, Overlaps(self.overlaps)))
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

    def _part(self, name: str) -> Configurable:
        if name == "model" and self.model is None:
            self.model = CRF()
        return super()._part(name)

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
        return self._require_fit().dump()

    def _restore(self, document: dict[str, Any], arrays: Arrays) -> None:
        self._fitted = Finder.restored(document, arrays)
