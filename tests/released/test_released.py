"""Programs, models, checkpoints and pickles of every release keep working."""

import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastcrf
from tests.hmm_oracles import Plain  # noqa: F401, the class that hmm-custom.fastcrf names
from tests.released import recipes

V1 = Path(__file__).parent / "v1"
PICKLES = pickle.loads((V1 / "pickles.pickle").read_bytes())


def test_every_name_keeps_its_parameters():
    released, now = json.loads((V1 / "names.json").read_text()), recipes.public_names()
    assert released.keys() <= now.keys()
    for name, signature in released.items():
        # Keyword-only options with defaults may have been added. Those of `HMM` come before the
        # ones of its subclasses.
        kept = re.escape(signature.removesuffix(")"))
        if name.endswith("HMM"):
            kept = kept.replace("n_jobs=None", r"n_jobs=None(, \w+=[^,]+)*")
        added = r"(, \*)?((, |(?<=\())\w+=[^,]+)+"  # a first parameter follows no comma
        assert not signature or re.fullmatch(rf"{kept}({added})?\)?", now[name]), name


def assert_same(ours, theirs):
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == (theirs if isinstance(theirs, str) else pytest.approx(theirs, rel=1e-9))


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle_gives_the_same_answer(name):
    pickled, answer = PICKLES[name]
    _, ask = recipes.objects()[name]
    assert_same(ask(pickle.loads(pickled)), answer)


def loss(model):
    is_hmm = isinstance(model, fastcrf.HMM)
    return -model.history_[-1]["log_posterior"] if is_hmm else model.objective_


@pytest.mark.parametrize(
    ("name", "on_cluster"),
    [
        *((name, False) for name in recipes.jobs()),
        *(pytest.param(name, True, marks=pytest.mark.slow) for name in recipes.CLUSTER_JOBS),
    ],
)
def test_a_checkpoint_resumes(name, on_cluster, tmp_path):
    saved = V1 / f"{name}{'-cluster' * on_cluster}.checkpoint"
    resumed = recipes.fit(name, shutil.copy(saved, tmp_path), on_cluster, max_iter=1)
    assert loss(resumed) < loss(recipes.fit(name, None, on_cluster, max_iter=1))


@pytest.mark.usefixtures("every_build")
@pytest.mark.parametrize(
    ("name", "x", "last_row"),
    [
        (
            "crf-items",
            [{"word": "a", "v": np.ones(2)}, {"word": "b", "size": 0.5}],
            [0.3595372391, 0.3322916306, 0.3081711304],
        ),
        ("crf-template", ["Old", "York"], [0.2744574292, 0.3986602732, 0.3268822977]),
        ("crf-matrix", np.eye(3), [0.3202272536, 0.6797727464]),
    ],
)
def test_a_saved_crf_opens(name, x, last_row):
    crf = fastcrf.load(V1 / f"{name}.fastcrf")
    assert_allclose(crf.predict_proba([x])[0][-1], last_row, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("maxent", [{"word": "w0.1", "size": 0.5}], 0.1902826200562748),
        ("memm", [[{"shape": "a"}] * 2], 0.3131388762900309),
    ],
)
def test_a_saved_local_model_opens(name, data, expected):
    model = fastcrf.load(V1 / f"{name}.fastcrf")
    assert_allclose(np.ravel(model.predict_proba(data))[-1], expected, 1e-12)


@pytest.mark.parametrize(
    ("name", "x", "score"),
    [
        ("categorical", ["a", ("b", 1), None], -1.7092292115394376),
        ("poisson", [[[1, 9], [4, None]]], -22.645719539048027),
        ("gaussian", [[[0.5, 1], [2, None]]], -8.209229194076572),
        ("gmm", [[[0.5, 1], [2, None]]], -7.796582103244772),
        ("custom", [[[1, 9], [4, 4]]], -28.556492933279756),
    ],
)
def test_a_saved_hmm_opens(name, x, score):
    hmm = fastcrf.load(V1 / f"hmm-{name}.fastcrf")
    assert_allclose(hmm.score(x), score, 1e-12)
    assert hmm.n_iter_ == 2


@pytest.mark.parametrize(
    ("name", "last_row"),
    [
        ("crf-macros", [0.568680925, 0.1742880718, 0.2570310032]),
        ("memm-patterns", [0.4380559006, 0.2316324608, 0.3303116386]),
    ],
)
def test_a_saved_model_with_lexicons_vectors_or_patterns_opens(name, last_row):
    model = fastcrf.load(V1.parent / f"v1-later/{name}.fastcrf")
    assert_allclose(model.predict_proba([["to", "Quito"]])[0][-1], last_row, atol=1e-9)


def test_a_saved_span_tagger_opens():
    ner = fastcrf.load(V1.parent / "v1-later/span-tagger.fastcrf")
    assert ner.predict(["😀 Quito is far"]) == [[(2, 7, "CITY", pytest.approx(0.8455208618))]]
