"""Fast, exact linear-chain conditional random fields."""

from fastcrf._chain import Chain, Decoding, InfeasibleError
from fastcrf._config import show_config
from fastcrf._crf import CRF
from fastcrf._estimator import ConvergenceWarning, load
from fastcrf._version import __version__

__all__ = [
    "CRF",
    "Chain",
    "ConvergenceWarning",
    "Decoding",
    "InfeasibleError",
    "__version__",
    "load",
    "show_config",
]

for _public in (CRF, Chain, ConvergenceWarning, Decoding, InfeasibleError):
    _public.__module__ = __name__  # so that pickles and tracebacks name no private module
