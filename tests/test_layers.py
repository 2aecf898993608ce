"""The rules of docs/architecture.md, read off the source."""

import ast
import collections
import graphlib
import re
from pathlib import Path

import pytest

import fastcrf

ROOT = Path(fastcrf.__file__).parent
LAYERS = [
    *("_version", "_core", "_kernels", "_chain", "_labels", "_features", "_formats", "_optimize"),
    *(
        "_base",
        "_linear",
        "_hmm",
        "emissions",
        "_config",
        "_loading",
        "io",
        "metrics",
        "plot",
    ),
    *("_torch", "torch", "transformers", "spacy", "_distributed", "dask"),
    *("_cli", "compat", "__main__", "__init__"),
]
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in [*ROOT.rglob("*.py"), *ROOT.rglob("*.pyi")]
}


def package(module):
    return module.partition(".")[0]


def imports(tree):
    """Each (module, name) taken from fastcrf, those in functions and for types alone included."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names if alias.name.startswith("fastcrf.")]
            yield from ((name.removeprefix("fastcrf."), "") for name in names)
        elif isinstance(node, ast.ImportFrom) and package(node.module) == "fastcrf":
            source = node.module.partition(".")[2]
            for alias in node.names:
                inner = f"{source}.{alias.name}".lstrip(".")
                yield (inner, "") if inner in TREES else (source or "__init__", alias.name)


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_imports_go_one_way_through_the_layers():
    upward = [
        (module, source)
        for module, tree in TREES.items()
        for source, _ in imports(tree)
        if LAYERS.index(package(source)) > LAYERS.index(package(module))
    ]
    assert upward == []


def test_there_is_no_import_cycle():
    graph = {name: {source for source, _ in imports(tree)} for name, tree in TREES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= TREES.keys()


def test_no_package_reads_the_private_members_of_another():
    defined, used = collections.defaultdict(set), set()
    for module, tree in TREES.items():
        own = package(module)
        used |= {(module, name) for source, name in imports(tree) if package(source) != own}
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                defined[own].add(node.name)
            elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
                defined[own].add(node.id if isinstance(node, ast.Name) else node.attr)
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) not in (
                "self",  # what a class inherits is its own
                "super()",
            ):
                used.add((module, node.attr))
    allowed = {"_replace", "_make", "_asdict", "_fields"}  # these of named tuples are public
    assert [
        (module, name)
        for module, name in sorted(used)
        if is_private(name) and name not in defined[package(module)] | allowed
    ] == []


def test_every_module_says_what_it_is_for():
    paths = [path for path in ROOT.rglob("*.py") if path.name != "__main__.py"]
    assert [p for p in paths if not ast.get_docstring(ast.parse(p.read_text("utf-8")))] == []


def test_no_folder_is_crowded():
    sources = [p for p in ROOT.rglob("*") if p.suffix in (".py", ".pyx", ".pxi", ".pxd", ".h")]
    assert max(collections.Counter(path.parent for path in sources).values()) <= 20


def test_each_include_follows_what_it_needs():
    kernels = ROOT / "_kernels"
    if not (kernels / "engine.pxi").exists():
        pytest.skip("a wheel has no kernel source")
    lists = "".join(
        (kernels / name).read_text("utf-8") for name in ("engine.pxi", "float64_only.pxi")
    )
    order = re.findall(r'(?m)^include "(.*)"', lists)
    assert sorted(order) == sorted(
        p.relative_to(kernels).as_posix() for p in kernels.glob("*/*.pxi")
    )
    for place, name in enumerate(order):
        text = (kernels / name).read_text("utf-8")
        (needs,) = re.findall(r"(?m)^# Needs.*(?:\n# .*)*", text)
        for needed in re.findall(r"[\w/]+\.pxi", needs):
            assert any(earlier.endswith(needed) for earlier in order[:place]), (name, needed)
