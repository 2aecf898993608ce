"""fastcrf as a guest in a process: imports, threads, fork and Ctrl-C."""

import contextlib
import gc
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import fastcrf
from fastcrf import (
    CRF,
    GMMHMM,
    MEMM,
    CategoricalHMM,
    GaussianHMM,
    MaxEnt,
    PoissonHMM,
    _kernels,
)
from fastcrf._core import threads
from fastcrf._core.progress import Progress
from tests.oracles import toy_corpus

X, Y = toy_corpus(3000, k=12)
WORDS, SIZES = ([[item[key] for item in x] for x in X] for key in ("word", "size"))
JOBS = {
    "crf": (CRF(), X, Y),
    "template": (CRF(template="words", algorithm="lbfgs"), WORDS, Y),
    "sgd": (CRF(algorithm="sgd"), X, Y),
    "arow": (CRF(algorithm="arow"), X, Y),
    "memm": (MEMM(), X, Y),
    "maxent": (MaxEnt(), [item for x in X for item in x], [label for y in Y for label in y]),
    "categorical": (CategoricalHMM(12), WORDS, None),
    "poisson": (PoissonHMM(12), [[int(size**2) for size in x] for x in SIZES], None),
    "gaussian": (GaussianHMM(12), SIZES, None),
    "gmm": (GMMHMM(6, n_mix=2), SIZES, None),
}
pytestmark = pytest.mark.filterwarnings("ignore::fastcrf.ConvergenceWarning")


@pytest.fixture(params=JOBS)
def job(request):
    model, *data = JOBS[request.param]
    return clone(model).set_params(n_jobs=2, max_iter=3), *data


def python(*arguments, cwd=None, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | environment, text=True, capture_output=True
    )


def test_import_loads_nothing_heavier_than_numpy():
    loaded = python("-c", "import fastcrf, sys; print(*sys.modules)").stdout.split()
    assert "fastcrf" in loaded
    assert not {"narwhals", "scipy", "sklearn", "tqdm"} & set(loaded)


@pytest.mark.parametrize("name", _kernels.SUPPORTED)
@pytest.mark.slow
def test_the_instruction_set_can_be_forced(name):
    shown = python("-c", "import fastcrf; fastcrf.show_config()", FASTCRF_ISA=name).stdout
    assert f"instruction set: {name} " in shown


def test_an_unknown_instruction_set_is_refused():
    assert "FASTCRF_ISA is 'mmx'" in python("-c", "import fastcrf", FASTCRF_ISA="mmx").stderr


def test_an_unbuilt_checkout_says_how_to_build(tmp_path):
    source = Path(fastcrf.__file__).parent
    shutil.copytree(source, tmp_path / "fastcrf", ignore=shutil.ignore_patterns("*.so", "*.pyd"))
    # Without `site`, no installed copy can lend its kernels.
    result = python(
        "-S", "-c", "import fastcrf", cwd=tmp_path, PYTHONPATH=str(Path(np.__file__).parents[1])
    )
    assert "pip install -e ." in result.stderr


@pytest.mark.slow
def test_the_demo_restores_spaces():
    shown = python("-m", "fastcrf", "demo").stdout
    hmm, *others = map(float, re.findall(r"(?:HMM|MaxEnt|MEMM|CRF) .* s +(\S+)", shown))
    assert len(others) == 3
    assert 70 < hmm < min(others)
    assert others[-1] > 90
    given, restored = re.findall(r"(?:Given|Restored): +(.*)", shown)
    assert given == restored.replace(" ", "") != restored


def test_thread_counts(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(8), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "3,2")
    assert [threads.thread_count(n) for n in (None, 5, -1, -2, -99)] == [3, 5, 8, 7, 1]


def test_a_fit_leaves_no_thread_and_keeps_subnormals(job):
    before, (model, X, y) = threading.active_count(), job
    model.fit(X, y).predict_proba(X)
    assert threading.active_count() == before
    assert np.float64(1e-300) * 1e-20 > 0


def labels(model, X):
    return list(model.predict(X))


def predict_and_refit(model, X, y):
    return labels(model, X), labels(model.fit(X, y), X)


@contextlib.contextmanager
def sanitizer_at_rest():
    """GCC's sanitizer is not fork-safe: a joined thread may yet hold a lock of its allocator."""
    sanitized = "libasan" in os.environ.get("LD_PRELOAD", "")
    before = sanitized and set(os.listdir("/proc/self/task"))
    yield
    deadline = time.monotonic() + 60
    while sanitized and set(os.listdir("/proc/self/task")) - before:
        assert time.monotonic() < deadline, "a thread outlives the fit"
        time.sleep(0.01)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.slow
def test_fork_after_a_fit(job):
    model, X, y = job
    with sanitizer_at_rest():
        expected = labels(model.fit(X, y), X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(predict_and_refit, job).get(120) == (expected, expected)


def test_ctrl_c_from_another_thread_ends_a_fit_and_leaves_the_last_model(job, monkeypatch):
    (model, X, y), threads, note = job, threading.active_count(), Progress.note
    before = labels(model.fit(X[:99], y and y[:99]), X)
    interrupt = threading.Thread(target=signal.raise_signal, args=[signal.SIGINT])

    def note_and_interrupt(self, scores, converged, weights):
        if not self.history:
            interrupt.start()
        return note(self, scores, False, weights)

    monkeypatch.setattr(Progress, "note", note_and_interrupt)
    monkeypatch.setattr(Progress, "is_watched", True)  # or an HMM's loop would note nothing
    with pytest.raises(KeyboardInterrupt):
        model.set_params(max_iter=2000).fit(X, y)
    interrupt.join()
    assert threading.active_count() == threads
    assert labels(model, X) == before


@pytest.mark.slow
@pytest.mark.unchecked
def test_nothing_leaks_over_many_fits_and_predictions(job):
    """Every buffer of the kernels comes from Python's allocators, which tracemalloc sees."""
    model, X, y = job
    X, y = X[:6], y and y[:6]

    def held_after(rounds):
        for _ in range(rounds):
            model.fit(X, y).predict(X)
            model.predict_proba(X)
        gc.collect()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()  # it keeps attribute names
        return tracemalloc.get_traced_memory()[0]

    model.set_params(max_iter=1)
    held_after(5)
    tracemalloc.start()
    try:
        settled = held_after(30)
        assert held_after(200) - settled < 200 * 48  # less than the smallest object a round
    finally:
        tracemalloc.stop()


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(fastcrf, "nothing")


def test_show_config_gives_the_default_number_of_threads(capsys):
    fastcrf.show_config()
    assert f"threads: {threads.thread_count(None)}\n" in capsys.readouterr().out
