"""Fit a `SpanTagger`: spell the spans as tags, and fit or tune a tagger of tokens on those."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from fastcrf._base.estimator import fit_of, with_fit
from fastcrf._core.errors import BadPlace
from fastcrf._core.types import Floats
from fastcrf._labels.alignment import Aligner, BadText
from fastcrf._labels.constraints import check_option
from fastcrf._labels.spans import Threshold
from fastcrf._linear.crf import CRF
from fastcrf._linear.search.estimator import CRFCV
from fastcrf._linear.tagger import SequenceTagger
from fastcrf._linear.text.finder import Finder
from fastcrf._linear.text.passages import TaggedSequences, completed_template
from fastcrf._linear.text.reader import Pair, Reader
from fastcrf._linear.text.tuning import USUAL_THRESHOLD, fit_tuned

_SPANS_TO_RETUNE = 1000  # a smaller update says less about the threshold than the first fit did


@dataclass(frozen=True)
class Learner:
    """The options of a `SpanTagger` that a fit reads, and its `last` fit, which never changes."""

    model: SequenceTagger | CRFCV | None
    tokenizer: Any
    vectors: Any
    threshold: Threshold | None
    last: Finder | None

    def learn(
        self,
        pairs: list[Pair],
        weights: Floats | None,
        held_pairs: list[Pair] | None,
        checkpoint: Any,
        updates: bool,
    ) -> Finder:
        """Fit afresh or, if it `updates` and there is a last fit, go on from that."""
        earlier = self.last if updates else None
        model = with_fit(earlier.model, fit_of(earlier.model)) if earlier else self._new_tagger()
        aligner = Aligner(scheme := str(model.constraints))
        if earlier:
            reader = earlier.reader.extended(pairs, scheme)
            aligner.labels |= {str(label): label for label in earlier.labels}
        else:
            reader = Reader.learned(self.tokenizer, pairs, scheme)
        passages = reader.tagged(pairs, aligner)
        aligner.require_learnable()
        template = completed_template(model, passages, weights, None if earlier else self.vectors)
        examples, held_out = TaggedSequences.of(passages, template, weights, model.min_count), None
        if held_pairs is not None:
            held_out = TaggedSequences.of(reader.tagged(held_pairs, Aligner(scheme)), template)

        is_tuned = self._given().c2 is None and not isinstance(self.model, CRFCV)
        usual: Threshold = USUAL_THRESHOLD if is_tuned else "best"
        usual = earlier.threshold if earlier else usual
        threshold, score = usual if self.threshold is None else self.threshold, None
        if earlier and held_out is None and sum(len(own) for _, own in pairs) < _SPANS_TO_RETUNE:
            is_tuned = False
        try:
            if is_tuned:
                last = fit_of(earlier.model) if earlier else None
                *_, threshold, score = fit_tuned(
                    model, examples, held_out, scheme, self.threshold, checkpoint, last, usual
                )
            elif earlier:
                model.partial_fit(examples.X, examples.y, sample_weight=examples.weights)
            elif isinstance(self.model, CRFCV):
                if checkpoint is not None:
                    raise ValueError("a CRFCV takes no checkpoint")
                search = replace(self.model, estimator=model)
                search.fit(examples.X, examples.y, sample_weight=examples.weights)
                model = search.best_estimator_
            else:
                examples.fit(model, held_out, checkpoint)
        except BadPlace as error:
            raise BadText(examples.located(error).args[0], None, error.args[2]) from None
        return Finder(model, reader, list(aligner.labels.values()), threshold, score)

    def _given(self) -> SequenceTagger:
        """Get the tagger of tokens that the options describe."""
        given = self.model.estimator if isinstance(self.model, CRFCV) else self.model
        if given is None:
            return CRF(template="documents", c2=None)  # type: ignore[arg-type]
        if not isinstance(given, SequenceTagger):
            raise ValueError(f"model must be a CRF, an MEMM or a CRFCV, not {given!r:.60}")
        return given

    def _new_tagger(self) -> SequenceTagger:
        """Copy the given tagger, with a template, a scheme, and any fit to start from."""
        given = self._given()
        if not isinstance(given.constraints, str | None):
            raise ValueError('the model\'s constraints must name a scheme, such as "BIO"')
        last = given if self.last is None else self.last.model
        model = with_fit(given, last._fitted if given.warm_start else None)
        model.template = "words" if given.template is None else given.template
        model.constraints = check_option("BIO" if given.constraints is None else given.constraints)
        return model
