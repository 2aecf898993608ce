"""fastcrf as a guest in a process: imports, threads, fork and Ctrl-C."""

import concurrent.futures
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from oracles import toy_corpus

import fastcrf
from fastcrf import CRF, _kernels, _threads
from fastcrf._solvers.progress import Progress

X, Y = toy_corpus(3000, k=12)


def python(*arguments, cwd=None, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | environment, text=True, capture_output=True
    )


def test_import_loads_nothing_heavier_than_numpy():
    loaded = python("-c", "import fastcrf, sys; print(*sys.modules)").stdout.split()
    assert "fastcrf" in loaded
    assert not {"scipy", "sklearn", "tqdm"} & set(loaded)


@pytest.mark.parametrize("name", _kernels.SUPPORTED)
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
    assert [_threads.thread_count(n) for n in (None, 5, -1, -2, -99)] == [3, 5, 8, 7, 1]


def test_a_fit_leaves_no_thread_and_keeps_subnormals():
    before = threading.active_count()
    CRF(n_jobs=3).fit(X, Y).predict_proba(X)
    assert threading.active_count() == before
    assert np.float64(1e-300) * 1e-20 > 0


def test_threads_share_a_model():
    crf = CRF(n_jobs=2).fit(X, Y)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(crf.predict, [X] * 4))
            == [CRF(n_jobs=2).fit(X, Y).set_params(n_jobs=1).predict(X)] * 4
        )


def refit_and_predict(crf):
    return crf.predict(X), crf.fit(X, Y).objective_


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fork_after_a_fit():
    crf = CRF(n_jobs=2).fit(X, Y)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(refit_and_predict, [crf]).get(120) == (
            crf.predict(X),
            crf.objective_,
        )


@pytest.mark.parametrize("algorithm", ["lbfgs", "sdca", "sgd"])
def test_ctrl_c_from_another_thread_ends_a_fit_and_leaves_the_last_model(algorithm, monkeypatch):
    crf = CRF(n_jobs=2).fit(X[:50], Y[:50])
    before, threads, record = crf.predict(X[:50]), threading.active_count(), Progress.record
    interrupt = threading.Thread(target=signal.raise_signal, args=[signal.SIGINT])

    def record_and_interrupt(self, *arguments):
        if not self.history:
            interrupt.start()
        return record(self, *arguments)

    monkeypatch.setattr(Progress, "record", record_and_interrupt)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        crf.set_params(algorithm=algorithm, tol=0, c2=1e-3, max_iter=2000).fit(X, Y)
    signal.signal(signal.SIGINT, handler)
    interrupt.join()
    assert threading.active_count() == threads
    assert crf.predict(X[:50]) == before
