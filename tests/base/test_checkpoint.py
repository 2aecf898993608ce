"""A fit that is killed goes on from its checkpoint."""

import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.base import clone

import fastcrf
from fastcrf import CRF, MEMM, CategoricalHMM, GaussianHMM, MaxEnt
from fastcrf._base import checkpoint
from tests.oracles import toy_corpus

X, Y = toy_corpus(300)
SERIES = np.repeat([0, 3, 0, 6, 3, 6], 50) + np.random.default_rng(0).normal(size=300)

KILLED = """
import os, pickle, sys
from fastcrf._base import checkpoint

model, data, saves = pickle.load(sys.stdin.buffer)
save, checkpoint._WORK_PER_SAVE = checkpoint.CheckpointFile.save, 0

def save_or_die(self, fit, arrays, count=iter(range(1, 10**6))):
    save(self, fit, arrays)
    if next(count) == saves:
        os._exit(9)

checkpoint.CheckpointFile.save = save_or_die
model.fit(*data, checkpoint=sys.argv[1])
"""


def held_out_loss(model, X, y):
    if y is None:
        return round(-model.score(X), 9)
    columns = [model.classes_.index(label) for labels in y for label in labels]
    shares = np.vstack(model.predict_proba(X))[range(len(columns)), columns]
    return round(-np.log(shares).mean(), 9)


def value(model, data):
    return model.score(*data) if isinstance(model, fastcrf.HMM) else model.objective_


@pytest.mark.parametrize(
    ("model", "data", "saves"),
    [
        (CRF(tol=1e-10, c1=0.1), (X, Y), 8),
        (MEMM(tol=1e-10), (X, Y), 15),
        (MaxEnt(tol=1e-10), ([x[0] for x in X], [y[0] for y in Y]), 8),
        (GaussianHMM(3, tol=1e-9, n_init=4), (SERIES,), 25),
        (CategoricalHMM(2, tol=1e-9, algorithm="baum-welch"), ((SERIES // 3).tolist(),), 5),
    ],
)
@pytest.mark.slow
def test_a_killed_fit_resumes_to_the_same_optimum(model, data, saves, tmp_path):
    path, job = tmp_path / "progress", pickle.dumps((model, data, saves))
    assert subprocess.run([sys.executable, "-c", KILLED, path], input=job).returncode == 9
    assert not fastcrf.load(path).converged_
    whole, resumed = clone(model).fit(*data), clone(model).fit(*data, checkpoint=path)
    assert value(resumed, data) == pytest.approx(value(whole, data), rel=1e-8)
    assert value(fastcrf.load(path), data) == value(resumed, data)
    assert clone(model).fit(*data, checkpoint=path).history_ == resumed.history_


@pytest.mark.parametrize(
    ("model", "data", "held_out"),
    [
        (CRF(c2=1e-6, algorithm="lbfgs", tol=0), (X[:30], Y[:30]), (X[30:], Y[30:])),
        (GaussianHMM(8, tol=0), (SERIES[::5],), (SERIES[1::5], None)),
    ],
)
def test_resuming_keeps_the_best_held_out_iterate(model, data, held_out, tmp_path):
    options = {"validation": held_out, "checkpoint": tmp_path / "progress"}
    losses = [held_out_loss(clone(model).fit(*data, **options), *held_out) for _ in range(4)]
    assert losses == sorted(losses, reverse=True)


def test_a_file_of_another_job_is_refused_and_kept(tmp_path):
    path = tmp_path / "progress"
    CRF().fit(X, Y, checkpoint=path)
    CRF(c2=1).fit(X, Y, checkpoint=path)
    before, renamed = path.read_bytes(), [[{"new": item} for item in x] for x in X]
    jobs = (X[1:], Y[1:]), (renamed, Y)
    for model, data in (CRF(c2=2), (X, Y)), (MEMM(), (X, Y)), *((CRF(), job) for job in jobs):
        with pytest.raises(ValueError, match="not a checkpoint of this data"):
            model.fit(*data, checkpoint=path)
    assert path.read_bytes() == before
    path.write_text("notes")
    with pytest.raises(ValueError, match="not a usable model"):
        CRF().fit(X, Y, checkpoint=path)
    with pytest.raises(OSError, match="nowhere"):
        CRF().fit(None, [], checkpoint=tmp_path / "nowhere/progress")


def test_saves_are_spaced_by_twenty_times_their_cost(tmp_path, monkeypatch):
    clock, saved = [0], []

    def save(self, fit, arrays):
        saved.append(fit)
        clock[0] += 2

    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(checkpoint.CheckpointFile, "save", save)
    keeper = checkpoint.CheckpointFile(tmp_path / "model", CRF())
    for now in [0, 39, 40, 79, 81]:
        clock[0] = now
        keeper.offer(lambda: clock[0])
    assert saved == [0, 40, 81]


@pytest.mark.parametrize(
    ("model", "data"), [(CRF(c1=0.1), (X[:40], Y[:40])), (GaussianHMM(2, n_init=2), (SERIES,))]
)
def test_a_finished_fit_is_not_trained_further_unless_an_option_changed(model, data, tmp_path):
    path = tmp_path / "progress"
    first = clone(model).fit(*data, checkpoint=path)
    before = path.read_bytes()
    again = clone(model).set_params(n_jobs=1).fit(*data, checkpoint=path)
    assert (again.history_, value(again, data)) == (first.history_, value(first, data))
    assert path.read_bytes() == before
    assert clone(model).set_params(tol=1e-7).fit(*data, checkpoint=path).history_ != first.history_


@pytest.mark.filterwarnings("ignore::fastcrf.ConvergenceWarning")
def test_a_fit_that_ran_out_of_iterations_trains_on(tmp_path):
    fits = [MEMM(max_iter=2).fit(X, Y, checkpoint=tmp_path / "progress") for _ in range(2)]
    assert fits[1].objective_ < fits[0].objective_


def test_other_held_out_data_is_a_reason_to_train_on(tmp_path):
    def history(validation):
        path = tmp_path / "progress"
        return CRF().fit(X[:30], Y[:30], validation=validation, checkpoint=path).history_

    first = history((X[30:60], Y[30:60]))
    assert history((X[30:60], Y[30:60])) == first
    assert history((X[60:90], Y[60:90])) != first
    assert "validation_loss" not in history(None)[0]


@pytest.mark.parametrize(
    "form",
    [
        lambda X, y: (np.fromiter(X, object), [[{label} for label in labels] for labels in y]),
        lambda X, y: ([[{k.encode(): v for k, v in item.items()} for item in x] for x in X], y),
    ],
    ids=["arrays and sets", "keys of bytes"],
)
def test_held_out_data_is_recognised_by_its_values(form, tmp_path):
    def history(rows):
        options = {"validation": form(X[rows], Y[rows]), "checkpoint": tmp_path / "progress"}
        return CRF().fit(X[:30], Y[:30], **options).history_

    assert history(slice(30, 60)) == history(slice(30, 60)) != history(slice(60, 90))


def test_held_out_data_is_the_same_whichever_of_its_strings_are_one_object(tmp_path):
    def history(labels):
        validation = [[["in"], ["Oslo"]]], [labels]
        options = {"validation": validation, "checkpoint": tmp_path / "progress"}
        return CRF().fit([[["Oslo"], ["in"]]], [["CITY", "OUT"]], **options).history_

    assert history(["OUT"] * 2) == history(["out".upper(), "out".upper()])
