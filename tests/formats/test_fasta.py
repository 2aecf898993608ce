"""FASTA files."""

import gzip
import os
import tracemalloc
from io import BytesIO, StringIO
from pathlib import Path

import pytest

from fastcrf import io
from fastcrf._formats import fasta

TEXT = ";a note\n>one the first; a>b\nACGT\nac gt\n\n>empty\n> twö\nNN-*\n;more\nA"
RECORDS = [("one", "ACGTacgt"), ("empty", ""), ("twö", "NN-*A")]


@pytest.mark.parametrize("block", [1, 2, 3, 7, 1000])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_every_form_gives_the_same_records(block, end, monkeypatch):
    monkeypatch.setattr(fasta, "_BLOCK", block)
    text = "\ufeff" + TEXT.replace("\n", end)
    for source in BytesIO(text.encode()), BytesIO(gzip.compress(text.encode())), StringIO(TEXT):
        assert list(io.read_fasta(source)) == RECORDS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\nACGT\n", "line 2: a FASTA record must begin"),
        (b">a\nAC\nGT>b\nAC\n", "line 3: > must begin its line"),
        (">a\nAC\nG·\n".encode(), "line 3: '·' cannot be"),
        (b">a\nAC\n>\xe9\n", "line 3: .*--encoding"),
        (gzip.compress(b">a\nACGT\n", mtime=0)[:-4], "gzip data is damaged"),
        (b">" + b"a" * 2**23, "line 1: it is over"),
        (b">a\n        1 gatcctccat atacaacggt\n       21 atct\n", "line 2: .*GenBank"),
        (b">a\nACGT\nACGT   8\n", "line 3: .*numbers among its letters"),
        (b">a\nACGT # checked\n", "line 2: # must begin its line"),
    ],
    ids=range(9),
)
def test_a_mistake_names_its_line(data, message):
    with pytest.raises(ValueError, match=message):
        list(io.read_fasta(BytesIO(data)))


def test_a_hash_begins_a_comment_and_digits_alone_are_a_sequence():
    text = "# made today\n>a\nAC\n# checked > twice\nGT\n>mask\n0011\n"
    assert list(io.read_fasta(StringIO(text))) == [("a", "ACGT"), ("mask", "0011")]


@pytest.mark.parametrize("end", [b"\n", b""])
def test_a_long_record_is_held_once(end):
    source = BytesIO(b">a\n" + (b"ACGT" * 20 + end) * 200_000)
    tracemalloc.start()
    try:
        [(_, sequence)] = io.read_fasta(source)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(sequence) == 16_000_000 > peak / 1.25


def test_public_genomes(corpora):
    for name, size in ("lambda_virus.fa", 48_502), ("c_diphtheriae.fna.gz", 2_463_666):
        [(_, sequence)] = io.read_fasta(Path(os.environ["FASTCRF_DATA"], "dna", name))
        assert (len(sequence), set(sequence)) == (size, set("ACGT"))


def test_a_title_above_the_first_record_is_passed_over():
    assert list(io.read_fasta(StringIO("Phages, 2 of them\n\n>a\nAC\n"))) == [("a", "AC")]
    for text in "LOCUS a\nORIGIN 1\n", "MKVL\n>a\nAC\n":
        with pytest.raises(ValueError, match="line 1: a FASTA record must begin"):
            list(io.read_fasta(StringIO(text)))
