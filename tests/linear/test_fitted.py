"""Fitted attributes refuse changes, and saved models do not keep the order of the training text."""

import copy
import json
import operator
import pickle
import zipfile
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastcrf
from fastcrf import CRF, MEMM, MaxEnt, SpanTagger, Template
from fastcrf.compat import pycrfsuite

X = [text.split() for text in ("zoe owes bob money", "the key is under mat", "bob has the key")]
Y = [list("ABAB"), list("BCBBC"), list("ABBC")]
ITEMS = [[{"word": word} for word in x] for x in X]
TEMPLATE = Template("U%x[0,0]\nB%x[0,0]\nB")


@pytest.mark.parametrize("kind", [CRF, MEMM])
@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("transitions_", (0, 1)),
        ("start_", 0),
        ("end_", 0),
        ("state_weights_", (0, 0)),
        ("state_weights_", (0, 2)),  # where there is no weight yet
        ("edge_weights_", "word:bob"),
        ("attributes_", 0),
        ("classes_", 0),
    ],
)
def test_assigning_to_a_fitted_attribute_or_an_entry_raises(kind, name, key):
    model = kind(edge_features=["word"]).fit(ITEMS, Y)
    with pytest.raises(AttributeError):
        setattr(model, name, getattr(model, name))
    with pytest.raises(ValueError, match="read-only"):
        getattr(model, name)[key] = 9


@pytest.mark.parametrize(
    "change",
    [
        lambda crf: crf.edge_weights_["word:bob"].fill(0),
        lambda crf: crf.edge_weights_.clear(),
        lambda crf: crf.attributes_.sort(),
        lambda crf: crf.state_weights_.data.fill(0),
        lambda crf: crf.state_weights_.resize(1, 1),
        lambda crf: operator.imul(crf.state_weights_, 2),
        lambda crf: setattr(crf.state_weights_, "data", -crf.state_weights_.data),
        lambda _: operator.setitem(MaxEnt().fit(X, [*"ABC"]).state_weights_, (0, 0), 9),
        lambda _: SpanTagger().fit(["a"], [[(0, 1, "A")]]).classes_.append("B"),
    ],
)
def test_other_changes_in_place_raise(change):
    with pytest.raises(ValueError, match="read-only"):
        change(CRF(edge_features=["word"]).fit(ITEMS, Y))


@pytest.mark.parametrize(
    "duplicate", [lambda x: x.copy(), copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copies_of_fitted_attributes_may_be_changed(duplicate):
    crf = CRF().fit(ITEMS, Y)
    for name, key in [
        ("transitions_", (0, 0)),
        ("state_weights_", (0, 0)),
        ("edge_weights_", "a"),
        ("classes_", 0),
    ]:
        own = duplicate(getattr(crf, name))
        own[key] = 9
        assert own[key] == 9
    assert json.dumps(crf.classes_) == '["A", "B", "C"]'
    assert abs(crf.state_weights_).max() == abs(crf.state_weights_.T.toarray()).max()


def saved(model):
    model.save(file := BytesIO())
    return BytesIO(file.getvalue())


def all_but_weights(file):
    with zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if not name.endswith(("weights.f64", "json"))]
        return {name: archive.read(name) for name in names}


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y, path: saved(CRF(template="words").fit(X, y)),
        lambda X, y, path: saved(MEMM(template=TEMPLATE).fit(X, y)),
        lambda X, y, path: saved(CRF(template=TEMPLATE, c1=1e6).fit(X, y)),
        lambda X, y, path: saved(MaxEnt().fit(X, [labels[-1] for labels in y])),
        lambda X, y, path: CRF(template=TEMPLATE).fit(X, y, checkpoint=path) and path,
        lambda X, y, path: saved(
            CRF(
                template=Template("U%vector[0,0]", vectors={w: [len(w)] for x in X for w in x})
            ).fit(X, y)
        ),
    ],
    ids=["words", "edges", "pruned", "MaxEnt", "checkpoint", "vectors"],
)
def test_a_file_does_not_depend_on_the_order_of_the_training_text(fit, tmp_path):
    forwards, backwards = fit(X, Y, tmp_path / "a"), fit(X[::-1], Y[::-1], tmp_path / "b")
    assert all_but_weights(forwards) == all_but_weights(backwards)


def test_a_loaded_or_unpickled_model_has_sorted_names_and_the_same_weights():
    crf = CRF(template=TEMPLATE).fit(X, Y)
    for own in fastcrf.load(saved(crf)), pickle.loads(pickle.dumps(crf)):
        assert own.attributes_ == sorted(crf.attributes_) != crf.attributes_
        rows = list(map(crf.attributes_.index, own.attributes_))
        assert_array_equal(own.state_weights_.toarray(), crf.state_weights_[rows].toarray())
        assert list(own.edge_weights_) == sorted(crf.edge_weights_)
        for name, table in crf.edge_weights_.items():
            assert_array_equal(own.edge_weights_[name], table)
        assert_array_equal(np.vstack(own.predict_proba(X)), np.vstack(crf.predict_proba(X)))
        assert own.explain(X[0]) == crf.explain(X[0])
        assert dict(own.top_features("A", 99)) == dict(crf.top_features("A", 99))


def test_names_of_any_bytes_and_length_are_sorted():
    rng = np.random.default_rng(0)
    names = [
        prefix + bytes(rng.choice([0, 1, 97, 255], size).tolist())
        for prefix in (b"", b"word:", b"x" * 70)
        for size in rng.integers(0, 12, 1000)
    ]
    loaded = fastcrf.load(saved(MaxEnt().fit([names, names[:9]], ["A", "B"])))
    found = [name.encode(errors="surrogateescape") for name in loaded.attributes_]
    assert found == sorted(set(names))


def test_crfsuite_files_have_sorted_names(tmp_path):
    CRF(boundaries=False).fit(ITEMS, Y).save_crfsuite(tmp_path / "native")
    trainer = pycrfsuite.Trainer(verbose=False)
    for items, labels in zip(ITEMS, Y, strict=True):
        trainer.append(items, labels)
    trainer.train(tmp_path / "stand-in")
    for path in tmp_path.iterdir():
        assert fastcrf.load(path).attributes_ == sorted({f"word:{w}" for x in X for w in x})


@pytest.mark.parametrize("name", ["classes_", "feature_names_in_", "intercept_"])
def test_the_arrays_of_maxent_are_read_only(name):
    model = MaxEnt().fit(pd.DataFrame({"a": [0, 1]}), ["A", "B"])
    with pytest.raises(ValueError, match="read-only"):
        getattr(model, name)[0] = 9
