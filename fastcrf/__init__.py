"""Fast, exact hidden Markov models, maximum-entropy models and conditional random fields."""

import importlib as _importlib
from types import ModuleType as _Module

from fastcrf._chain.chain import Chain
from fastcrf._chain.potentials import Decoding
from fastcrf._config import show_config
from fastcrf._core.errors import ConvergenceWarning, InfeasibleError, NotFittedError
from fastcrf._features.templates.template import Template
from fastcrf._features.templates.vectors import Vectors
from fastcrf._hmm.estimator import HMM
from fastcrf._hmm.presets import GMMHMM, CategoricalHMM, GaussianHMM, PoissonHMM
from fastcrf._labels.spans import Span
from fastcrf._linear.crf import CRF, MEMM
from fastcrf._linear.explanation import Explanation
from fastcrf._linear.maxent import MaxEnt
from fastcrf._linear.search.estimator import CRFCV
from fastcrf._linear.span_tagger import SpanTagger
from fastcrf._loading import load
from fastcrf._version import __version__

__all__ = [
    "CRF",
    "CRFCV",
    "GMMHMM",
    "HMM",
    "MEMM",
    "CategoricalHMM",
    "Chain",
    "ConvergenceWarning",
    "Decoding",
    "Explanation",
    "GaussianHMM",
    "InfeasibleError",
    "MaxEnt",
    "NotFittedError",
    "PoissonHMM",
    "Span",
    "SpanTagger",
    "Template",
    "Vectors",
    "__version__",
    "load",
    "show_config",
]

for _public in map(globals().get, __all__):
    if isinstance(_public, type):
        _public.__module__ = __name__  # so that pickles and tracebacks name no private module


def __getattr__(name: str) -> _Module:
    """The public modules load on first use, since some need heavy packages."""
    if name not in ("compat", "dask", "io", "metrics", "plot", "spacy", "torch", "transformers"):
        raise AttributeError(f"module 'fastcrf' has no attribute {name!r}")
    return _importlib.import_module(f"fastcrf.{name}")
