"""One partition of the training data, first as it was read and then as the kernels take it."""

from __future__ import annotations

import copy
import functools
import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcrf._core.threads import Team
from fastcrf._core.types import Floats, Ints
from fastcrf._features.corpus import Corpus
from fastcrf._features.encoding import Piece, read_pieces
from fastcrf._features.labelled import Labelled
from fastcrf._features.names import Vocabulary
from fastcrf._features.schema import Schema
from fastcrf._kernels import engine_for
from fastcrf._kernels.linear.design import Design
from fastcrf._labels.allowed import AllowedLabels
from fastcrf._labels.coding import Coded
from fastcrf._labels.constraints import choices_after
from fastcrf._linear.layout import Form
from fastcrf._linear.training.structure import FeatureSet, Structure

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from fastcrf._kernels.engine import Engine


@dataclass(frozen=True)
class Partition:
    """Labelled sequences, in the numbering of their own `schema`."""

    schema: Schema
    corpus: Corpus
    labels: Coded
    weights: Floats | None  # of the sequences that it holds

    @staticmethod
    def read(X: Any, y: Any, weights: Floats | None, structure: Structure, team: Team) -> Partition:
        """Encode X and y in one pass, numbering attributes and labels as they are met."""
        template = structure.template
        schema = Schema(None if template is None else Vocabulary(), template=template)
        labelled = Labelled(X, y, weights)
        if (corpus := labelled.encode_lists(schema, team)) is None:
            pieces = list(team.pipeline(Piece.encode, read_pieces(labelled, schema, learns=True)))
            corpus = Corpus.join(pieces or [Piece(schema, learns=True).encode()])
        if template and not structure.boundaries:  # no step leads into a first token
            firsts = corpus.offsets[:-1][np.diff(corpus.offsets) > 0]
            corpus.attributes[corpus.starts[firsts, None] + np.flatnonzero(template.is_edge)] = -1
        kept_weights = None if weights is None else weights[weights > 0]
        return Partition(schema, corpus, labelled.coded(), kept_weights)

    def __sizeof__(self) -> int:  # by which Dask judges the cost of moving it
        return sys.getsizeof(self.corpus)


class Examples:
    """A partition as the kernels take it: the terms of the loss, and their gold labels.

    An example is a sequence or, in a locally normalised model with all its labels, a position.
    """

    features: FeatureSet  # which `with_features` sets, once all the partitions have been counted

    def __init__(
        self, corpus: Corpus, labels: AllowedLabels, weights: Floats | None = None
    ) -> None:
        self.corpus, self.labels = corpus, labels
        self.worker_state: Any = None  # on a worker, what dual ascent keeps between rounds
        self.offsets = self.sequence_offsets = corpus.offsets
        self.gold = labels.codes  # negative where a label is only partly known
        self.candidates = labels.sets if labels.is_partial else None
        self.sample_weights = np.ones(len(self.offsets) - 1) if weights is None else weights
        self._are_positions = False

    def renumbered(self, numbers: Ints) -> Examples:
        """Copy the examples, giving attribute i the number `numbers[i]`."""
        other = copy.copy(self)
        other.corpus = replace(self.corpus, attributes=numbers[self.corpus.attributes])
        return other

    def with_features(self, features: FeatureSet, team: Team | None = None) -> Examples:
        """Copy the examples, for a model with these weights. A `team` builds their design now."""
        other = copy.copy(self)  # which leaves out the design
        other.features = features
        # Given the label before it, each position of a local model is a problem of its own.
        is_given = features.form is Form.STEP and self.candidates is None
        if (is_given or features.form is Form.SAMPLE) and not self._are_positions:
            other._are_positions = True
            if features.forbidden is not None:
                allowed = choices_after(self.offsets, self.gold, features.forbidden)
                other.corpus = replace(self.corpus, allowed=allowed)
            other.sample_weights = np.repeat(self.sample_weights, np.diff(self.offsets))
            other.offsets = np.arange(len(self.gold) + 1)
        if team is not None:
            other.design = other._design(team)
        return other

    @functools.cached_property
    def design(self) -> Design:
        """The corpus as addresses in the weight vector, built on first use."""
        return self._design(Team(1))

    def _design(self, team: Team) -> Design:
        gold = self.gold if self._are_positions else None
        design = self.features.layout.design(self.corpus, team, gold=gold)
        if self._are_positions:
            design.set_apart(self.offsets)
        return design

    def columns(self, attributes: Ints) -> csr_array[np.float64]:
        """Gather the values of these ascending attributes, with a row for each position."""
        from scipy.sparse import csr_array

        corpus, dense = self.corpus, self.features.dense
        (entries,) = np.nonzero(np.isin(corpus.attributes, attributes, kind="table"))
        rows = np.searchsorted(corpus.starts, entries, "right") - 1
        values = np.ones(len(entries)) if corpus.values is None else corpus.values[entries]
        owners = corpus.attributes[entries]
        if corpus.dense is not None:
            is_wanted = np.isin(dense, attributes)
            rows = np.r_[rows, np.repeat(np.arange(corpus.n_positions), is_wanted.sum())]
            owners = np.r_[owners, np.tile(dense[is_wanted], corpus.n_positions)]
            values = np.r_[values, corpus.dense[:, is_wanted].ravel()]
        cells: Any = values, (rows, np.searchsorted(attributes, owners))
        return csr_array(cells, shape=(corpus.n_positions, len(attributes)))

    def inputs(self, weights: Floats) -> tuple[Design, Floats, Ints, Floats]:
        """List the arguments with which every training kernel begins."""
        return self.design, weights, self.gold, self.sample_weights

    def likelihood(self, weights: Floats) -> Engine.Likelihood:
        """Make the kernel that computes the loss, in the precision of these weights."""
        engine = engine_for(8 * weights.itemsize, self.features.k)
        return engine.Likelihood(*self.inputs(weights), self.candidates)

    def gradient(self, weights: Floats, sums: Floats) -> Engine.Gradient:
        """Make the kernel that computes the loss and adds its gradient to `sums`."""
        engine = engine_for(8 * weights.itemsize, self.features.k)
        if self.candidates is None:
            return engine.Gradient(*self.inputs(weights), sums)
        return engine.PartialGradient(*self.inputs(weights), sums, self.candidates)

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "design"}
        return {**state, "worker_state": None}  # both are laid out for this machine's build

    def __sizeof__(self) -> int:
        return 3 * sys.getsizeof(self.corpus)
