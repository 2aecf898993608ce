"""The API of hmmlearn, on fastcrf. It needs scikit-learn."""

from fastcrf.compat.hmmlearn import base, hmm, stats, utils, vhmm
from fastcrf.compat.hmmlearn._native import to_native

__all__ = ["base", "hmm", "stats", "to_native", "utils", "vhmm"]
__version__ = "0.3.3"  # of the hmmlearn that this stands in for
