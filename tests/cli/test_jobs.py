"""The command line in long jobs and in pipes."""

import io
import os
import select
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import fastcrf
from fastcrf._cli.main import main

TEXT = "in O\nOslo B-C\n\n" * 5
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs sh and select")


def test_a_checkpoint_and_progress_lines(cli):
    errors = cli("train a -o m --checkpoint c", a=TEXT).err
    assert errors.startswith("Iteration 1, ")
    assert errors.count("Iteration") < fastcrf.load("m").n_iter_
    assert "\r" not in errors
    assert cli("tag c a").out == cli("tag m a").out
    assert "Iteration" not in cli("train a -o again --checkpoint c").err
    assert Path("again").read_bytes() == Path("m").read_bytes()
    with pytest.raises(SystemExit):
        cli("train a -o m --checkpoint a")
    assert Path("a").read_text() == TEXT


@posix_only
@pytest.mark.parametrize(
    ("flags", "sentence"),
    [
        ("", b"in\nOslo\n\n"),
        ("", b"# id = 1\r\nin O\r\nOslo O\r\n\r\n"),
        ("--format text", b"in Oslo\n"),
        ("--format columns", b"Oslo name\n\n"),
        ("", b"Oslo\n\n"),
        ("", b'{"tokens": ["in", "Oslo"]}\n'),
    ],
)
def test_each_sentence_is_answered_before_the_next_arrives(cli, monkeypatch, flags, sentence):
    cli("train a -o m", a=TEXT)
    (questions, ask), (answers, answer) = os.pipe(), os.pipe()
    with open(questions) as stdin, open(answer, "w") as stdout, open(answers, "rb", 0) as replies:
        monkeypatch.setattr(sys, "stdin", stdin)
        monkeypatch.setattr(sys, "stdout", stdout)
        tagger = threading.Thread(target=main, args=[f"tag m {flags}".split()])
        tagger.start()
        try:
            # The start of the next sentence must not hold an answer back.
            for part in sentence + sentence[:2], sentence[2:]:
                os.write(ask, part)
                assert select.select([replies], [], [], 60)[0]
                assert replies.read(999).endswith(b"\tB-C\n\n")
        finally:
            os.close(ask)
            tagger.join()


def test_output_has_no_carriage_returns_on_windows(cli, monkeypatch):
    cli("train a -o m", a=TEXT)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(out := io.BytesIO(), newline="\r\n"))
    main(["tag", "m", "a"])
    assert out.getvalue() == b"in\tO\tO\nOslo\tB-C\tB-C\n\n" * 5


@pytest.mark.parametrize(("stream", "line"), [("stdin", "tag m"), ("stdout", "eval m a")])
def test_a_closed_stream_is_one_line(cli, monkeypatch, capsys, stream, line):
    cli("train a -o m", a=TEXT)
    with monkeypatch.context() as patch:
        patch.setattr(sys, stream, None)
        with pytest.raises(SystemExit):
            main(line.split())
    assert capsys.readouterr().err.endswith("put is closed\n")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", ">&- <&-"])
@pytest.mark.slow
def test_the_model_is_saved_whatever_becomes_of_the_messages(cli, redirection):
    Path("a").write_text(TEXT)
    script = f'"$0" -m fastcrf train a -o m {redirection}'
    done = subprocess.run(["sh", "-c", script, sys.executable], capture_output=True, check=True)
    assert (done.stdout, fastcrf.load("m").classes_) == (b"", ["B-C", "O"])
    script = '"$0" -m fastcrf tag m a >/dev/full'
    done = subprocess.run(["sh", "-c", script, sys.executable], capture_output=True)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)


class Trickle(io.RawIOBase):
    """A pipe whose writer pauses after every byte."""

    def __init__(self, text):
        self.buffer, self._data = self, io.BytesIO(text.encode())

    def read(self, size):
        return self._data.read(min(size, 1))


@pytest.mark.parametrize(
    "text",
    [
        'in\tO\n\n","\tO\n""""\tO\n',
        '"\tO\n\n' + "in\tO\n\n" * 60 + '","\tO\n',
        "in,O\n\nOslo,O\nin,O\n",
        "A long title\n\nWe flew to Oslo today\nIt rains in Oslo\n",
        "to prep\nOslo name\n\n" * 10,
        '[\n{"tokens": ["in"]},\n{"tokens": ["Oslo"]}\n]',
    ],
    ids=range(6),
)
def test_a_pipe_is_read_as_a_file_is(cli, monkeypatch, text):
    cli("train a -o m", a=TEXT)
    monkeypatch.setattr(sys, "stdin", Trickle(text))
    assert cli("tag m").out == cli("tag m b", b=text).out != ""


def test_a_title_of_one_word_does_not_hide_the_columns_below_it(cli, refusal):
    cli("train a -o m", a=TEXT)
    assert "--skip 1" in refusal("tag m b", b="Corpus\n\nin,O\nOslo,O\n")
    assert cli("tag m b --skip 1").out == "in,O,O\nOslo,O,B-C\n\n"
