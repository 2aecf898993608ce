"""A saved model as `tag` and `eval` run it: on batches of a file's sentences, or of its texts."""

import argparse
from collections.abc import Callable, Iterable
from typing import Any

from fastcrf._base.estimator import fit_of, reading_of
from fastcrf._chain.potentials import Decoding
from fastcrf._cli.columns import Reading
from fastcrf._cli.corpus import CorpusFile
from fastcrf._cli.plain_text import Expected
from fastcrf._core.errors import BadPlace
from fastcrf._core.limits import whole_number
from fastcrf._formats.columns import by_document
from fastcrf._hmm.presets import CategoricalHMM
from fastcrf._labels.alignment import BadText
from fastcrf._linear.span_tagger import SpanTagger
from fastcrf._linear.tagger import SequenceTagger
from fastcrf._linear.text.passages import Passage
from fastcrf._linear.text.sentences import likely_tags
from fastcrf._loading import load

_BATCH_NUMBERS = 1 << 19  # tokens times labels, or times paths
_BATCH_CHARACTERS = 1 << 18

Take = Callable[[CorpusFile, list[Any], list[Any]], None]  # a batch, and its predictions


class Predictor:
    """The model that the flags name, which `holds` "tokens" or "texts", as its files must."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self.model, self._flags = load(flags.model, encoding=flags.encoding), flags
        self.inputs: list[Any] = []  # the sequences of the batch that was predicted last
        self.holds = "texts" if isinstance(self.model, SpanTagger) else "tokens"
        if self.holds == "texts":
            for name in filter(vars(flags).get, ("constraints", "nbest", "replace", "suffix")):
                raise ValueError(f"--{name} is for a model of tokens, and this one finds spans")
            self.model.model_.set_params(n_jobs=flags.jobs)
            self._documents = None
            self.expected, self._room = Expected(Reading("spans")), _BATCH_CHARACTERS
            return
        self._nbest = None if flags.nbest is None else whole_number(flags.nbest, "--nbest", 1)
        self.expected = _expected(self.model.set_params(n_jobs=flags.jobs), flags)
        trained = self.expected.trained or Reading("")
        self._scheme = trained.scheme
        self._threshold = trained.threshold if flags.threshold is None else flags.threshold
        if flags.threshold is not None and self._scheme is None:
            raise ValueError("--threshold is for a model that was tuned on spans or their tags")
        is_linear = isinstance(self.model, SequenceTagger)
        template = fit_of(self.model).model.schema.template if is_linear else None
        self._documents = template if template and template.reads_documents else None
        self._room = _BATCH_NUMBERS // max(len(self.expected.classes), self._nbest or 1, 20)
        if flags.constraints is not None:
            if not isinstance(self.model, SequenceTagger):
                raise ValueError("--constraints is for a crf or an memm")
            self.model = self.model.with_constraints(flags.constraints)

    def run(self, path: str, take: Take, labelled: bool) -> CorpusFile:
        """Hand `take` each batch of a file: when it is full, and before waiting for a pipe."""
        groups: list[list[Any]] = []
        size = 0

        def flush() -> None:
            nonlocal groups, size
            if groups:
                take(file, [item for own in groups for item in own], self.predict(file, groups))
            groups, size = [], 0

        file = CorpusFile(path, self._flags, self.expected, None if labelled else flush)
        items = file.require(self.holds)
        units: Iterable[list[Any]] = by_document(items) if self._documents else ([x] for x in items)
        for group in units:
            groups.append(group)
            size += sum(
                1 + len(x.text if self.holds == "texts" else x.rows + x.asides) for x in group
            )
            if size >= self._room:
                flush()
        flush()
        return file

    def predict(self, file: CorpusFile, groups: list[list[Any]]) -> list[Any]:
        """Find the spans of each text, or the best labellings of each sentence of each document."""
        batch = [item for own in groups for item in own]
        try:
            if self.holds == "texts":
                return self.model.predict([own.text for own in batch], self._flags.threshold)
            self.inputs = X = []
            for group in groups:
                own = [file.inputs(sentence, self.expected.n_columns) for sentence in group]
                X += Passage.of(own).sequences(self._documents) if self._documents else own
            if self._nbest:
                return self.model.predict_nbest(X, self._nbest)
            if self._scheme is None or self._threshold in (None, "best"):
                return [[Decoding(path, None)] for path in self.model.predict(X)]
            paths = likely_tags(self.model, X, self._scheme, self._threshold)
            return [[Decoding(path, None)] for path in paths]
        except BadText as error:
            raise batch[error.args[0]].error(error.args[2]) from None
        except BadPlace as error:
            sentence, position, cause = error.args
            raise file.input.error(batch[sentence].numbers[position], cause) from None


def _expected(model: Any, flags: argparse.Namespace) -> Expected:
    schema = fit_of(model).model.schema if isinstance(model, SequenceTagger) else None
    if not (isinstance(model, CategoricalHMM) or (schema and schema.vocabulary is not None)):
        raise ValueError(f"{flags.model} does not label tokens; use it from Python")
    expected = Expected(Reading.saved(reading_of(model)), frozenset(map(str, model.classes_)))
    if schema is None:
        return expected
    if (template := schema.template) is None and flags.format in (None, "crfsuite"):
        flags.format = "crfsuite"
        return expected
    if template is None or flags.format == "crfsuite":
        raise ValueError("--format crfsuite is for models without a template, and only for them")
    return Expected(*expected[:2], template.width, template.splits_strings, 0 in template.columns)
