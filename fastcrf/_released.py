"""Pickles name the module of each class. These are the released names of modules that moved."""

import sys

from fastcrf import _formats
from fastcrf._core import errors
from fastcrf._formats import lines

for name, module in {
    "_limits": errors,
    "_estimator": errors,
    "_files": _formats,
    "_files.lines": lines,
}.items():
    sys.modules[f"fastcrf.{name}"] = module
