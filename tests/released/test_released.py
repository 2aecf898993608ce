"""The models that each release saved open, and predict as they did."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastcrf
from tests.hmm_oracles import Plain  # noqa: F401, the class that hmm-custom.fastcrf names
from tests.released import recipes

V1 = Path(__file__).parent / "v1"
# `.ci/platforms` names a folder of models that another platform has just saved.
EVERY_KIND = Path(os.environ.get("FASTCRF_SAVED", V1.with_name("v1-0.1.0")))
ANSWERS = json.loads((EVERY_KIND / "answers.json").read_text())
QUESTIONS = recipes.questions()


@pytest.mark.parametrize("name", ANSWERS)
def test_a_saved_model_predicts_the_same_even_when_saved_again(name, tmp_path):
    model = fastcrf.load(EVERY_KIND / f"{name}.fastcrf")
    model.save(tmp_path / "again")
    for opened in model, fastcrf.load(tmp_path / "again"):
        labels, numbers = recipes.answers(opened, QUESTIONS[name])
        assert labels == ANSWERS[name][0]
        assert_allclose(numbers, ANSWERS[name][1], 1e-9, 1e-12)


@pytest.mark.parametrize(
    ("name", "model", "X", "y"),
    [
        ("crf", fastcrf.CRF(), recipes.ITEMS, recipes.TAGS),
        ("gaussian", fastcrf.GaussianHMM(2, n_init=2), recipes.COUNTS, None),
    ],
)
def test_an_old_checkpoint_opens_and_a_fit_leaves_it_as_it_is(name, model, X, y, tmp_path):
    saved = V1 / f"{name}.checkpoint"
    path = Path(shutil.copy(saved, tmp_path))
    with pytest.raises(ValueError, match=r"cannot be resumed.*earlier release"):
        model.fit(X, y, checkpoint=path)
    assert path.read_bytes() == saved.read_bytes()
    assert list(map(len, fastcrf.load(path).predict(X))) == list(map(len, X))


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


@pytest.mark.parametrize("name", ["documents", "plain-vectors", "pretrained", "updated"])
def test_a_saved_tagger_of_documents_opens(name):
    if name == "pretrained":
        pytest.importorskip("tokenizers")
    folder = V1.with_name("v1-text")
    question, answers = json.loads((folder / "answers.json").read_text())
    (found,) = fastcrf.load(folder / f"{name}.fastcrf").predict([question])
    assert found == [(*span[:3], pytest.approx(span[3])) for span in answers[name]]
