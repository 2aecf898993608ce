"""Each limit is refused before it costs the time or memory that it guards."""

import os
import subprocess
import sys

import pytest

from fastcrf import CategoricalHMM
from fastcrf._core import limits
from fastcrf._labels.constraints import forbidden_by

PROGRAM = """
import io, resource
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
import numpy as np
from scipy.sparse import coo_array
import fastcrf.io
from fastcrf import *

class Endless(io.RawIOBase):
    readable = lambda self: True
    def readinto(self, out):
        out[:] = b"a" * len(out)
        return len(out)

nested = {}
nested["a"] = nested
huge = np.broadcast_to(0.0, (10**9, 2))
wide = Template("U%x[0,0]\\n" * 999)
names, k = [[f"a{i}"] for i in range(50_000)], 2000
for message, call in [
    ("32,767", lambda: CRF().fit([[{}] * 40_000], [range(40_000)])),
    ("32,767", lambda: GaussianHMM(40_000).fit(np.zeros(9))),
    ("needs about", lambda: GaussianHMM(30_000).fit(np.zeros(9))),
    ("positions", lambda: CRF().fit([coo_array((2**31, 2))], [None])),
    ("needs about", lambda: CRF().fit([huge], [None])),
    ("needs about", lambda: Chain(huge, np.eye(2))),
    ("needs about", lambda: GaussianHMM(2).fit(huge)),
    ("needs about", lambda: CRF(all_states=True).fit([names], [np.arange(50_000) % k])),
    ("needs about", lambda: CRF().fit([[{}] * 30_000], [range(30_000)])),
    ("needs about", lambda: CRF(constraints=[]).fit([[{}] * 30_000], [range(30_000)])),
    ("needs about", lambda: CRF(template=wide).fit([["a"] * 10**6], [None])),
    ("columns", lambda: CRF().fit([coo_array((1, 2**31))], [[0]])),
    ("nest more", lambda: CRF().fit([[nested]], [[0]])),
    ("longer than", lambda: CRF().fit([[["a" * 2**21]]], [[0]])),
    ("it is over", lambda: list(fastcrf.io.read_columns(Endless()))),
    ("1,000 U or B lines", lambda: Template("U\\n" * 1001)),
]:
    try:
        call()
    except (MemoryError, ValueError) as error:
        assert message in str(error), (message, call, error)
    else:
        raise AssertionError((message, call))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer reserves terabytes")
@pytest.mark.slow
def test_limits_are_refused_under_a_memory_cap():
    alone = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | alone, check=True)


@pytest.mark.parametrize(
    ("call", "what"),
    [
        (lambda: CategoricalHMM(100).fit([0, 1]), "a model of 100 states"),
        (lambda: CategoricalHMM(10, symbols=range(5000)).fit([0, 1]), "and 5,000 symbols"),
        (lambda: forbidden_by([], list(range(300))), "constraints on 300 labels"),
    ],
)
def test_what_outgrows_a_megabyte_of_memory_is_refused(call, what, monkeypatch):
    monkeypatch.setattr(limits, "memory_size", lambda: 1e6)
    with pytest.raises(MemoryError, match=f"{what} needs about"):
        call()
