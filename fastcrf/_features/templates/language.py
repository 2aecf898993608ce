"""Parse the text of a template into lines of literals and macros. See docs/templates.md."""

import re
from collections.abc import Callable
from typing import NamedTuple

from fastcrf._core.limits import MAX_MACROS, MAX_REACH, MAX_TEMPLATE_CHARACTERS, MAX_TEMPLATE_LINES

_MACRO = re.compile(
    r"%([a-z.]+)\[([-+]?[0-9]{1,6}),([0-9]{1,6})"
    r'(?:,(?:(?P<n>[0-9]{1,6})|"(?P<regex>(?:[^"\\]|\\.)*+)"|(?P<name>[^\W\d][\w-]*+)))?\]'
)
_ARGUMENTS = {  # the group of _MACRO that each function needs
    "lower": None,
    "shape": None,
    "prefix": "n",
    "suffix": "n",
    "test": "regex",
    "match": "regex",
    "lexicon": "name",
    "listed": "name",
    "vector": None,
}
_USAGE = (
    "the macros are %x[row,col], %lower[row,col], %shape[row,col], %prefix[row,col,n], "
    '%suffix[row,col,n], %test[row,col,"re"], %match[row,col,"re"], %lexicon[row,col,name], '
    "%listed[row,col,name] and %vector[row,col], without spaces"
)


class Function(NamedTuple):
    name: str
    argument: str = ""


class Macro(NamedTuple):
    row: int
    column: int
    functions: tuple[Function, ...]  # applied from left to right
    is_absolute: bool = False  # whether the row counts from an end of the sequence

    def ends_in(self, name: str) -> bool:
        return bool(self.functions) and self.functions[-1].name == name


class Line(NamedTuple):
    text: str
    parts: list[str | Macro]
    is_edge: bool  # whether its attribute weighs a pair of labels


def parse_lines(text: str, parse_line: Callable[[str], list[Line]]) -> list[Line]:
    """Parse each line that is not blank or a comment, with a dialect's `parse_line`."""
    if len(text) > MAX_TEMPLATE_CHARACTERS:
        raise ValueError(f"the template has more than {MAX_TEMPLATE_CHARACTERS:,} characters")
    lines = []
    for number, line in enumerate(_split(text), 1):
        if (line := line.lstrip()) and not line.startswith("#"):
            try:
                lines += parse_line(line)
            except ValueError as error:
                raise ValueError(f"template line {number}, {line!r:.60}: {error}") from None
        if len(lines) > MAX_TEMPLATE_LINES:
            break
    if not 1 <= len(lines) <= MAX_TEMPLATE_LINES:
        raise ValueError(f"a template needs 1 to {MAX_TEMPLATE_LINES:,} U or B lines")
    return lines


def _split(text: str) -> list[str]:
    return re.split("\r\n?|\n", text.removeprefix("\ufeff"))


def has_directive(text: str, directive: str) -> bool:
    return directive in map(str.strip, _split(text))


def parts_of(
    line: str, pattern: re.Pattern[str], macro: Callable[[re.Match[str]], Macro], usage: str
) -> list[str | Macro]:
    """Split a line into its literals and macros. Every % begins a macro."""
    parts: list[str | Macro] = []
    done = 0
    while (at := line.find("%", done)) >= 0:
        if (match := pattern.match(line, at)) is None:
            raise ValueError(f"{line[at:]!r:.30} is no macro; {usage}")
        parts += [line[done:at], macro(match)]
        done = match.end()
        if len(parts) > 2 * MAX_MACROS:
            raise ValueError(f"it has more than {MAX_MACROS} macros")
    return [part for part in [*parts, line[done:]] if part]


def parse_line(line: str) -> list[Line]:
    if line.strip() in ("@characters", "@documents"):
        return []
    if line[0] not in "UB":
        raise ValueError("a line starts with U, B or #")
    parts = parts_of(line, _MACRO, _macro, _USAGE)
    macros = [part for part in parts if isinstance(part, Macro)]
    if any(macro.ends_in("vector") for macro in macros) and (len(macros) > 1 or line[0] == "B"):
        raise ValueError("%vector must be the only macro of a U line")
    return [Line(line, parts, is_edge=line[0] == "B")]


def _macro(match: re.Match[str]) -> Macro:
    names = [] if match[1] == "x" else match[1].split(".")
    row, column = int(match[2]), int(match[3])
    given = {kind: text for kind, text in match.groupdict().items() if text is not None}
    is_known = _ARGUMENTS.keys() >= set(names) and len(set(names)) == len(names)
    if not is_known or [_ARGUMENTS[name] for name in names if _ARGUMENTS[name]] != list(given):
        raise ValueError(f"{match[0]:.60} is no macro; {_USAGE}")
    if {"lexicon", "vector"}.intersection(names[:-1]):
        raise ValueError(f"in {match[0]:.60}, lexicon or vector must be the last function")
    if abs(row) > MAX_REACH or not int(given.get("n", 1)):
        raise ValueError(f"in {match[0]:.60}, row must be within ±{MAX_REACH}, and n at least 1")
    try:
        re.compile(given.get("regex", ""))
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"its regular expression is wrong: {error}") from None
    functions = (Function(name, given.get(_ARGUMENTS[name] or "", "")) for name in names)
    return Macro(row, column, tuple(functions))
