"""Threads that share a model and its inputs. `.ci/platforms` runs these without a GIL too."""

import contextlib
import copy
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastcrf import CRF, MEMM, CategoricalHMM, GaussianHMM, MaxEnt, Template
from tests.oracles import toy_corpus

X, Y = toy_corpus(200, k=5)
WORDS, SIZES = ([[item[key] for item in x] for x in X] for key in ("word", "size"))
LISTS = [[[word, word[:2]] for word in x] for x in WORDS]
PATTERNS = Template('u:%x[0,0]\nu:%m[-1,1,"\\a\\d*"]\nb', dialect="wapiti")
JOBS = {
    "dicts": (CRF(), X, Y),
    "lists": (MEMM(), LISTS, Y),
    "template": (CRF(template="words"), WORDS, Y),
    "patterns": (CRF(template=PATTERNS), LISTS, Y),
    "maxent": (MaxEnt(), [item for x in X for item in x], [label for y in Y for label in y]),
    "categorical": (CategoricalHMM(3), WORDS, None),
    "gaussian": (GaussianHMM(3), SIZES, None),
}
pytestmark = pytest.mark.filterwarnings("ignore::fastcrf.ConvergenceWarning")


def fitted(name):
    model, X, y = JOBS[name]
    return copy.copy(model).set_params(max_iter=3, n_jobs=2).fit(X, y)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_no_module_turns_the_gil_on():
    program = """
import importlib, pathlib, sys, fastcrf
root = pathlib.Path(fastcrf.__file__).parent
for path in root.rglob("*.so"):
    name = path.name.partition(".")[0]
    if not name.startswith("avx") or name.partition("_")[0] in fastcrf._kernels.SUPPORTED:
        importlib.import_module(".".join([*path.parent.relative_to(root.parent).parts, name]))
sys.exit(sys._is_gil_enabled())
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("name", JOBS)
def test_threads_fit_on_the_same_data_and_predict_with_one_model(name):
    data = JOBS[name][1]
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(fitted, [name] * 4))
        answers = list(pool.map(lambda model: model.predict_proba(data), [models[0]] * 8 + models))
    expected = np.vstack(fitted(name).predict_proba(data))
    for answer in answers:
        assert_array_equal(np.vstack(answer), expected)


@pytest.mark.parametrize("name", ["dicts", "lists", "patterns"])
def test_another_thread_may_free_what_is_being_read(name):
    model, shared, done = fitted(name), copy.deepcopy(JOBS[name][1][:20]), threading.Event()

    def renewed(value):
        return value.encode().decode() if isinstance(value, str) else value

    def replace_with_equals():
        while not done.wait(1e-5):
            for x in shared:
                for item in x:
                    if isinstance(item, dict):
                        item.update({key: renewed(value) for key, value in item.items()})
                    else:
                        item[:] = list(map(renewed, item))
                x[:] = list(map(copy.copy, x))

    expected = model.predict(shared)
    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        stack.callback(pool.submit(replace_with_equals).result)
        stack.callback(done.set)
        for _ in range(300):
            assert model.predict(shared) == expected
