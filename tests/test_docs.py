"""The examples in the docs and docstrings run, and print what they show."""

import doctest
import re
from pathlib import Path

import pytest

import fastcrf

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if ">>>" in page.read_text("utf-8")
]


def check(text, name, names):
    examples = doctest.DocTestParser().get_doctest(text, names, name, name, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(
        examples
    )
    assert attempted
    assert not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check(re.sub(r"(?m)^```.*$", "", page.read_text("utf-8")), page.name, {})


@pytest.mark.parametrize(
    "name", [n for n in fastcrf.__all__ if ">>>" in getattr(fastcrf, n).__doc__]
)
def test_docstring(name):
    check(getattr(fastcrf, name).__doc__, name, vars(fastcrf).copy())
