"""`install`, hmmlearn's pickles, and conversion to native models."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastcrf
from fastcrf import compat
from tests.compat.hmmlearn.cases import KINDS, assert_same, class_of, generate, ours, real, twin

to_native = pytest.importorskip("fastcrf.compat.hmmlearn").to_native

PROGRAM = """
import pickle, sys
import fastcrf.compat
fastcrf.compat.install()
import hmmlearn.utils
assert "fastcrf" not in hmmlearn.utils.__name__
fastcrf.compat.install("hmmlearn")
import hmmlearn.hmm, hmmlearn._hmmc, hmmlearn._kl_divergence, hmmlearn._utils
from hmmlearn import base, hmm, stats, utils, vhmm
fastcrf.compat.install("hmmlearn")
assert sys.modules["hmmlearn.hmm"] is hmm is fastcrf.compat.hmmlearn.hmm
assert hmmlearn.__version__ == "0.3.3"

results = []
for model, X in pickle.load(sys.stdin.buffer):
    assert type(model).__module__.startswith("fastcrf.")
    assert type(model.monitor_) is base.ConvergenceMonitor
    results.append((model.decode(X), model.score_samples(X)))
pickle.dump(results, sys.stdout.buffer)
"""


@pytest.fixture(scope="module")
def fitted():
    found = {}
    for kind in KINDS:
        options, X, lengths = generate(kind, 0, plain=True)
        found[kind] = class_of(real, kind)(**options | {"n_iter": 1}).fit(X, lengths), X[:50]
    return found


@pytest.mark.slow
def test_real_pickles_load_once_hmmlearn_is_named(fitted):
    pairs = list(fitted.values())
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        input=pickle.dumps(pairs),
        stdout=subprocess.PIPE,
        check=True,
    )
    assert_same(pickle.loads(run.stdout), [(m.decode(X), m.score_samples(X)) for m, X in pairs])


@pytest.mark.parametrize(
    ("names", "served"),
    [((), ["pycrfsuite", "sklearn_crfsuite"]), (("hmmlearn",), ["hmmlearn"])],
)
def test_install_replaces_only_what_is_named(names, served, monkeypatch):
    monkeypatch.setattr(compat, "sys", system := type(sys)("sys"))
    system.meta_path, system.modules = [], dict.fromkeys(compat._PEERS)
    compat.install(*names)
    compat.install(*names)
    (finder,) = system.meta_path
    assert [name for name in compat._PEERS if finder.find_spec(name)] == served
    assert [name for name in compat._PEERS if name not in system.modules] == served


def test_install_refuses_other_names():
    with pytest.raises(ValueError, match="no stand-in for 'hmm'"):
        compat.install("hmm")


@pytest.mark.parametrize("kind", KINDS)
def test_native_models_score_alike_and_are_saved(kind, fitted, tmp_path):
    peer, X = fitted[kind]
    for model in peer, twin(peer, class_of(ours, kind)):
        to_native(model).save(tmp_path / "model.fastcrf")
        native = fastcrf.load(tmp_path / "model.fastcrf")
        assert_same((native.score(X), native.predict_proba(X)), peer.score_samples(X))


def test_a_converted_multinomial_is_made_of_parts():
    model = ours.hmm.MultinomialHMM(1, n_trials=7)
    model.startprob_, model.transmat_, model.emissionprob_ = [1], [[1]], [[0.2, 0.8]]
    native = to_native(model)
    assert type(native) is fastcrf.HMM
    assert native.emissions == fastcrf.emissions.Multinomial(n_trials=7)
    assert native.sample(3, 0)[0].sum(axis=1).tolist() == [7, 7, 7]


def test_what_cannot_be_converted(fitted):
    class Tempered(ours.hmm.PoissonHMM):
        def _compute_log_likelihood(self, X):
            return super()._compute_log_likelihood(X) / 2

    with pytest.raises(TypeError, match="its own _compute_log_likelihood"):
        to_native(twin(fitted["PoissonHMM"][0], Tempered))
    with pytest.raises(TypeError, match="none of hmmlearn's"):
        to_native(np.zeros(2))
    for kind in "PoissonHMM", "GaussianHMM":
        with pytest.raises(ValueError, match="fit it first"):
            to_native(class_of(ours, kind)())


def test_a_saved_multinomial_that_was_converted_opens():
    X = np.array([[5, 0, 0, 0, 0], [5, 0, 0, 0, 0], [3, 2, 0, 0, 0], [4, 1, 0, 0, 0]])
    saved = fastcrf.load(Path(__file__).with_name("multinomial.fastcrf"))
    assert_same(saved.score(X), -19.78728268519311)
