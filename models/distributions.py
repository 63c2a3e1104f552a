"""Every distribution that PyMC exports, with parameters that depend on one positive number.

Each entry takes that number, and gives the arguments that follow the variable's name. Except for
those in ``UNBATCHED``, it may also be a vector with a number for each row.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

RING = np.roll(np.eye(4), 1, 0) + np.roll(np.eye(4), -1, 0)
PAIR = np.array([[1.0, 0.4], [0.4, 1.0]])
STEPS = 3

BASE_CLASSES = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}
ALIASES = {"DensityDist", "Lognormal"}
UNBATCHED = {"CAR", "KroneckerNormal", "LKJCorr", "MatrixNormal", "Wishart", "ZeroSumNormal"}
"""PyMC cannot give each row of these its own parameters."""


def share(a):
    return a / (1 + a)


def three(a):
    weights = pt.shape_padright(a) * np.array([1, 0, 0]) + np.array([0, 1, 0.5])
    return weights / pt.shape_padright(a + 1.5)


def scale_pair(a):
    return pt.shape_padright(a, 2) * PAIR


def start():
    return pm.Normal.dist(0, 1)


def start_of_two():
    return pm.MvNormal.dist(np.zeros(2), PAIR)


def _laplace(value, scale):
    return -abs(value) / scale - pt.log(2 * scale)


def _draw_laplace(scale, rng=None, size=None):
    return rng.laplace(0, scale, size)


def _simulate(rng, scale, size):
    return rng.normal(0, scale, size)


def _drift(x, rate):
    return -rate * x, 1.0


def given(*arguments, **keywords):
    return arguments, keywords


DISTRIBUTIONS = {
    "AR": lambda a: given([0.5], sigma=a, init_dist=start(), steps=STEPS),
    "AsymmetricLaplace": lambda a: given(kappa=2, mu=0, b=a),
    "Bernoulli": lambda a: given(share(a)),
    "Beta": lambda a: given(2 * a, 3),
    "BetaBinomial": lambda a: given(n=8, alpha=2 * a, beta=3),
    "Binomial": lambda a: given(8, share(a)),
    "CAR": lambda a: given(np.zeros(4), RING, 0.5, a),
    "Categorical": lambda a: given(three(a)),
    "Cauchy": lambda a: given(0, a),
    "Censored": lambda a: given(pm.Normal.dist(0, a), -1, 1),
    "ChiSquared": lambda a: given(4 * a),
    "CustomDist": lambda a: given(a, logp=_laplace, random=_draw_laplace),
    "DiracDelta": lambda a: given(2),
    "Dirichlet": lambda a: given(9 * three(a)),
    "DirichletMultinomial": lambda a: given(6, 9 * three(a)),
    "DiscreteUniform": lambda a: given(-2, 5),
    "DiscreteWeibull": lambda a: given(0.8, 1.5 * a),
    "EulerMaruyama": lambda a: given(0.3, _drift, (a,), init_dist=start(), steps=STEPS),
    "ExGaussian": lambda a: given(mu=0, sigma=1, nu=a),
    "Exponential": lambda a: given(a),
    "Flat": lambda a: given(),
    "GARCH11": lambda a: given(a, 0.2, 0.3, 1.0, steps=STEPS),
    "Gamma": lambda a: given(3 * a, 2),
    "GaussianRandomWalk": lambda a: given(0, a, init_dist=start(), steps=STEPS),
    "Geometric": lambda a: given(share(a)),
    "Gumbel": lambda a: given(0, a),
    "HalfCauchy": lambda a: given(a),
    "HalfFlat": lambda a: given(),
    "HalfNormal": lambda a: given(a),
    "HalfStudentT": lambda a: given(4, a),
    "HurdleGamma": lambda a: given(0.6, 3 * a, 2),
    "HurdleLogNormal": lambda a: given(0.6, 0, a / 2),
    "HurdleNegativeBinomial": lambda a: given(0.6, 3 * a, 4),
    "HurdlePoisson": lambda a: given(0.6, 3 * a),
    "HyperGeometric": lambda a: given(20, 8, 6),
    "ICAR": lambda a: given(RING, sigma=a),
    "Interpolated": lambda a: given(np.arange(4.0), np.array([0.1, 1, 0.4, 0.1])),
    "InverseGamma": lambda a: given(5, 4 * a),
    "KroneckerNormal": lambda a: given(np.zeros(4), covs=[scale_pair(a), PAIR]),
    "Kumaraswamy": lambda a: given(2 * a, 3),
    "LKJCholeskyCov": lambda a: given(
        eta=2 * a, n=3, sd_dist=pm.Gamma.dist(4, 4), compute_corr=False
    ),
    "LKJCorr": lambda a: given(n=3, eta=2 * a),
    "Laplace": lambda a: given(0, a),
    "LogNormal": lambda a: given(0, a / 2),
    "Logistic": lambda a: given(0, a),
    "LogitNormal": lambda a: given(0, a),
    "MatrixNormal": lambda a: given(np.zeros((2, 2)), rowcov=scale_pair(a), colcov=PAIR),
    "Mixture": lambda a: given([0.4, 0.6], [pm.Normal.dist(0, a), pm.Laplace.dist(1, 1)]),
    "Moyal": lambda a: given(0, a),
    "Multinomial": lambda a: given(6, three(a)),
    "MvGaussianRandomWalk": lambda a: given(
        np.zeros(2), cov=scale_pair(a), init_dist=start_of_two(), steps=STEPS
    ),
    "MvNormal": lambda a: given(np.zeros(2), scale_pair(a)),
    "MvStudentT": lambda a: given(5, mu=np.zeros(2), scale=scale_pair(a)),
    "MvStudentTRandomWalk": lambda a: given(
        nu=5, mu=np.zeros(2), scale=scale_pair(a), init_dist=start_of_two(), steps=STEPS
    ),
    "NegativeBinomial": lambda a: given(3 * a, 4),
    "Normal": lambda a: given(0, a),
    "NormalMixture": lambda a: given([0.4, 0.6], mu=[-1, 1], sigma=pt.shape_padright(a)),
    "OrderedLogistic": lambda a: given(a, [0, 1.5], compute_p=False),
    "OrderedMultinomial": lambda a: given(a, [0, 1.5], n=6, compute_p=False),
    "OrderedProbit": lambda a: given(a, [0, 1.5], compute_p=False),
    "Pareto": lambda a: given(5 * a, 1),
    "Poisson": lambda a: given(3 * a),
    "PolyaGamma": lambda a: given(2, a),
    "RandomWalk": lambda a: given(
        init_dist=start(), innovation_dist=pm.StudentT.dist(5, sigma=a), steps=STEPS
    ),
    "Rice": lambda a: given(nu=a, sigma=1),
    "Simulator": lambda a: given(_simulate, a),
    "SkewNormal": lambda a: given(alpha=2, mu=0, sigma=a),
    "SkewStudentT": lambda a: given(4, 3, mu=0, sigma=a),
    "StickBreakingWeights": lambda a: given(2 * a, 2),
    "StudentT": lambda a: given(4, sigma=a),
    "Triangular": lambda a: given(0, 1, share(a)),
    "Truncated": lambda a: given(pm.Gamma.dist(3, 2 * a), 0.5, 3),
    "TruncatedNormal": lambda a: given(0, a, lower=-0.5, upper=2),
    "Uniform": lambda a: given(0, a),
    "VonMises": lambda a: given(3, 2 * a),
    "Wald": lambda a: given(1, 4 * a),
    "Weibull": lambda a: given(2 * a, 1),
    "Wishart": lambda a: given(5, scale_pair(a)),
    "WishartBartlett": lambda a: given(PAIR, 5),
    "ZeroInflatedBinomial": lambda a: given(0.7, 8, share(a)),
    "ZeroInflatedNegativeBinomial": lambda a: given(0.7, 3 * a, 4),
    "ZeroInflatedPoisson": lambda a: given(0.7, 3 * a),
    "ZeroSumNormal": lambda a: given(a, support_shape=(3,)),
}


def _icar(rng, number):
    precision = 2 * np.eye(4) - RING + 1 / (0.001 * 4) ** 2
    return rng.multivariate_normal(np.zeros(4), np.linalg.inv(precision), number)


# For a = 1, where PyMC cannot draw. A flat prior's draws cover all that the data allow.
DRAWS = {
    "Flat": lambda rng, number: rng.uniform(-20, 20, number),
    "HalfFlat": lambda rng, number: rng.uniform(0, 20, number),
    "ICAR": _icar,
    "WishartBartlett": lambda rng, number: stats.wishart(5, PAIR).rvs(number, rng),
}
