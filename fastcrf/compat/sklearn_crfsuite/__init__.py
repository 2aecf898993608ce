"""The API of sklearn-crfsuite, on fastcrf. It needs scikit-learn."""

from fastcrf.compat.sklearn_crfsuite import metrics, scorers, utils
from fastcrf.compat.sklearn_crfsuite.estimator import CRF

__all__ = ["CRF", "metrics", "scorers", "utils"]
