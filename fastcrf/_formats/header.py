"""Find the rows that hold the names of the columns, and what those names say."""

import re
from collections import Counter
from typing import NamedTuple

from fastcrf._formats.cells import Row
from fastcrf._formats.comments import are_span_tags, is_span_tag

_LABEL_NAMES = ("label", "labels", "tag", "tags", "ner", "ner_tag", "ner_tags", "entity")
_LABEL = re.compile("|".join(_LABEL_NAMES))
_TOKEN = re.compile("words?|tokens?|form|text")
_SENTENCE = re.compile(r"sent(ence)?[ _.-]*(ids?|idx|index|no|num|number|#)?")
_USUAL = re.compile(
    r"(id|words?|tokens?|form|text|lemma|labels?|tags?|[ux]?pos|chunks?|ner|entity|sentence|sent)"
    r"([ _-].*)?"
)

_MANY_LABELS = 1000
# The share of rows that have a label of their own is the chance that a first token does.
_FEW, _VERY_FEW = 1 / 5, 1 / 100


class Roles(NamedTuple):
    """The columns that a file shows to hold its tokens, its labels and its sentence ids."""

    token: int | None = None
    label: int | None = None
    sentence: int | None = None


def skip_it(number: int) -> str:
    return f"pass over it with --skip {number} or skip={number}"


def _names(row: Row) -> Row:
    """Spell a row's cells in one way. Each of several joined files may have brought its BOM."""
    return tuple(cell.strip('\ufeff"').lower() for cell in row)


def _roles(row: Row) -> Roles:
    token, label, sentence = (
        [i for i, name in enumerate(_names(row)) if pattern.fullmatch(name)]
        for pattern in (_TOKEN, _LABEL, _SENTENCE)
    )
    # In text,word,tag the word is the token, and the text is its whole sentence.
    token.sort(key=lambda i: _names(row)[i] == "text")
    return Roles(
        token[0] if token else None,
        label[-1] if label else None,
        sentence[-1] if sentence and token else None,
    )


def _has_usual_names(row: Row) -> bool:
    """Tell whether a row is such as word,tag. An empty token before the label NER is not."""
    token, label, sentence = _roles(row)
    if token is not None and (label, sentence) != (None, None):
        return not is_span_tag(row[-1])
    return len(row) > 1 and all(row[:2]) and all(map(_USUAL.fullmatch, filter(None, _names(row))))


class Headers:
    """A file's header and title lines, which come again wherever another file was joined to it.

    `rows` are the first rows of the file, and `titles` are the lines that the user passed over.
    """

    def __init__(self, rows: list[Row], titles: list[Row], may_have_header: bool) -> None:
        self._rows = rows
        has_header = may_have_header and bool(rows) and self.is_usual(rows[0])
        self.first: Row | None = rows[0] if has_header else None
        self.roles = _roles(rows[0]) if has_header else Roles()
        known = [row for row in titles if row and self._is_unlike_data(row)] + rows[:has_header]
        self._known = set(map(_names, known))
        endings = {row[-1] for row in known}.union(_LABEL_NAMES if may_have_header else ())
        # Only a row that ends in one of these needs a closer look.
        self.endings = {spell(x) for x in endings for spell in (str, str.title, str.upper)}

    def is_known(self, row: Row) -> bool:
        return row[-1] in self.endings and _names(row) in self._known

    def is_usual(self, row: Row) -> bool:
        return _has_usual_names(row) and self._is_unlike_data(row)

    def _is_unlike_data(self, row: Row) -> bool:
        """Tell whether the label that this row would have is that of none of the first rows."""
        token, label, _ = _roles(row)
        at = len(row) - 1 if label is None else label
        if at == token:  # the file has no labels, and "word" may well be among its words
            return True
        alike = (own for own in self._rows if own[at : at + 1] == row[at : at + 1])
        is_header = (_names(own) == _names(row) or _has_usual_names(own) for own in alike)
        return not is_span_tag(row[at]) and all(is_header)


def _spelling(label: str) -> tuple[bool, ...]:
    return label.islower(), label.isupper(), label.isascii(), label[:1].isalpha()


class PossibleHeader:
    """A first row of other names, as in another language. No other row has its label."""

    def __init__(self, label_column: int | None) -> None:
        self.is_suspected = label_column is not None
        self.number = 0  # the line of the first row
        self._column = label_column or 0
        self._row: Row = ()
        self._n_copies = 0
        self._others: Counter[str] = Counter()

    def observe(self, number: int, row: Row) -> None:
        label = row[self._column]
        if not self.number:
            self.number, self._row = number, row
            is_mark = row[0].startswith(("<", "[")) or row[0] == label  # such as <s>, or BOS BOS
            self.is_suspected = bool(label) and not (is_mark or is_span_tag(label))
        if label != self._row[self._column]:
            self._others[label] += 1
            self.is_suspected &= len(self._others) <= _MANY_LABELS
        elif _names(row) == _names(self._row):
            self._n_copies += 1
        else:
            self.is_suspected = False

    def refusal(self) -> str | None:
        """Say why the first row cannot be taken for a token, once all rows have been observed."""
        if not self.is_suspected or not self._others:
            return None
        label, others = self._row[self._column], self._others
        is_stray = label[0].isalnum() and are_span_tags(set(others))
        if not (is_stray or (label[0].isalpha() and self._seems_a_name(label))):
            return None
        return (
            f"no other row has the label {label!r:.40}; if this one holds column names, "
            f"{skip_it(self.number)}, and if it is a token, use --no-header or header=False"
        )

    def _seems_a_name(self, label: str) -> bool:
        """Weigh how the label is spelled against how many rows have a label of their own."""
        others = self._others
        is_unlike = len(others) > 1 and _spelling(label) not in set(map(_spelling, others))
        # Names are all in one case, as a word and its rare tag, such as Oh INTJ, are not.
        is_uniform = len({(cell.islower(), cell.isupper()) for cell in self._row if cell}) == 1
        if is_unlike and is_uniform and self._n_copies == 1:
            return True
        n_lone = self._n_copies + sum(count == 1 for count in others.values())
        if is_unlike or _USUAL.fullmatch(label.lower()):
            return n_lone <= _FEW * others.total()
        return is_uniform and n_lone <= _VERY_FEW * others.total()
