"""Which builds of the engine each platform gets."""

import ast
from pathlib import Path

import pytest

SETUP = Path(__file__).parents[1] / "setup.py"


@pytest.mark.parametrize(
    ("platform", "mac_flags", "avx2"),
    [
        ("linux-x86_64", "", "-mavx2 -mfma"),
        ("linux-aarch64", "-arch x86_64", ""),
        ("win-amd64", "", "/arch:AVX2"),
        ("win-arm64", "", ""),
        ("macosx-10.13-universal2", "", "-Xarch_x86_64 -mavx2 -Xarch_x86_64 -mfma"),
        ("macosx-10.13-universal2", "-arch x86_64", "-mavx2 -mfma"),
        ("macosx-10.13-universal2", "-arch arm64", ""),
    ],
)
@pytest.mark.skipif(not SETUP.exists(), reason="a wheel has no setup.py")
def test_every_intel_cpu_gets_a_vector_build(platform, mac_flags, avx2):
    # Importing the whole file would need Cython, which only a build has.
    statements = ast.parse(SETUP.read_text("utf-8")).body
    (function,) = (s for s in statements if getattr(s, "name", "") == "instruction_sets")
    exec(ast.unparse(function), names := {})
    sets = names["instruction_sets"](platform, mac_flags, msvc=platform.startswith("win"))
    assert sets.get("avx2", []) == avx2.split()
