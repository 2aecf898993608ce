"""Parse Wapiti's patterns into the lines of a template. See docs/switching.md."""

import re

from fastcrf._features.templates.byte_regex import ByteRegex
from fastcrf._features.templates.language import Function, Line, Macro, parts_of

PADDING = [f"_x-{n}" for n in "#4321"] + [f"_x+{n}" for n in "1234#"]

# A * line weighs both a label and a pair, so it becomes two. Wapiti's names never begin so.
TWIN = "B"

_FARTHEST = 1 << 30
_MACRO = re.compile(
    r"%([xtmXTM])\[(@?)\s*+([-+]?)(0[0-7]{0,10}|[1-9][0-9]{0,9}),\s*+\+?([0-9]{1,6})"
    r'(?:,"((?:[^"\\]|\\.)*+)")?\]'
)
_USAGE = 'Wapiti\'s macros are %x[row,col], %t[row,col,"re"] and %m[row,col,"re"]'


def parse_line(line: str) -> list[Line]:
    line = line.partition("#")[0].rstrip(" \t\v\f")
    kind = line[0].lower()
    if kind not in ("u", "b", "*"):
        raise ValueError("a pattern starts with u, b, * or #")
    parts = parts_of(kind + line[1:], _MACRO, _macro, _USAGE)
    if kind != "*":
        return [Line(line, parts, is_edge=kind == "b")]
    twin = [f"{TWIN}{parts[0]}", *parts[1:]]
    return [Line(line, parts, is_edge=False), Line(line, twin, is_edge=True)]


def byte_regex(function: Function) -> ByteRegex:
    pattern = function.argument.encode("utf-8", "surrogateescape")
    return ByteRegex(pattern, gives_match=function.name == "%m")


def _macro(match: re.Match[str]) -> Macro:
    letter, at, sign, digits, column, regex = match.groups()
    if (letter in "xX") != (regex is None):
        raise ValueError(f"{match[0]:.60} is no macro; {_USAGE}")
    functions = [] if regex is None else [Function(f"%{letter.lower()}", regex)]
    if functions:
        byte_regex(functions[0])  # so that a mistake is reported with its line
    if letter.isupper():
        functions.append(Function("lower_bytes"))
    distance = min(int(digits, 8 if digits[0] == "0" else 10), _FARTHEST)  # as C reads a number
    return Macro(-distance if sign == "-" else distance, int(column), tuple(functions), bool(at))
