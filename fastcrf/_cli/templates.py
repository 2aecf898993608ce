"""The template that `train`'s flags name."""

import argparse
import os
import re

from fastcrf._features.templates.compiled import CompiledTemplate
from fastcrf._features.templates.resources import Resources
from fastcrf._features.templates.template import BUILT_IN, Template
from fastcrf._formats.lines import read_lines
from fastcrf._formats.vectors import read_vectors

_ONLY_WAPITI = re.compile(r"^[ub*]|%[tmXTM]\[|%x\[(@| |.*, )", re.MULTILINE)


def from_flags(options: argparse.Namespace, has_transitions: bool) -> CompiledTemplate:
    own = _named(options)
    if has_transitions:
        return own
    return CompiledTemplate(_without_transitions(own.text, own.dialect), own.dialect, own.resources)


def _named(options: argparse.Namespace) -> CompiledTemplate:
    name = options.template or "words"
    if name not in BUILT_IN and not os.path.exists(name):
        raise ValueError(f"--template is {', '.join(BUILT_IN)} or a file, and there is no {name}")
    if name in BUILT_IN:
        if options.dialect or options.lexicon or options.vectors:
            raise ValueError("--dialect, --lexicon and --vectors go with a --template file")
        return CompiledTemplate(Template(name).text)
    text = "\n".join(line for _, line in read_lines(name, "utf-8"))
    lexicons = dict(_lexicon(flag, options.encoding) for flag in options.lexicon or ())
    vectors = read_vectors(options.vectors, options.encoding) if options.vectors else None
    resources, errors = Resources.of(lexicons, vectors), {}
    for dialect in [options.dialect] if options.dialect else ["fastcrf", "wapiti"]:
        try:
            return CompiledTemplate(text, dialect, resources)
        except ValueError as error:
            errors[dialect] = error
    meant = options.dialect or ("wapiti" if _ONLY_WAPITI.search(text) else "fastcrf")
    raise ValueError(f"{name}: {errors[meant]}")


def _lexicon(flag: str, encoding: str) -> tuple[str, list[str]]:
    name, _, path = flag.partition("=")
    if not path:
        raise ValueError(f"--lexicon takes NAME=FILE, not {flag!r}")
    return name, [line for _, line in read_lines(path, encoding)]


def _without_transitions(text: str, dialect: str) -> str:
    """The lines that weigh a label alone."""
    if dialect == "wapiti":
        return re.sub(r"(?m)^[ \t]*\*", "u*", re.sub(r"(?m)^[ \t]*[bB].*", "", text))
    return "\n".join(line for line in text.split("\n") if not line.lstrip().startswith("B"))
