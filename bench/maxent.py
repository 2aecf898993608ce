"""MaxEnt against NLTK and scikit-learn, iterative scaling, and the four models on one corpus."""

import itertools
import warnings
from collections.abc import Iterator

import numpy as np
from nltk.classify import maxent
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from bench.corpora import TASKS, ppattach, read_sentences
from bench.crf import load
from bench.measure import Curve, Figure, Result, Row, duration, iteration, once, race
from fastcrf import CRF, MEMM, CategoricalHMM, ConvergenceWarning, MaxEnt
from fastcrf._core.progress import Progress
from fastcrf._core.threads import Team
from fastcrf._linear.layout import Form
from fastcrf._linear.solvers.table import SOLVERS
from fastcrf._linear.training.objective import LinearObjective
from fastcrf._linear.training.structure import Structure
from fastcrf._linear.training.training_set import read_training_set
from fastcrf._optimize.objective import Evaluator


def against_nltk() -> Iterator[Row]:
    """An iteration of NLTK's is the difference between a longer and a shorter fit."""
    X, y = ppattach("training")
    pairs = list(zip(X, y, strict=True))
    for algorithm, target in {"gis": 200, "iis": 100}.items():
        train = getattr(maxent, f"train_maxent_classifier_with_{algorithm}")
        short, long = race(
            *(lambda n=n, t=train: t(pairs, 0, max_iter=n) for n in (2, 7)), rounds=3
        )
        ours = [
            MaxEnt(algorithm=algorithm, fit_intercept=False, c2=0, max_iter=200, n_jobs=n)
            for n in (1, None)
        ]
        times = [iteration(model.fit(X, y)) for model in ours]
        yield Row(
            f"{algorithm.upper()} iteration on `ppattach`",
            "NLTK",
            (long - short) / 5,
            *times,
            target,
        )


def against_scikit_learn() -> Row:
    """With two classes it has one weight u where we have ±u / 2, so its C is 1 / c2."""
    X, y = ppattach("training")
    peer, ours = (
        LogisticRegression(fit_intercept=False),
        [MaxEnt(all_states=True, fit_intercept=False, n_jobs=n) for n in (1, None)],
    )
    times = race(
        lambda: peer.fit(DictVectorizer().fit_transform(X), y),
        *(lambda model=model: model.fit(X, y) for model in ours),
    )
    margins = peer.decision_function(DictVectorizer().fit_transform(X))
    signs = np.where(np.array(y) == peer.classes_[1], 1, -1)
    objective = np.logaddexp(0, -signs * margins).sum() + np.square(peer.coef_).sum() / 2
    accuracy = 100 * ours[1].score(*ppattach("devset"))
    note = f"objective {ours[1].objective_ / objective - 1:+.1e}, accuracy {accuracy:.2f}"
    return Row("`MaxEnt.fit` on `ppattach`", "scikit-learn", *times, 3, note)


def against_a_gradient() -> Iterator[Figure]:
    with Team(None) as team:
        structure = Structure(Form.SEQUENCE, boundaries=True)
        objective = LinearObjective(
            read_training_set(*load("chunk"), None, structure, team), 0, 1, team
        )
        evaluator, slope = Evaluator(objective, objective.zeros()), objective.zeros()
        for name in "GIS", "IIS":
            progress = Progress(max_iter=12, tol=0)
            SOLVERS[name.lower()].run(objective, None, progress, None)
            step = np.median(np.diff([entry["seconds"] for entry in progress.history]))
            (gradient,) = race(lambda: evaluator(slope, slope))
            measured = f"{step / gradient:.1f}× a gradient pass of {duration(gradient)}"
            yield Figure(f"CRF {name} iteration on `chunk`", measured, "3× at most")


def four_models() -> Iterator[Result]:
    task, (X, y) = TASKS["ewt"], load("ewt")
    tests, answers = task.load("test")
    words = [
        [[row[1] for row in rows] for rows in read_sentences(name)]
        for name in (task.train, task.test)
    ]
    flat = [list(itertools.chain(*part)) for part in (X, y, tests)]
    for model, (data, labels, test) in [
        (CategoricalHMM(), (words[0], y, words[1])),
        (MaxEnt(fit_intercept=False), flat),
        (MEMM(), (X, y, tests)),
        (CRF(), (X, y, tests)),
    ]:
        times = race(
            lambda m=model, d=data, s=labels: m.fit(d, s),
            lambda m=model, t=test: m.predict(t),
            rounds=3,
        )
        accuracy = 100 * np.mean(np.hstack(model.predict(test)) == np.hstack(answers))
        measured = (
            f"accuracy {accuracy:.2f}, `fit` {duration(times[0])}, `predict` {duration(times[1])}"
        )
        yield Figure(f"`{type(model).__name__}` on `ewt`", measured)
    least = CRF(tol=1e-8).fit(X, y).objective_
    for algorithm in "auto", "lbfgs", "iis", "gis":
        model = CRF(algorithm=algorithm, max_iter=500, tol=1e-5)
        if algorithm == "auto":  # it measures its objective only near the end
            models = [CRF(max_iter=n, tol=1e-5) for n in (1, 2, 3, 5, 8, 12)]
            seconds = [once(lambda m=m: m.fit(X, y))[0] for m in models]
            values = [m.objective_ for m in models]
        else:
            total, history = once(lambda m=model: m.fit(X, y))[0], model.history_
            seconds = [entry["seconds"] + total - history[-1]["seconds"] for entry in history]
            values = [entry["objective"] for entry in history]
        yield Curve(algorithm, seconds, [value / least - 1 for value in values], "ewt")


def run() -> Iterator[Result]:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield from against_nltk()
        yield against_scikit_learn()
        yield from against_a_gradient()
        yield from four_models()
