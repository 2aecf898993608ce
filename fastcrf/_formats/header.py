"""Notice a first row that holds the names of the columns."""

import re

from fastcrf._formats.cells import Row

_LONG_FILE = 50  # rows
_MANY_LABELS = 1000
_HEADINGS = re.compile(
    "id|words?|tokens?|form|text|lemma|labels?|tags?|[ux]?pos|chunks?|ner|entity|sentence|sent",
    re.IGNORECASE,
)


def skip_it(number: int) -> str:
    return f"pass over it with --skip {number} or skip={number}"


def has_usual_names(row: Row) -> bool:
    """Such as word,tag. An empty token before the label NER is no header."""
    first_words = (re.split("[ _-]", cell)[0] for cell in row if cell)
    return len(row) > 1 and all(row[:2]) and all(map(_HEADINGS.fullmatch, first_words))


class PossibleHeader:
    """Other names show only at the end: no other row of a long file has the first one's label."""

    def __init__(self, label_column: int | None) -> None:
        self.is_suspected = label_column is not None
        self.number = 0  # the line of the first row
        self._column = label_column or 0
        self._label = ""
        self._others: set[str] = set()
        self._n_rows = 0

    def observe(self, number: int, row: Row) -> None:
        label = row[self._column]
        if not self.number:
            self.number, self._label = number, label
        elif label == self._label or len(self._others) > _MANY_LABELS:
            self.is_suspected = False
        else:
            self._others.add(label)
            self._n_rows += 1

    def warning(self) -> str | None:
        if not self.is_suspected or self._n_rows < max(_LONG_FILE, 10 * len(self._others)):
            return None
        return (
            f"the label {self._label!r:.40} occurs nowhere else; if the row holds column names, "
            + skip_it(self.number)
        )
