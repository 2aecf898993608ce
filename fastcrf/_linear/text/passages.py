"""Turn documents into the sequences that a tagger of tokens reads."""

from __future__ import annotations

import collections
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.errors import BadPlace
from fastcrf._core.limits import whole_number
from fastcrf._core.types import Floats
from fastcrf._features.documents import described
from fastcrf._features.templates.compiled import COMMON, CompiledTemplate
from fastcrf._features.templates.resources import Resources, table_of
from fastcrf._features.templates.template import compile_template, template_of
from fastcrf._features.templates.vectors import Vectors, reduced
from fastcrf._formats.vectors import read_vectors
from fastcrf._linear.tagger import SequenceTagger

# A copy of the training text without case counts this much. More would cost accuracy on text that
# has case, since the copy can be learned only by heart.
CASELESS_WEIGHT = 0.2
_COMMON_COUNT = 2  # so that training, too, meets words that are not common
_LONGEST_COMMON = 100  # characters
_VECTOR_LINES = "\nUvector-1:%vector[-1,0]\nUvector:%vector[0,0]\nUvector+1:%vector[1,0]\n"


class Passage(NamedTuple):
    """A document as tokens. Its sequences lie between consecutive `bounds`."""

    words: list[Any]
    gaps: list[str]  # before each word, as `gaps_of` names them
    bounds: list[int]
    tags: list[Any]  # one for each word, or none

    @staticmethod
    def of(sentences: Sequence[list[Any]], tags: Iterable[list[Any]] = ()) -> Passage:
        """Join sentences, each of which is a line and a sequence."""
        join = itertools.chain.from_iterable
        gaps = join(["line", *[""] * (len(words) - 1)] for words in sentences if words)
        bounds = [0, *itertools.accumulate(map(len, sentences))]
        return Passage(list(join(sentences)), list(gaps), bounds, list(join(tags)))

    def cut(self, values: list[Any]) -> list[list[Any]]:
        """Cut a list with a value for each word into sequences."""
        if len(self.bounds) == 2:
            return [values]
        return [values[first:stop] for first, stop in itertools.pairwise(self.bounds)]

    def sequences(self, template: CompiledTemplate | None) -> list[list[Any]]:
        if template is None or not template.reads_documents:
            return self.cut(self.words)
        return self.cut(described(self.words, self.gaps, template.common, len(self.bounds) == 2))


class TaggedSequences(NamedTuple):
    """Labelled sequences, and where in their passages they come from."""

    X: list[list[Any]]
    y: list[list[Any]]
    weights: Floats
    places: list[tuple[int, int]]  # the number of the passage, and of the first word
    is_copy: list[bool]

    @staticmethod
    def of(
        passages: list[Passage],
        template: CompiledTemplate,
        weights: Floats | None = None,
        min_count: int | None = None,
    ) -> TaggedSequences:
        """List the sequences that have a label. Each may be followed by its copy without case.

        Copies are for training, which gives its `min_count`. They would let an attribute that
        occurs once reach a higher one, so then there are none.
        """
        rows: list[tuple[Any, ...]] = []
        for number, passage in enumerate(passages):
            weight = 1.0 if weights is None else weights[number]
            X = copies = passage.sequences(template)
            if min_count in (0, 1) and template.reads_documents:
                capitals = [word.upper() for word in passage.words]
                copies = passage._replace(words=capitals).sequences(template)
            y = passage.cut(passage.tags)
            for x, copy, tags, first in zip(X, copies, y, passage.bounds, strict=False):
                if weight and tags.count(None) < len(tags):
                    rows.append((x, tags, weight, (number, first), False))
                    if copy != x:
                        rows.append((copy, tags, weight * CASELESS_WEIGHT, (number, first), True))
        X, y, counts, places, is_copy = ([row[i] for row in rows] for i in range(5))
        return TaggedSequences(X, y, np.array(counts, np.float64), places, is_copy)

    def fit(self, model: SequenceTagger, held_out: TaggedSequences | None, checkpoint: Any) -> None:
        """Fit a model on these sequences, stopping early on any that are held out."""
        validation = held_out and (held_out.X, held_out.y)
        model.fit(
            self.X, self.y, sample_weight=self.weights, validation=validation, checkpoint=checkpoint
        )

    def located(self, error: BadPlace) -> BadPlace:
        """Restate an error in one of these sequences as an error in its passage."""
        number, first = self.places[error.args[0]]
        return BadPlace(number, first + error.args[1], error.args[2])


def completed_template(
    model: SequenceTagger,
    passages: list[Passage],
    weights: Floats | None = None,
    vectors: Any = None,
) -> CompiledTemplate:
    """Give a model's template these vectors, and the common words if it lacks them. Return it."""
    given = template = compile_template(model.template)
    assert template is not None
    if vectors is not None:
        lexicons = template.resources.lexicons
        template = with_vectors(template.text, template.dialect, lexicons, vectors_from(vectors))
    counted = passages if weights is None else itertools.compress(passages, weights)
    if (template := _with_common_words(template, counted, model.min_count)) is not given:
        model.template = template_of(template)
    return template


def _with_common_words(
    template: CompiledTemplate, passages: Iterable[Passage], min_count: int
) -> CompiledTemplate:
    """List, for a template that reads documents, the words that recur without a capital."""
    resources = template.resources
    if not template.reads_documents or COMMON in resources.lexicons:
        return template
    counts = collections.Counter(word for passage in passages for word in passage.words)
    least = max(_COMMON_COUNT, whole_number(min_count, "min_count", 0))
    common = [
        word
        for word, count in counts.items()
        if count >= least and word == word.lower() and len(word) <= _LONGEST_COMMON
    ]
    resources = resources.with_lexicons(resources.lexicons | {COMMON: common})
    return CompiledTemplate(template.text, template.dialect, resources)


def vectors_from(option: Any, encoding: str = "utf-8") -> Any:
    """Read the vectors that a file, a folder or a name on the hub has. Others stay as they are."""
    if not isinstance(option, str | os.PathLike):
        return option
    if os.path.exists(option) and not os.path.isdir(option):
        return read_vectors(option, encoding)
    return Vectors.from_pretrained(option)


def with_vectors(text: str, dialect: str, lexicons: Any, vectors: Any) -> CompiledTemplate:
    """Compile a template with word vectors, if there are any.

    A template without %vector lines gains three, and a dict is then reduced to `Vectors`.
    """
    if vectors is None or _has_vector_lines(text):
        return CompiledTemplate(text, dialect, Resources.of(lexicons, vectors))
    if dialect != "fastcrf":
        raise ValueError("Wapiti's patterns cannot read vectors")
    if isinstance(vectors, Mapping):
        vectors = reduced(*table_of(vectors))
    return CompiledTemplate(text + _VECTOR_LINES, dialect, Resources.of(lexicons, vectors))


def _has_vector_lines(text: str) -> bool:
    lines = (line for line in text.splitlines() if not line.lstrip().startswith("#"))
    return any("%vector[" in line or ".vector[" in line for line in lines)
