"""Replacing a file: errors, drafts and syncing."""

import os
import stat
import sys

import pytest

from fastcrf._core import files
from fastcrf._core.files import replacing


def test_an_error_about_another_file_keeps_its_name(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.txt"), replacing(tmp_path / "out"):
        (tmp_path / "absent.txt").read_bytes()
    assert list(tmp_path.iterdir()) == []


def test_the_next_save_clears_the_drafts_of_killed_saves_and_no_others(tmp_path):
    (tmp_path / f".fastcrf-{'0' * 16}.tmp").write_bytes(b"half a model")
    os.utime(tmp_path / f".fastcrf-{'0' * 16}.tmp", (0, 0))
    (tmp_path / ".fastcrf-notes.tmp").touch()
    with replacing(tmp_path / "slow") as slow:
        with replacing(tmp_path / "quick") as quick:
            quick.write(b"1")
        slow.write(b"2")
    assert sorted(os.listdir(tmp_path)) == [".fastcrf-notes.tmp", "quick", "slow"]


@pytest.mark.skipif(sys.platform == "win32", reason="a folder cannot be synced")
def test_the_file_is_synced_before_its_rename_and_the_folder_after(tmp_path, monkeypatch):
    synced = []

    def fsync(descriptor):
        synced.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), (tmp_path / "out").exists()))

    monkeypatch.setattr(os, "fsync", fsync)
    with replacing(tmp_path / "out"):
        pass
    assert synced == [(False, False), (True, True)]


@pytest.mark.parametrize("refusals", [2, 99])
def test_windows_is_given_time_to_close_the_target(refusals, tmp_path, monkeypatch):
    answers, rename = iter(range(refusals, -1, -1)), os.replace

    def replace(draft, target):
        if next(answers):
            raise PermissionError(13, "Access is denied", draft)
        rename(draft, target)

    def save():
        with replacing(tmp_path / "out") as file:
            file.write(b"new")

    monkeypatch.setattr(files, "_is_windows", lambda: True)
    monkeypatch.setattr(files, "_PAUSES", (0, 0, 0))
    monkeypatch.setattr(os, "replace", replace)
    (tmp_path / "out").write_bytes(b"old")
    if refusals == 2:
        save()
    else:
        with pytest.raises(PermissionError, match=r"open in another program.*out"):
            save()
    assert [p.read_bytes() for p in tmp_path.iterdir()] == [b"new" if refusals == 2 else b"old"]
