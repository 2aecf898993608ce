"""Helpers for lists of sequences."""

from collections.abc import Iterable
from typing import Any

__all__ = ["flatten"]


def flatten(y: Iterable[Iterable[Any]]) -> list[Any]:
    """Join the sequences into one list."""
    return [label for labels in y for label in labels]
