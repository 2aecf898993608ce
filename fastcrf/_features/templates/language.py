"""Parse the text of a template into lines of literals and macros. See docs/templates.md."""

import re
from typing import NamedTuple

from fastcrf._core.limits import MAX_MACROS, MAX_REACH, MAX_TEMPLATE_CHARACTERS, MAX_TEMPLATE_LINES

_MACRO = re.compile(r"%([a-z.]+)\[([-+]?[0-9]{1,6}),([0-9]{1,6})(?:,([0-9]{1,6}))?\]")
_FUNCTIONS = {"lower": 0, "shape": 0, "prefix": 1, "suffix": 1}  # and how many lengths each takes
_USAGE = (
    "the macros are %x[row,col], %lower[row,col], %shape[row,col], %prefix[row,col,n] and "
    "%suffix[row,col,n], without spaces"
)


class Macro(NamedTuple):
    row: int
    column: int
    functions: tuple[str, ...]  # of `spelling`, applied from left to right
    n: int


Line = list[str | Macro]


def parse(text: str) -> tuple[list[Line], bool]:
    """The U and B lines, and whether there is a line `@characters`."""
    if len(text) > MAX_TEMPLATE_CHARACTERS:
        raise ValueError(f"the template has more than {MAX_TEMPLATE_CHARACTERS:,} characters")
    lines, splits_strings = [], False
    for number, line in enumerate(re.split("\r\n?|\n", text.removeprefix("\ufeff")), 1):
        if line.strip() == "@characters":
            splits_strings = True
        elif (line := line.lstrip()) and not line.startswith("#"):
            try:
                lines.append(_parse_line(line))
            except ValueError as error:
                raise ValueError(f"template line {number}, {line!r:.60}: {error}") from None
    if not 1 <= len(lines) <= MAX_TEMPLATE_LINES:
        raise ValueError(f"a template needs 1 to {MAX_TEMPLATE_LINES:,} U or B lines")
    return lines, splits_strings


def is_edge(line: Line) -> bool:
    """Whether its attribute weighs a pair of labels."""
    return str(line[0]).startswith("B")


def _parse_line(line: str) -> Line:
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
