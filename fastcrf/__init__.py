"""Fast, exact hidden Markov models, maximum-entropy models and conditional random fields."""

from fastcrf._chain import Chain, Decoding, InfeasibleError
from fastcrf._config import show_config
from fastcrf._estimator import ConvergenceWarning, load
from fastcrf._hmm.builtin import GMMHMM, CategoricalHMM, GaussianHMM, PoissonHMM
from fastcrf._hmm.estimator import HMM
from fastcrf._linear.crf import CRF, MEMM
from fastcrf._linear.maxent import MaxEnt
from fastcrf._version import __version__

__all__ = [
    "CRF",
    "GMMHMM",
    "HMM",
    "MEMM",
    "CategoricalHMM",
    "Chain",
    "ConvergenceWarning",
    "Decoding",
    "GaussianHMM",
    "InfeasibleError",
    "MaxEnt",
    "PoissonHMM",
    "__version__",
    "load",
    "show_config",
]

for _public in map(globals().get, __all__):
    if isinstance(_public, type):
        _public.__module__ = __name__  # so that pickles and tracebacks name no private module
