"""Errors while a file is replaced."""

import pytest

from fastcrf._core.files import replacing


def test_an_error_about_another_file_keeps_its_name(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.txt"), replacing(tmp_path / "out"):
        (tmp_path / "absent.txt").read_bytes()
    assert list(tmp_path.iterdir()) == []
