"""The distributions that the states of an `HMM` can emit, and the way to add your own."""

from fastcrf._hmm.families.base import Family
from fastcrf._hmm.families.bernoulli import Bernoulli
from fastcrf._hmm.families.categorical import Categorical
from fastcrf._hmm.families.gamma import Gamma
from fastcrf._hmm.families.gaussian import Gaussian, GaussianMixture
from fastcrf._hmm.families.multinomial import Multinomial
from fastcrf._hmm.families.negative_binomial import NegativeBinomial
from fastcrf._hmm.families.poisson import Poisson
from fastcrf._hmm.families.student_t import StudentT
from fastcrf._hmm.families.von_mises import VonMises

__all__ = [
    "Bernoulli",
    "Categorical",
    "Family",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "StudentT",
    "VonMises",
]

for _public in __all__:
    globals()[_public].__module__ = __name__  # so that pickles name no private module
