"""What `train` says when the columns do not look as the user will have meant them."""

import argparse
import warnings
from typing import Any

from fastcrf._cli.columns import Reading
from fastcrf._cli.corpus import CorpusFile
from fastcrf._core.files import name_of
from fastcrf._core.progress import say
from fastcrf._features.templates.template import BUILT_IN
from fastcrf._formats.cells import Row
from fastcrf._formats.comments import are_span_tags

_ENOUGH_ROWS = 2000
_FEW_LABELS = 50
_WORDS_PER_ROW = 0.15  # so many rows of running text have at least this share of distinct words


class LabelCheck:
    """Refuses a file whose supposed labels are none, before a model of them fills the memory."""

    def __init__(self, file: CorpusFile, options: argparse.Namespace) -> None:
        self._name, self._reading = name_of(file.source), file.reading
        self._is_default = file.reading.format == "columns" and options.label_column is None
        self._is_quiet = options.quiet
        self._rows: list[Row] = []
        self._lacks_key = file.reading.has_pairs

    def observe(self, rows: list[Row]) -> None:
        if self._lacks_key:
            at, mark = self._reading.label or 0, f"|{self._reading.key}="
            self._lacks_key = not any(mark in f"|{row[at]}" for row in rows)
        if self._is_default:
            self._rows += rows[: _ENOUGH_ROWS - len(self._rows)]
            if len(self._rows) == _ENOUGH_ROWS:
                self._require_labels_last()

    def conclude(self) -> None:
        if self._lacks_key:
            raise ValueError(f"no token of {self._name} has {self._reading.key}= in that column")
        self._require_labels_last()

    def _require_labels_last(self) -> None:
        rows, self._rows, self._is_default = self._rows, [], False
        if not rows:
            return
        columns = [set(column) for column in zip(*rows, strict=True)]
        firsts, lasts = columns[0], columns[-1]
        are_ids = self._reading.sentence == 0 or all(any(map(str.isdigit, x)) for x in firsts)
        if are_ids and len(columns) > 2:
            firsts = columns[1]
        if are_span_tags(lasts):
            return
        tagged = [i for i, column in enumerate(columns) if are_span_tags(column)]
        most = max(_FEW_LABELS, _WORDS_PER_ROW * len(rows), 4 * len(firsts))
        if len(lasts) > (len(columns[0]) if 0 in tagged else most):
            raise ValueError(
                f"{self._name} has {len(lasts):,} labels in {len(rows):,} rows, but only "
                f"{len(firsts)} tokens; if the label comes first, use --label-column 0, and if it "
                "does come last, --label-column -1"
            )
        if tagged and not self._is_quiet:
            say(
                f"Note: the label is the last column of {self._name}, but column {tagged[0]} holds "
                f"span tags. To learn those, use --label-column {tagged[0]}"
            )


def advise(x: list[Any], labels: list[Any], reading: Reading, options: argparse.Namespace) -> None:
    """Show the first sentence as the model saw it, which gives a wrong column away."""
    if len(x) > 3 and all(isinstance(token, str) and token.isdecimal() for token in x):
        remedy = "if they are ids, use --sentence-column or --columns"
        warnings.warn(f"the first sentence's tokens are all numbers; {remedy}", stacklevel=1)
    if options.quiet:
        return
    say(f"Read tokens {x[:4]!r:.70} with labels {labels[:4]!r:.50}")
    has_own_columns = reading.format == "columns" or options.columns is not None
    is_built_in = options.model != "hmm" and options.template in (None, *BUILT_IN)
    if has_own_columns and is_built_in and (unused := reading.columns[1:]):
        say(
            f"Note: the {options.template or 'words'} template leaves column(s) "
            f"{', '.join(map(str, unused))} unused. To use column {unused[0]}, give --template a "
            "file with a line such as Upos:%x[0,1]"
        )
