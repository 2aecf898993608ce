"""Feature templates: CRF++'s language, with more macros."""

from __future__ import annotations

import importlib.resources
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastcrf._features.names import Vocabulary
from fastcrf._features.plan import Line, Macro, Plan
from fastcrf._features.tokens import Tokens
from fastcrf._limits import MAX_MACROS, MAX_REACH, MAX_TEMPLATE_CHARACTERS, MAX_TEMPLATE_LINES

BUILT_IN = ("words", "characters")

_MACRO = re.compile(r"%([a-z.]+)\[([-+]?[0-9]{1,6}),([0-9]{1,6})(?:,([0-9]{1,6}))?\]")
_FUNCTIONS = {"lower": 0, "shape": 0, "prefix": 1, "suffix": 1}  # and how many lengths each takes
_USAGE = (
    "the macros are %x[row,col], %lower[row,col], %shape[row,col], %prefix[row,col,n] and "
    "%suffix[row,col,n], without spaces"
)


class Template:
    """Rules that turn tokens into attributes, in compiled code.

    Each line makes one attribute at each position: the whole line, with its macros filled in. One
    that starts with ``U`` weighs the label there, and one with ``B`` the pair (previous, label).
    A bare ``B`` is the plain transition table. Lines that start with ``#`` are comments. After a
    line ``@characters``, a str is a sequence of its characters.

    Parameters
    ----------
    text : str
        The lines, or the name of a built-in template: "words" or "characters".
        ``%x[row,col]`` is column `col` of the token `row` places away. ``%lower[row,col]``,
        ``%shape[row,col]``, ``%prefix[row,col,n]`` and ``%suffix[row,col,n]`` are functions of it,
        and may be chained, as in ``%lower.suffix[0,0,3]``.

    Attributes
    ----------
    text : str
        The lines.

    Examples
    --------
    >>> Template("U0:%lower[0,0]\\nU1:%shape[-1,0]\\nB").expand(["McCoy", "Left"])
    [['U0:mccoy', 'U1:_B-1'], ['U0:left', 'U1:XxXx']]
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise ValueError(f"a template is made from its text, a str, not {text!r:.60}")
        if text in BUILT_IN:
            text = (importlib.resources.files(__package__) / f"{text}.template").read_text("utf-8")
        if re.fullmatch(r"[^%\n]*[./\\][^%\n]*", text):
            raise ValueError(f"{text!r:.60} looks like a path; pass the text of the file")
        if len(text) > MAX_TEMPLATE_CHARACTERS:
            raise ValueError(f"the template has more than {MAX_TEMPLATE_CHARACTERS:,} characters")
        self._text, self._splits_strings, lines = text, False, []
        for number, line in enumerate(re.split("\r\n?|\n", text.removeprefix("\ufeff")), 1):
            if line.strip() == "@characters":
                self._splits_strings = True
            elif (line := line.lstrip()) and not line.startswith("#"):
                try:
                    lines.append(_parse(line))
                except ValueError as error:
                    raise ValueError(f"template line {number}, {line!r:.60}: {error}") from None
        if not 1 <= len(lines) <= MAX_TEMPLATE_LINES:
            raise ValueError(f"a template needs 1 to {MAX_TEMPLATE_LINES:,} U or B lines")

        # The name of the line that stands for the plain transitions, which need no attribute.
        self._plain = next((str(x[0]) for x in lines if _is_edge(x) and len(x) == 1), None)
        if self._plain is not None:
            lines.remove([self._plain])
        self._plan, self._is_edge = Plan(lines), np.array(list(map(_is_edge, lines)), bool)
        self._width = 1 + max(self._plan.columns, default=0)  # the columns that a token needs

    @property
    def text(self) -> str:
        return self._text

    def expand(self, tokens: Iterable[Any]) -> list[list[str]]:
        """Show the attributes that one sequence gets. Models do not need this.

        Parameters
        ----------
        tokens : iterable
            Strings, or tuples of them.

        Returns
        -------
        list of lists of str
            For each token, its attribute for each line but the bare ``B``.
        """
        read, vocabulary = Tokens(self._plan.columns), Vocabulary()
        n = read.read(list(tokens), 0)
        numbers = self._plan.run(read, np.array([0, n]), vocabulary, True)
        names = vocabulary.names.to_strings()
        return [[names[i] for i in row] for row in numbers.reshape(n, len(self._is_edge)).tolist()]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Template) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"Template({self.text!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Template, (self.text,)


def as_template(option: object) -> Template | None:
    if option is None or isinstance(option, Template):
        return option
    if not isinstance(option, str) or option not in BUILT_IN:
        raise ValueError(
            f'template must be "words", "characters" or a Template(text), not {option!r:.60}'
        )
    return Template(option)


def _is_edge(line: Line) -> bool:
    return str(line[0]).startswith("B")


def _parse(line: str) -> Line:
    if line[0] not in "UB":
        raise ValueError("a line starts with U, B or #")
    parts: Line = []
    done = 0
    while (at := line.find("%", done)) >= 0:
        if (match := _MACRO.match(line, at)) is None:
            raise ValueError(f"{line[at:]!r:.30} is no macro; {_USAGE}")
        parts += [line[done:at], _macro(match)]
        done = match.end()
    if len(parts) > 2 * MAX_MACROS:
        raise ValueError(f"it has more than {MAX_MACROS} macros")
    return [part for part in [*parts, line[done:]] if part]


def _macro(match: re.Match[str]) -> Macro:
    names, row, column, n = match.groups()
    functions = () if names == "x" else tuple(names.split("."))
    known = _FUNCTIONS.keys() >= set(functions) and len(set(functions)) == len(functions)
    if not known or sum(map(_FUNCTIONS.__getitem__, functions)) != (n is not None):
        raise ValueError(f"{match[0]} is no macro; {_USAGE}")
    if abs(int(row)) > MAX_REACH or (n is not None and not int(n)):
        raise ValueError(f"in {match[0]}, row must be within ±{MAX_REACH}, and n at least 1")
    return Macro(int(row), int(column), functions, int(n or 0))
