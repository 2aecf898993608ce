"""Saving, loading and pickling."""

import errno
import json
import os
import pickle
import re
import warnings
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastcrf
from bench.synthetic import dense_sequences
from fastcrf import CRF, MEMM, MaxEnt, _kernels
from tests.oracles import all_weights, sent, toy_corpus

ODD_LABELS = ["B-qué", "名", 3, ("N", ("sg", 1)), b"\xff", 2.5, False, 10**30]
ODD_ITEMS = [
    {name: 1, "v": np.ones(2) * i}
    for i, name in enumerate(["a\nb", ":", "", "名", b"\xff", "\0", "x", "y"])
]
DENSE = dense_sequences(20, 5, 3, 3)
KINDS = {
    "items": (CRF(c1=0.2, edge_features=("shape",), random_state=np.int64(3)), *toy_corpus(k=19)),
    "odd": (CRF(c2=0.01), [ODD_ITEMS], [ODD_LABELS]),
    "dense": (CRF(edge_features=[1]), *DENSE),
    "sparse": (CRF(algorithm="perceptron"), [sparse.csr_array(x) for x in DENSE[0]], DENSE[1]),
}


@pytest.fixture
def saved(tmp_path):
    CRF(edge_features=["x"]).fit([ODD_ITEMS], [ODD_LABELS]).save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("route", ["file", "pickle"])
def test_a_model_comes_back_whole(kind, route, tmp_path):
    crf, X, y = KINDS[kind]
    crf.fit(X, y).save(tmp_path / "model")
    copy = fastcrf.load(tmp_path / "model") if route == "file" else sent(crf)
    assert copy.get_params() == crf.get_params()
    for name in "classes_", "objective_", "gap_", "converged_", "history_":
        assert repr(getattr(copy, name)) == repr(getattr(crf, name))
    assert sorted(copy.attributes_) == sorted(crf.attributes_)
    assert_array_equal(all_weights(copy), all_weights(crf))
    assert_array_equal(np.concatenate(copy.predict_proba(X)), np.concatenate(crf.predict_proba(X)))
    assert os.listdir(tmp_path) == ["model"]


def sparse_jobs():
    X, y = toy_corpus(150)
    vectors = [[{**item, "v": np.array([item["size"], 1e-3])} for item in x] for x in X]
    words = [[item["word"] for item in x] for x in X]
    template = fastcrf.Template("U0:%x[0,0]\nU1:%x[-1,0]\nB1:%x[0,0]\nB")
    matrices = [np.c_[x, x * 1e-3] for x in DENSE[0]]
    return {
        "edges": (CRF(c1=2, edge_features=["word", "shape"]), X, y),
        "embeddings": (CRF(c1=2, edge_features=["v"]), vectors, y),
        "template": (CRF(c1=2, template=template), words, y),
        "nothing left": (CRF(c1=1e6, edge_features=["shape"]), X, y),
        "MEMM": (MEMM(c1=2, edge_features=["word"]), X, y),
        "MaxEnt": (MaxEnt(c1=1), [x[0] for x in X], [labels[0] for labels in y]),
        "matrices": (CRF(c1=2, edge_features=[0, 3, 4]), matrices, DENSE[1]),
    }


@pytest.mark.parametrize("name", sparse_jobs())
def test_a_saved_l1_model_holds_only_what_it_uses(name, tmp_path):
    model, X, y = sparse_jobs()[name]
    model.fit(X, y, checkpoint=tmp_path / "checkpoint").save(tmp_path / "model")
    loaded = fastcrf.load(tmp_path / "model")
    assert_array_equal(np.vstack(loaded.predict_proba(X)), np.vstack(model.predict_proba(X)))
    assert sent(model).attributes_ == sorted(model.attributes_)
    if name == "matrices":
        assert loaded.attributes_ == model.attributes_
        assert list(loaded.edge_weights_) == [0]
    else:
        used = {model.attributes_[a] for a in model.state_weights_.nonzero()[0]}
        edges = getattr(model, "edge_weights_", {})
        used |= {a for a, table in edges.items() if table.any()}
        assert used <= set(loaded.attributes_) <= {*used, *sorted(edges)[:1], "v:0", "v:1"}
        assert len(loaded.attributes_) < len(model.attributes_)
    least, everything = model.objective_, model.attributes_
    with warnings.catch_warnings(action="ignore", category=fastcrf.ConvergenceWarning):
        one_step = {"algorithm": "lbfgs", "max_iter": 1}  # a stochastic pass may rise a little
        loaded.set_params(warm_start=True, **one_step).fit(X, y)
        model.set_params(**one_step).fit(X, y, checkpoint=tmp_path / "checkpoint")
    for resumed in loaded, model:
        assert resumed.attributes_ == everything
        assert resumed.objective_ <= least * (1 + 1e-12)


def test_odd_labels_are_predicted():
    assert repr(CRF(c2=0.01).fit([ODD_ITEMS], [ODD_LABELS]).predict([ODD_ITEMS])) == repr(
        [ODD_LABELS]
    )


def test_a_pickle_opens_on_another_build(monkeypatch):
    X, y = toy_corpus(k=5)
    crf = CRF().fit(X, y)
    monkeypatch.setattr(_kernels, "active", _kernels.SUPPORTED[0])
    assert_allclose(
        pickle.loads(pickle.dumps(crf)).chain(X).marginals(), np.concatenate(crf.predict_proba(X))
    )


def test_saving_into_a_missing_folder(saved):
    with pytest.raises(FileNotFoundError, match=r"missing.model"):
        fastcrf.load(saved).save(saved.parent / "missing" / "model")


def test_a_full_disk_leaves_the_earlier_file(saved, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        CRF().fit(*toy_corpus()).save(saved)
    assert saved.read_bytes() == before
    assert os.listdir(saved.parent) == ["model"]


def test_truncated_and_foreign_files_are_refused(saved):
    whole = saved.read_bytes()
    for content in [*(whole[:size] for size in range(0, len(whole), 97)), pickle.dumps(CRF())]:
        saved.write_bytes(content)
        with pytest.raises(ValueError, match="model is not a usable model"):
            fastcrf.load(saved)


def test_a_flipped_byte_is_refused_or_harmless(saved):
    whole, weights, refused = saved.read_bytes(), all_weights(fastcrf.load(saved)), 0
    for at in [*range(0, len(whole), 23), *range(len(whole) - 600, len(whole))]:
        saved.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            assert_array_equal(all_weights(fastcrf.load(saved)), weights)
        except ValueError:
            refused += 1
    assert refused > len(whole) // 30


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "version 2; upgrade"),
        ({"kind": "os.system"}, "kind is 'os.system'"),
        ({"classes": [1, 1]}, "distinct"),
        ({"classes": [[1]]}, "not a usable"),
        ({"embeddings": [["76", 10**12]]}, "incomplete"),
        ({"embeddings": [["77", 2]]}, "incomplete"),
        ({"columns": 10**15}, "too many columns"),
        ({"fit": {}}, "not a usable"),
        *(
            ({"options": {"c2": {"pattern": ["a", flags]}}}, "flag that is never saved")
            for flags in (int(re.DEBUG), 1, 1 << 20, 1 << 70, -129, 2.0, "i")
        ),
        ({"state_labels.i32": lambda a: a + 8}, "state_labels"),
        ({"state_attributes.i32": lambda a: a - 1}, "state_attributes"),
        ({"state_attributes.i32": lambda a: a[1:]}, "disagree"),
        ({"edge_attributes.i32": lambda a: a + 99}, "edge_attributes"),
        ({"name_sizes.i32": lambda a: a + 1}, "incomplete"),
        ({"chain_weights.f64": lambda a: a * np.nan}, "finite"),
    ],
)
def test_a_well_formed_file_with_wrong_contents_is_refused(saved, changes, message):
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    ((key, change),) = changes.items()
    if key in members:
        members[key] = change(
            np.frombuffer(members[key], "<i4" if "i32" in key else "<f8")
        ).tobytes()
    else:
        members["model.json"] = json.dumps(json.loads(members["model.json"]) | changes)
    with zipfile.ZipFile(saved, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    with pytest.raises(ValueError, match=message):
        fastcrf.load(saved)


def test_a_model_whose_attributes_are_all_embedded_loads(tmp_path):
    X = [[{"v": row} for row in np.eye(2)]]
    CRF().fit(X, [["a", "b"]]).save(tmp_path / "model")
    assert fastcrf.load(tmp_path / "model").predict(X) == [["a", "b"]]


def test_a_pattern_is_saved_without_its_debugging_flag(tmp_path, capsys):
    ner = fastcrf.SpanTagger(tokenizer=re.compile(r"[a-z]+", re.IGNORECASE | re.DEBUG))
    ner.fit(["to Oslo"], [[(3, 7, "CITY")]]).save(tmp_path / "model")
    capsys.readouterr()
    assert fastcrf.load(tmp_path / "model").tokenizer == re.compile(r"[a-z]+", re.IGNORECASE)
    assert capsys.readouterr().out == ""
