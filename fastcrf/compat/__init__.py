"""Stand-ins for python-crfsuite and sklearn-crfsuite, for programs written against them."""

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

__all__ = ["install"]

_PEERS = ("pycrfsuite", "sklearn_crfsuite")


class _Redirect(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports on demand, since only one of the two needs scikit-learn."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        is_ours = name.partition(".")[0] in _PEERS
        if is_ours and importlib.util.find_spec(f"{__name__}.{name}"):
            return ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"{__name__}.{module.__name__}")


def install() -> None:
    """Make ``import pycrfsuite`` and ``import sklearn_crfsuite`` give fastcrf's, from now on.

    Call it before importing anything that uses them: a module that already holds the real ones
    keeps them. Pickles of a real ``sklearn_crfsuite.CRF`` then load as fastcrf's.

    Estimators sent to other processes stay fastcrf's. A spawned worker that imports the two names
    itself must call this too: pass ``initializer=install`` to its pool.
    """
    if not any(isinstance(finder, _Redirect) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Redirect())
        for name in [name for name in sys.modules if name.partition(".")[0] in _PEERS]:
            del sys.modules[name]
