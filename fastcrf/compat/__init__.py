"""Stand-ins for python-crfsuite, sklearn-crfsuite and hmmlearn, for programs that use them."""

import importlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Collection
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

__all__ = ["install"]

_CRFSUITE = ("pycrfsuite", "sklearn_crfsuite")
_PEERS = (*_CRFSUITE, "hmmlearn")


class _Redirect(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """An import hook that loads a stand-in on demand, since some of them need scikit-learn."""

    def __init__(self, packages: Collection[str]) -> None:
        self.packages = packages

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        is_ours = name.partition(".")[0] in self.packages
        if is_ours and importlib.util.find_spec(f"{__name__}.{name}"):
            return ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"{__name__}.{module.__name__}")


def install(package: str | None = None) -> None:
    """Make imports of the CRFsuite packages, or of the one named, give fastcrf's from now on.

    Call it before importing anything that uses them: a module that already holds the real ones
    keeps them. Pickles of a real ``sklearn_crfsuite.CRF``, or of hmmlearn's models, then load as
    fastcrf's.

    Estimators sent to other processes stay fastcrf's. A spawned worker that imports the names
    itself must call this too: pass ``initializer=install`` to its pool, and any name in
    ``initargs``.

    Parameters
    ----------
    package : {"pycrfsuite", "sklearn_crfsuite", "hmmlearn"}, optional
        By default the first two. hmmlearn is replaced only if it is named.
    """
    if package not in (None, *_PEERS):
        raise ValueError(f"there is no stand-in for {package!r}, only for {', '.join(_PEERS)}")
    finders = [finder for finder in sys.meta_path if isinstance(finder, _Redirect)]
    wanted = set(_CRFSUITE) if package is None else {package}
    if new := wanted.difference(*(finder.packages for finder in finders)):
        sys.meta_path.insert(0, _Redirect(new))
        for name in [name for name in sys.modules if name.partition(".")[0] in new]:
            del sys.modules[name]
