"""Find the rows that name a table's columns, and the columns that only number its rows."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fastcrf._formats.comments import are_span_tags, is_span_tag
from fastcrf._formats.lines import Row, most

# The last of these is HIPE's.
LABEL_NAMES = "label labels tag tags ner ner_tag ner_tags entity ne-coarse-lit".split()  # noqa: SIM905

_LABEL = re.compile("|".join(LABEL_NAMES))
_TOKEN = re.compile("words?|tokens?|form|text")
_SENTENCE = re.compile(r"sent(ence)?[ _.-]*(ids?|idx|index|no|num|number|#)?")
_USUAL = re.compile(
    r"(id|words?|tokens?|form|text|lemma|labels?|tags?|[ux]?pos|chunks?|ner|entity|sentence|sent)"
    r"([ _-].*)?"
)
_WORD_FOR_WORD = re.compile(
    "words?|tokens?|wort|woord|ord|mots?|palabras?|palavras?|parola|sana|szó|słowo|slovo|kelime"
    "|kata|слово|токен|λέξη|كلمة|מילה|शब्द|词|詞|单词|词语|単語|단어"
)
_MANY_LABELS = 1000
_FEW, _VERY_FEW = 1 / 5, 1 / 100
_NEW_WORDS = 0.75  # at least this share of words differ from the one before


class Roles(NamedTuple):
    """The columns that hold a file's tokens, its labels and its sentence ids."""

    token: int | None = None
    label: int | None = None
    sentence: int | None = None


def names_of(row: Row) -> Row:
    return tuple(cell.strip('"').lower() for cell in row)


def named_roles(row: Row) -> Roles:
    token, label, sentence = (
        [i for i, name in enumerate(names_of(row)) if pattern.fullmatch(name)]
        for pattern in (_TOKEN, _LABEL, _SENTENCE)
    )
    # In text,word,tag the word is the token, and the text is its whole sentence.
    token.sort(key=lambda i: names_of(row)[i] == "text")
    return Roles(
        token[0] if token else None,
        label[-1] if label else None,
        sentence[-1] if sentence and token else None,
    )


def has_usual_names(row: Row) -> bool:
    """Tell whether a row is such as word,tag. An empty token before the label NER is not."""
    token, label, sentence = named_roles(row)
    if token is not None and (label, sentence) != (None, None):
        return not is_span_tag(row[-1])
    names = filter(None, names_of(row))
    return len(row) > 1 and all(row[:2]) and all(map(_USUAL.fullmatch, names))


def ends_in_notes(row: Row) -> bool:
    """Tell whether a row is such as word,tag,notes."""
    token, label, _ = named_roles(row)
    is_named = token is not None and label is not None and not is_span_tag(row[-1])
    return is_named and not _USUAL.fullmatch(names_of(row)[-1]) and label != len(row) - 1


def is_unlike_data(row: Row, rows: list[Row]) -> bool:
    """Tell whether the label that a row would have is that of none of the other rows."""
    token, label, _ = named_roles(row)
    at = len(row) - 1 if label is None else label
    if at == token:  # the file has no labels, and "word" may well be among its words
        return True
    alike = (own for own in rows if own[at : at + 1] == row[at : at + 1])
    is_header = (names_of(own) == names_of(row) or has_usual_names(own) for own in alike)
    return not is_span_tag(row[at]) and all(is_header)


def is_id(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _runs(column: Sequence[str]) -> list[str]:
    """List the value of each run of equal cells. An id may be on only the first row of its run."""
    return [value for value, _ in itertools.groupby(filter(None, column))]


def _counts_tokens(column: Sequence[str]) -> bool:
    steps = [(a, b) for a, b in itertools.pairwise(column) if b != column[0]]
    are_numbers = all(re.fullmatch("[0-9]{1,9}", cell) for cell in column)
    counts_up = are_numbers and all(int(b) == int(a) + 1 for a, b in steps)
    return bool(steps) and counts_up and int(column[0]) <= 1


def _quotes_sentences(column: Row, words: Row) -> bool:
    """Tell whether a column holds the text of each word's sentence, as in text,word,tag."""
    are_parts = (a in b and a != b for a, b in zip(words, column, strict=True) if b)
    return most(are_parts) and len(_runs(column)) <= _NEW_WORDS * len(words)


def roles_of(names: Row | None, rows: list[Row], n_blocks: int, labelled: bool) -> Roles:
    """Complete a header's roles. Ids stand before the words, and count up or come in runs."""
    named, columns, token, ids = named_roles(names or ()), list(zip(*rows, strict=True)), 0, None
    while token < (len(columns) - 1 - labelled if named.token is None or not rows else named.token):
        runs = _runs(columns[token])
        are_ids = 0 < len(set(runs)) == len(runs) < len(rows) and all(map(is_id, runs))
        are_texts = most(" " in own for own in runs) and _quotes_sentences(*columns[token:][:2])
        if are_ids or are_texts:
            ids = token
        elif not _counts_tokens(columns[token]):
            break
        token += 1
    if named.token is not None:
        token = named.token
        texts = (i for i, own in enumerate(columns) if _quotes_sentences(own, columns[token]))
        ids = next((i for i in texts if i != named.label), ids)
    elif ids is not None and len(_runs(columns[token])) <= _NEW_WORDS * len(rows):
        token, ids = int(_counts_tokens(columns[0])), None  # no words follow, so those are data
    # Where blank rows cut finer than the ids do, the ids are those of documents.
    if named.sentence is None and ids is not None and len(_runs(columns[ids])) >= n_blocks:
        return Roles(token, named.label, ids)
    return named._replace(token=token)


def _case(text: str) -> tuple[bool, bool]:
    return text.islower(), text.isupper()


class LoneRows:
    """Finds a header of other names, as in another language: no other row has its label."""

    def __init__(self, column: int) -> None:
        self.column, self._counts = column, Counter[str]()
        self._lone: dict[str, tuple[int, Row]] = {}  # by label, the first line and its row
        self.shared: set[str] = set()  # the labels of unlike rows, which need not be observed

    def observe(self, number: int, row: Row) -> None:
        if len(self._lone) < _MANY_LABELS:
            self._counts[label := row[self.column]] += 1
            if self._lone.setdefault(label, (number, row))[1] != row:
                self.shared.add(label)

    def refusal(self, n_rows: int) -> tuple[int, str] | None:
        """Return the line of such a header and what to say, once all rows have been observed."""
        can_tell = 1 < len(self._lone) < _MANY_LABELS
        for label, (number, row) in self._lone.items():
            if can_tell and label not in self.shared and self._seems_names(row, n_rows):
                return number, (
                    f"no other row has the label of {row!r:.60}; if it holds column names, remove "
                    "it, or pass over a first line with --skip 1 or skip=1; if it is a token, use "
                    "--no-header or header=False"
                )
        return None

    def _seems_names(self, row: Row, n_rows: int) -> bool:
        label, counts = row[self.column], self._counts
        others, is_first = counts.keys() - {label}, label == next(iter(counts))
        is_mark = row[0].startswith(("<", "[")) or row[0] == label  # such as <s>, or BOS BOS
        if is_mark or is_span_tag(label) or not label[:1].isalnum():
            return False
        if are_span_tags(others):
            return is_first or (len(label) > 3 and label.isalpha())
        # Names are all in one case, as a word and its rare tag, such as Oh INTJ, are not.
        is_uniform = len({_case(cell) for cell in row if cell}) == 1
        # The share of rows with a label of their own is the chance that a token has one.
        share = (counts[label] + sum(counts[x] == 1 for x in others)) / n_rows
        if any(map(_WORD_FOR_WORD.fullmatch, names_of(row))) and label.isalpha():
            is_usual = _USUAL.fullmatch(label.lower()) is not None
            return is_usual or (is_uniform and (is_first or share <= _FEW))
        if len(others) > 1 and _case(label) not in set(map(_case, others)):
            stands_out = share <= _FEW or (is_uniform and counts[label] == 1)
        else:
            stands_out = is_uniform and share <= _VERY_FEW
        return is_first and label[0].isalpha() and stands_out
