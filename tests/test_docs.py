"""The examples in the docs and docstrings run, and print what they show."""

import doctest
import re
from pathlib import Path

import pytest

import fastcrf

ROOT = Path(__file__).parents[1]
TORCH_PAGE = ROOT / "docs/torch.md"  # it needs large extras, so their own tests run it
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if ">>>" in page.read_text("utf-8") and page != TORCH_PAGE
]


def check(text, name, names):
    examples = doctest.DocTestParser().get_doctest(text, names, name, name, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(
        examples
    )
    assert attempted
    assert not failed


def check_torch_section(heading):
    section = TORCH_PAGE.read_text("utf-8").partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    check(re.sub(r"(?m)^```.*$", "", section), heading, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    check(re.sub(r"(?m)^```.*$", "", text), page.name, {})


def test_the_reference_lists_every_public_name():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.rst"))
    documented = set(re.findall(r":: fastcrf\.(\w+)", pages))
    assert set(fastcrf.__all__) - documented == {"__version__"}
    assert {"io", "metrics", "plot", "dask", "compat", "emissions", "torch"} <= documented


def test_every_link_leads_to_a_file_and_a_heading():
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        for name, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            content = "" if target.is_dir() else target.read_text("latin-1").lower()
            headings = [re.sub(r"[^\w -]", "", h) for h in re.findall(r"(?m)^#+ (.*)", content)]
            assert not anchor or anchor.replace("-", " ") in [h.replace("-", " ") for h in headings]


@pytest.mark.parametrize(
    "name", [n for n in fastcrf.__all__ if ">>>" in getattr(fastcrf, n).__doc__]
)
def test_docstring(name):
    check(getattr(fastcrf, name).__doc__, name, vars(fastcrf).copy())
