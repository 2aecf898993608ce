"""Models in open files, and damage that only shows after loading."""

import gzip
import io
import json
import os
import zipfile

import pytest

import fastcrf
from fastcrf import CRF, MEMM, CategoricalHMM

X, Y = [[["in"], ["Oslo"]], [["Lima"]]], [["O", "B-C"], ["B-C"]]


@pytest.mark.parametrize("method", ["save", "save_crfsuite"])
def test_an_open_file_gets_the_same_bytes_and_stays_open(method, tmp_path):
    crf, file = CRF(boundaries=False).fit(X, Y), io.BytesIO()
    file.write(b"before")
    getattr(crf, method)(file)
    getattr(crf, method)(tmp_path / "model")
    assert file.getvalue() == b"before" + (tmp_path / "model").read_bytes()
    file.seek(6)
    assert fastcrf.load(file).predict(X) == Y
    assert not file.closed


def test_a_pipe_and_a_gzip_file(tmp_path):
    hmm = CategoricalHMM().fit([["a", "b"]], [["x", "y"]])
    ends = os.pipe()
    with open(ends[0], "rb") as reader:
        with open(ends[1], "wb") as writer:
            hmm.save(writer)
        assert fastcrf.load(reader).classes_ == ["x", "y"]
    with gzip.open(tmp_path / "model.gz", "wb") as file:
        hmm.save(file)
    assert fastcrf.load(tmp_path / "model.gz").classes_ == ["x", "y"]


def test_a_text_file_is_refused():
    for use in CRF().fit(X, Y).save, fastcrf.load:
        with pytest.raises(ValueError, match="binary mode"):
            use(io.StringIO())


@pytest.mark.parametrize(
    "damage",
    [{"history": 3}, {"history": [1]}, {"history": [{}]}, {"objective": []}, {"converged": "no"}],
)
def test_a_damaged_record_of_the_fit_is_refused(damage):
    CRF().fit(X, Y).save(whole := io.BytesIO())
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(file := io.BytesIO(), "w") as copy:
        for name in source.namelist():
            data = source.read(name)
            if name == "model.json":
                document = json.loads(data)
                data = json.dumps(document | {"fit": document["fit"] | damage})
            copy.writestr(name, data)
    with pytest.raises(ValueError, match=r"not a usable model: its .* is damaged"):
        fastcrf.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("verbose", [True, "lines"])
def test_a_full_standard_error_does_not_cost_the_fit(verbose, monkeypatch):
    class Full(io.StringIO):
        def write(self, text):
            raise OSError(28, "No space left on device")

    for stream in Full(), None:
        monkeypatch.setattr("sys.stderr", stream)
        assert MEMM(verbose=verbose).fit(X, Y).predict(X) == Y
