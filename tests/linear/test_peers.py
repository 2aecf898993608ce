"""Whole models against CRFsuite."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bench.corpora import TASKS, span_f1
from bench.peer import CRFsuite
from fastcrf import CRF
from tests.oracles import toy_corpus


def count_weights(crf):
    return crf.state_weights_.nnz + np.count_nonzero(crf.transitions_)


@pytest.mark.parametrize("c1", [0, 0.3])
def test_crfsuite_finds_the_same_model(c1):
    X, y = toy_corpus(200)
    peer = CRFsuite(X, y, c1, 0.5, epsilon=1e-9, delta=1e-12)
    crf = CRF(c1=c1, c2=0.5, boundaries=False, tol=1e-12).fit(X, y)
    assert_allclose(crf.objective_, peer.objective, rtol=1e-8)
    assert count_weights(crf) == peer.iterations[-1]["active_features"]
    for (attribute, label), weight in peer.tagger.info().state_features.items():
        place = crf.attributes_.index(attribute), crf.classes_.index(label)
        assert crf.state_weights_[place] == pytest.approx(weight, abs=1e-4)
    new, _ = toy_corpus(50, seed=1)
    assert crf.predict(new) == peer.predict(new)


@pytest.mark.slow
@pytest.mark.unchecked
@pytest.mark.usefixtures("corpora")
@pytest.mark.parametrize(
    ("name", "n_weights", "objective"),  # where python-crfsuite 0.9.12 ends
    [("chunk", 456_807, 12769.03), ("pos", 119_099, 31811.58), ("ner", 50_535, 2810.93)],
)
def test_public_corpora_reach_crfsuites_objective(name, n_weights, objective):
    task = TASKS[name]
    X, y = task.load("train")
    for algorithm in "lbfgs", "auto":
        crf = CRF(algorithm=algorithm, c1=task.c1, c2=task.c2, boundaries=False).fit(X, y)
        assert 0.999 < crf.objective_ / objective <= 1 + 1e-4
        if name == "chunk":
            X_test, y_test = task.load("test")
            assert span_f1(y_test, crf.predict(X_test)) >= 93.5
    if task.c1:
        assert count_weights(crf) == pytest.approx(13_784, rel=0.02)
        crf.set_params(c1=0).fit(X, y)
    assert count_weights(crf) == n_weights


@pytest.mark.slow
@pytest.mark.unchecked
@pytest.mark.usefixtures("corpora")
def test_a_fit_of_few_passes_ends_within_tol_from_every_seed():
    X, y = TASKS["ner"].load("train")
    crf = CRF(c1=1, c2=10, boundaries=False, n_jobs=2)
    reached = [crf.set_params(random_state=seed).fit(X, y).objective_ for seed in range(24)]
    assert max(reached) <= (1 + 1e-4) * crf.set_params(tol=1e-6).fit(X, y).objective_
