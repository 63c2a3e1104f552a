"""Models with closed-form posteriors. All their bags take one matrix product."""

from bayesbag.density import families
from bayesbag.fitters.conjugate.conjugate_model import ConjugateModel
from bayesbag.fitters.conjugate.count_models import (
    BetaBinomial,
    DirichletCategorical,
    GammaExponential,
    GammaPoisson,
)
from bayesbag.fitters.conjugate.normal_models import Normal, NormalMean
from bayesbag.fitters.conjugate.priors import GPrior, NormalInverseGamma, ZellnerSiow
from bayesbag.fitters.conjugate.regression import LinearRegression

__all__ = [
    "BetaBinomial",
    "ConjugateModel",
    "DirichletCategorical",
    "GPrior",
    "GammaExponential",
    "GammaPoisson",
    "LinearRegression",
    "Normal",
    "NormalInverseGamma",
    "NormalMean",
    "ZellnerSiow",
    "families",
]
