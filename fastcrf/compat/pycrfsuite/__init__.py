"""The API of python-crfsuite, on fastcrf. docs/switching.md lists the differences."""

from fastcrf.compat.pycrfsuite._items import ItemSequence
from fastcrf.compat.pycrfsuite._tagger import Tagger
from fastcrf.compat.pycrfsuite._trainer import BaseTrainer, CRFSuiteError, Trainer

__all__ = ["CRFSUITE_VERSION", "BaseTrainer", "CRFSuiteError", "ItemSequence", "Tagger", "Trainer"]

CRFSUITE_VERSION = "0.12.2"  # whose files and behaviour this follows
