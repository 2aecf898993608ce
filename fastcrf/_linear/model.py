"""A fitted log-linear model: its weights, and inference on new input."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fastcrf._chain.chain import Chain, chain_of
from fastcrf._chain.potentials import Decoding, Potentials
from fastcrf._core.arrays import offsets_of
from fastcrf._core.limits import require_memory
from fastcrf._core.threads import LONGEST_CALL, Team, position_work, split
from fastcrf._core.types import Floats, Ints
from fastcrf._features.corpus import Corpus
from fastcrf._features.encoding import PIECE_POSITIONS, Piece, encode_items, read_pieces
from fastcrf._features.items import Items
from fastcrf._features.schema import Schema
from fastcrf._features.templates.expansion import Expander
from fastcrf._features.templates.tokens import Tokens
from fastcrf._features.weights import Weights
from fastcrf._labels.schemes import Scheme
from fastcrf._labels.spans import Span, SpanTable, without_overlaps
from fastcrf._labels.values import find_labels
from fastcrf._linear.layout import Form, Layout
from fastcrf._linear.local_chain import LocalChain
from fastcrf._linear.type_sums import SummingExpander

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

Result = TypeVar("Result")
Sequences = Iterable[tuple[int, Any]]  # as `numbered` yields them

_PIECES_PER_THREAD = 8  # held at once
_PIECE_TOKENS = 2560  # more would crowd the word types out of the second cache
_LEAST_PIECE = 512  # tokens that are worth a thread
_TABLE_ENTRIES = 1 << 21  # in a piece, for a task that holds a table per edge

_NO_CORPUS = Corpus(np.zeros(1, np.int64), np.zeros(1, np.int64), np.zeros(0, np.int32), None, None)


@dataclass(frozen=True)
class LinearModel:
    """Weights, with the attributes and labels that they belong to.

    Taggers and expanders keep what they derive from the weights, so they are used again. A thread
    takes an idle one or makes its own, and puts it back unless an error came between. So there are
    never more of them than threads that worked at once, and none needs a lock.
    """

    schema: Schema
    classes: list[Any]
    layout: Layout
    weights: Floats
    _span_tables: dict[Any, SpanTable] = field(default_factory=dict, init=False, compare=False)
    _taggers: list[Engine.Tagger] = field(default_factory=list, init=False, compare=False)
    _expanders: list[Expander] = field(default_factory=list, init=False, compare=False)

    def over_pieces(
        self,
        task: Callable[[Corpus], Result],
        sequences: Sequences,
        n_jobs: int | None,
        holds_tables: bool = False,
    ) -> Iterator[Result]:
        """Encode the sequences in bounded pieces, and yield the task's result for each.

        A corpus of tokens serves only to score, as most of its attributes are summed already.
        """
        per_edge = holds_tables and self.layout.n_tables > 1
        budget = _TABLE_ENTRIES if per_edge else LONGEST_CALL
        work = position_work(self.layout.k) if self.layout.n_tables else 400 * self.layout.k
        pieces = read_pieces(sequences, self.schema, False, budget // work, self._expand)
        if (first := next(pieces, None)) is None:
            return
        if not first.is_full:  # all of a small input, which should not wait for threads
            yield task(first.encode())
            return
        pieces = itertools.chain([first], pieces)
        with Team(n_jobs) as team:
            if self.schema.template is not None:  # tokens are quick to read, and slow to encode
                while held := list(itertools.islice(pieces, _PIECES_PER_THREAD * team.size)):
                    yield from team.map(lambda piece: task(piece.encode()), held)
            corpora = team.pipeline(Piece.encode, pieces)
            while some := list(itertools.islice(corpora, _PIECES_PER_THREAD * team.size)):
                yield from team.map(task, some)

    def over_tokens(
        self, task: Callable[[Corpus], Result], X: Any, n_jobs: int | None
    ) -> list[Result] | None:
        """Do as `over_pieces` does for lists of tokens in memory, each thread reading its own.

        This returns None if X is unusual or faulty, and `over_pieces` must then read it.
        """
        template = self.schema.template
        if template is None or template.has_regex or type(X) is not list:
            return None
        if set(map(type, X)) != {list}:
            return None
        offsets = offsets_of(lengths := list(map(len, X)))
        room = min(_PIECE_TOKENS, LONGEST_CALL // position_work(self.layout.k) + 1)
        if max(lengths) > 8 * room:
            return None
        with Team(n_jobs, np.inf if offsets[-1] >= 2 * _LEAST_PIECE else 0) as team:
            rounds = 1 + int(offsets[-1]) // (room * team.size)
            ranges = split(
                offsets, min(rounds * team.size, 1 + offsets[-1] // min(room, _LEAST_PIECE))
            )
            try:
                return team.map(lambda r: task(self._encode_tokens(X[r[0] : r[1]], r[0])), ranges)
            except ValueError:  # an earlier piece may hold the first mistake
                return None

    def encode_alone(self, X: Any) -> Corpus | None:
        """Encode X directly if it is a single list, or else return None.

        For one sentence, setting up pieces would take as long as the tagging.
        """
        schema = self.schema
        if type(X) is not list or len(X) != 1 or type(X[0]) is not list:
            return None
        if schema.template is not None:
            return self._encode_tokens(X, 0) if len(X[0]) <= PIECE_POSITIONS else None
        if schema.vocabulary is None or schema.arrays:
            return None
        return encode_items(Items(None), X[0], schema.vocabulary, learns=False)

    def encode_by_name(self, sequences: Sequences, n_jobs: int | None = 1) -> Corpus:
        """Encode sequences as one corpus that numbers all their attributes, and sums none."""
        with Team(n_jobs) as team:
            corpora = list(team.pipeline(Piece.encode, read_pieces(sequences, self.schema, False)))
        return Corpus.join(corpora or [Piece(self.schema, learns=False).encode()])

    def _encode_tokens(self, sequences: list[Any], first: int) -> Corpus:
        """Encode lists of tokens, which are numbered from `first`."""
        assert self.schema.template is not None
        tokens = self.schema.template.new_tokens()
        corpus = self._expand(tokens, tokens.read_all(sequences, first))
        corpus.numbers = range(first, first + len(sequences))
        return corpus

    def _expand(self, tokens: Tokens, offsets: Ints) -> Corpus:
        try:
            expander = self._expanders.pop()
        except IndexError:
            expander = self._new_expander()
        corpus = expander.encode(tokens, offsets)
        self._expanders.append(expander)
        return corpus

    def _new_expander(self) -> Expander:
        schema = self.schema
        assert schema.template is not None
        assert schema.vocabulary is not None
        if self.layout.n_tables > 1:  # an attribute with a table is more than a term of a sum
            return Expander(schema.template, schema.vocabulary, learns=False)
        return SummingExpander(schema, self.layout, self.weights, self._new_tagger())

    def _new_tagger(self) -> Engine.Tagger:
        return self.layout.engine.Tagger(self.layout.design(_NO_CORPUS), self.weights)

    def _infer(self, method: Callable[..., Result], corpus: Corpus, *arguments: Any) -> Result:
        """Call a method of the engine's `Tagger`, and refuse a sequence that has no labelling."""
        try:
            tagger = self._taggers.pop()
        except IndexError:
            tagger = self._new_tagger()
        result, s = method(tagger, corpus, *arguments), tagger.impossible
        self._taggers.append(tagger)
        if s is not None:
            raise self.potentials(corpus)[0].infeasible(s, corpus.numbers[s])
        return result

    def _scores(self, corpus: Corpus) -> Floats:
        scores = np.empty((corpus.n_positions, self.layout.k))
        self._infer(self.layout.engine.Tagger.potentials, corpus, True, scores, None, None)
        return scores

    def decode(self, corpus: Corpus) -> Ints:
        if self.layout.form is Form.SAMPLE:
            return self._scores(corpus).argmax(axis=1)
        path = np.empty(corpus.n_positions, np.int64)
        self._infer(self.layout.engine.Tagger.decode, corpus, path)
        return path

    def decode_all(self, sequences: Sequences, n_jobs: int | None) -> tuple[Ints, Ints]:
        """Find the best labels of all the sequences, stacked, and the length of each sequence."""
        pieces = self.over_pieces(lambda c: (self.decode(c), np.diff(c.offsets)), sequences, n_jobs)
        paths, lengths = zip(*pieces, [np.zeros(0, np.int64)] * 2, strict=True)
        return np.concatenate(paths), np.concatenate(lengths)

    def labels(self, corpus: Corpus) -> list[list[Any]]:
        return self._infer(self.layout.engine.Tagger.labels, corpus, self.classes)

    def span_table(self, scheme: str, suffix: bool, outside: Any) -> SpanTable:
        if (key := repr((scheme, suffix, outside))) not in self._span_tables:
            remedy = 'for runs of plain labels, pass scheme="runs"'
            reading = Scheme.of(self.classes, scheme, remedy, suffix=suffix, outside=outside)
            self._span_tables[key] = SpanTable.of(reading)
        return self._span_tables[key]

    def spans(self, corpus: Corpus, table: SpanTable, threshold: float) -> list[list[Span]]:
        found = self._infer(self.layout.engine.Tagger.spans, corpus, table, threshold, Span)
        return list(map(without_overlaps, found)) if threshold else found

    def marginals(self, corpus: Corpus) -> Floats:
        if self.layout.form is Form.SAMPLE:
            scores = self._scores(corpus)
            shares = np.exp(scores - scores.max(axis=1, keepdims=True))
            return shares / shares.sum(axis=1, keepdims=True)
        rows = np.empty((corpus.n_positions, self.layout.k))
        self._infer(self.layout.engine.Tagger.marginals, corpus, rows)
        return rows

    def potentials(
        self, corpus: Corpus, n_jobs: int | None = 1
    ) -> tuple[Potentials, Floats | None]:
        """Compute the scores of a corpus and, for an MEMM, the normalisers folded into them."""
        layout, k, lengths = self.layout, self.layout.k, np.diff(corpus.offsets)
        scores, tables = np.empty((corpus.n_positions, k)), None
        if layout.n_tables > 1:
            n_edges = corpus.n_positions - int(np.count_nonzero(lengths))
            require_memory(
                8 * n_edges * k * k, "a table per edge", "pass fewer or shorter sequences"
            )
            tables = np.empty((n_edges, k, k))
        normalisers = np.zeros_like(scores) if layout.normalises_locally else None
        outputs = scores, tables, normalisers
        self._infer(layout.engine.Tagger.potentials, corpus, layout.normalises_locally, *outputs)
        plain, start, end = layout.chain_weights(self.weights)
        if layout.normalises_locally:  # the scores hold them already
            start = end = np.zeros(k)
        transitions = plain if tables is None else tables
        return Potentials(scores, transitions, start, end, corpus.offsets, n_jobs), normalisers

    def chain(self, corpus: Corpus, n_jobs: int | None) -> Chain:
        potentials, normalisers = self.potentials(corpus, n_jobs)
        chain = chain_of(potentials, single=False)
        return chain if normalisers is None else LocalChain.of(chain, normalisers)

    def nbest(self, corpus: Corpus, n: int) -> list[list[Decoding]]:
        """Find each sequence's best labellings, scored by their log probabilities."""
        potentials, _ = self.potentials(corpus)
        return potentials.likeliest(
            n, lambda _, path: [self.classes[i] for i in path.tolist()], corpus.numbers
        )

    def transfer(self, schema: Schema, classes: list[Any], layout: Layout) -> Floats:
        """Lay these weights out for another model, matching attributes and labels by name."""
        weights = layout.zeros()
        attribute_of, label_of = schema.find(self.schema), find_labels(self.classes, classes)
        attributes, labels, values = self.layout.state_weights(self.weights)
        layout.places.write(
            weights, layout.width, attribute_of[attributes], label_of[labels], values
        )
        old = np.flatnonzero(label_of >= 0)
        new = label_of[old]
        if layout.n_tables or layout.n_free:  # the end row is also MaxEnt's intercept
            layout.end(weights)[new] = self.layout.end(self.weights)[old]
        if not layout.n_tables:
            return weights

        table_of = {attribute: 1 + i for i, attribute in enumerate(layout.edges.tolist())}
        tables = np.array(
            [0, *(table_of.get(a, -1) for a in attribute_of[self.layout.edges].tolist())]
        )
        old_tables = np.flatnonzero(tables >= 0)
        new_tables = tables[old_tables]
        ours = self.layout.tables(self.weights), self.layout.starts(self.weights)
        layout.tables(weights)[np.ix_(new_tables, new, new)] = ours[0][np.ix_(old_tables, old, old)]
        layout.starts(weights)[np.ix_(new_tables, new)] = ours[1][np.ix_(old_tables, old)]
        weights *= layout.is_weight()
        return weights

    @staticmethod
    def from_weights(given: Weights, form: Form) -> LinearModel:
        attributes, labels = given.attributes.astype(np.int32), given.labels.astype(np.int32)
        layout = Layout.holding(given._replace(attributes=attributes, labels=labels), form)
        weights, values = layout.zeros(), np.array(given.values, np.float64)
        layout.places.write(weights, layout.width, attributes, labels, values)
        layout.tables(weights)[:] = given.tables
        layout.starts(weights)[:] = given.starts
        layout.end(weights)[:] = given.end
        return LinearModel(given.schema, given.classes, layout, weights)

    def to_weights(self) -> Weights:
        """Convert the model to plain arrays, without the state weights that are 0."""
        layout, weights = self.layout, self.weights
        states = layout.state_weights(weights)
        chain = layout.tables(weights), layout.edges, layout.starts(weights), layout.end(weights)
        return Weights._make((self.schema, self.classes, *states, *chain, layout.forbidden))

    def compacted(self) -> LinearModel:
        """Drop the weights that are 0, as saving does, so that a loaded model rounds alike."""
        states = self.weights[self.layout.head_rows * self.layout.width :]
        if np.count_nonzero(states) == self.layout.n_state_weights:
            return self
        return self.from_weights(self.to_weights(), self.layout.form)
