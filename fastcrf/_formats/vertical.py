"""Vertical files, as CWB and Sketch Engine have them: rows of tokens between lines of XML."""

import html
import re

from fastcrf._formats.lines import Input, Row, most

ELEMENT = re.compile(r"<(/?)([^\W\d][\w.:-]*+)( [^<>\t]*+)?/?>\s*|<[?!].*>\s*")  # alone on its line

_SUFFIXES = (".vert", ".vrt")
_SENTENCES = {"s", "sent", "sentence"}
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#[0-9]{1,7}|#x[0-9a-fA-F]{1,6});")


def has_rows(file: Input) -> bool:
    """Tell a vertical file from XML, by its name or by the tabs between its columns."""
    if file.suffix in _SUFFIXES:
        return True
    start = file.binary(peeks=True).read(1 << 12)  # as bytes, since XML may declare any encoding
    lines = [x.strip() for x in start.splitlines() if x.strip() and x.strip()[:1] != b"<"]
    return most(b"\t" in line and b"</" not in line for line in lines)


def is_vertical(file: Input, lines: list[str]) -> bool:
    has_ends = any(line.startswith(("</", "<?xml")) for line in lines) or file.suffix in _SUFFIXES
    return has_ends and any(map(ELEMENT.fullmatch, lines[:1]))


def unescaped(row: Row) -> Row:
    return tuple(_ENTITY.sub(lambda match: html.unescape(match[0]), cell) for cell in row)


class Elements:
    """Tells which tags end a sentence: all but those inside the element of one.

    That element is <s> or <sentence>, or else any outermost one that holds tokens itself.
    """

    def __init__(self, head: list[str]) -> None:
        self._is_inside, opened, around = False, list[str](), dict[str, set[str]]()
        for tag in map(ELEMENT.fullmatch, head):
            if tag is None and opened:
                around.setdefault(opened[-1], set()).update(set(opened) - {opened[-1]})
            elif tag and tag[2] and not tag[0].rstrip().endswith("/>"):
                opened = opened[:-1] if tag[1] else [*opened, tag[2]]
        self._names = _SENTENCES.intersection([*around, *set().union(*around.values())]) or {
            name for name, outer in around.items() if outer.isdisjoint(around)
        }

    def ends_sentence(self, tag: re.Match[str]) -> bool:
        if not tag[2] or tag[0].rstrip().endswith("/>"):
            return False
        if tag[2] in self._names:
            self._is_inside = not tag[1]
            return True
        return not self._is_inside
