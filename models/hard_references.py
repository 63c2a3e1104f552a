"""Exact answers for the hard models, where sums or integrals give them. They use none of bayesbag.

Each takes the model and one bag's count for each row.
"""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import graph_inputs
from scipy import stats
from scipy.optimize import minimize
from scipy.special import betaln, expit, gammaln, log_expit, logsumexp, softmax


def observed(model):
    return model.rvs_to_values[model.observed_RVs[0]].data


def _constant(model, shape, kind):
    """The first array of the likelihood with this shape and kind of number."""
    leaves = graph_inputs(model.observed_RVs[0].owner.inputs)
    arrays = (leaf.data for leaf in leaves if isinstance(getattr(leaf, "data", 0), np.ndarray))
    return next(each for each in arrays if each.shape == shape and each.dtype.kind == kind)


def _moments(weights, values, variances=0):
    return weights @ values, weights @ (values**2 + variances)


def returns(model, counts):
    seen, size = observed(model), np.arange(observed(model)[counts > 0].max(), 401)
    choices = gammaln(size[:, None] + 1) - gammaln((size[:, None] - seen).clip(0) + 1)
    a, b = 1 + counts @ seen, 1 + counts.sum() * size - counts @ seen
    weights = softmax(choices @ counts + betaln(a, b))
    return {"size": _moments(weights, size), "rate": _moments(weights, *stats.beta.stats(a, b))}


def _changes(model, counts, points, prior_rate):
    """``points`` (settings x changes) cut Poisson counts into runs with exponential priors."""
    run = (np.arange(len(counts)) >= points[:, :, None]).sum(1)
    member = run[:, None] == np.arange(points.shape[1] + 1)[:, None]
    a, b = 1 + member @ (counts * observed(model)), prior_rate + member @ counts
    weights = softmax((gammaln(a) - a * np.log(b)).sum(1))
    return weights, _moments(weights, a / b, a / b**2)


def change_point(model, counts):
    weights, rates = _changes(model, counts, np.arange(60)[:, None], 0.3)
    before, after = np.transpose(rates)
    return {"change": _moments(weights, np.arange(60)), "before": before, "after": after}


def two_changes(model, counts):
    points = np.array(list(itertools.product(range(1, 60), range(60, 120))))
    weights, rates = _changes(model, counts, points, 0.25)
    first, second = (_moments(weights, own) for own in points.T)
    return {"first": first, "second": second, "rate": rates}


def abundance(model, counts):
    """On a grid of the two parameters, with up to 150 animals a site."""
    seen, animals = observed(model)[counts > 0], np.arange(151)
    density, chance = np.geomspace(2, 70, 150), np.linspace(0.02, 0.9, 150)
    sites = stats.binom.logpmf(seen[:, :, None], animals, chance[:, None, None, None]).sum(2)
    sites = np.log(np.exp(sites) @ stats.poisson.pmf(animals[:, None], density) + 1e-300)
    prior = stats.beta.logpdf(chance, 2, 2)[:, None] + stats.gamma.logpdf(density, 3, scale=1 / 0.3)
    weights = softmax(counts[counts > 0] @ sites + prior)
    return {
        "density": _moments(weights.sum(0), density),
        "chance": _moments(weights.sum(1), chance),
    }


def spike_and_slab(model, counts):
    """Every setting by Laplace, and those with weight again by importance sampling."""
    x = np.column_stack([np.ones(len(counts)), _constant(model, (750, 12), "f")])[counts > 0]
    x, counts = x * (2 * observed(model)[counts > 0, None] - 1), counts[counts > 0]
    used = np.array([(1, *own) for own in itertools.product((0, 1), repeat=12)], float)
    precision, mode = np.append(0.25, np.ones(12)), np.zeros(used.shape)
    squares = (x[:, :, None] * x[:, None]).reshape(len(x), -1)

    def height(points, used):
        return log_expit((points * used) @ x.T) @ counts - points**2 @ precision / 2

    for _ in range(6):
        miss = expit(-(mode * used) @ x.T)
        curvature = ((counts * miss * (1 - miss)) @ squares).reshape(-1, 13, 13)
        curvature = curvature * used[:, None] * used[:, :, None] + np.diag(precision)
        pull = (counts * miss) @ x * used - precision * mode
        mode += np.linalg.solve(curvature, pull[..., None])[..., 0]
    volume = -np.linalg.slogdet(curvature)[1] / 2
    heavy = softmax(height(mode, used) + volume) > 2e-6
    scores = np.random.default_rng(0).normal(size=(heavy.sum(), 32, 13))
    scores, used = np.hstack([scores, -scores]), used[heavy, None]
    points = mode[heavy, None] + scores @ np.linalg.cholesky(np.linalg.inv(curvature[heavy])).mT
    weights = softmax(height(points, used) + (scores**2).sum(2) / 2 + volume[heavy, None])
    # The leading settings hold most of the weight, so their few draws would show in the sds.
    mean = (weights[..., None] * points).sum(1) / weights.sum(1, keepdims=True)
    variance = np.linalg.inv(curvature[heavy]).diagonal(0, 1, 2)
    weights, mean = weights.sum(1), np.where(used[:, 0], mean, 0)
    return {
        "used": _moments(weights, used[:, 0, 1:]),
        "size": _moments(weights, mean[:, 1:], variance[:, 1:]),
        "intercept": _moments(weights, mean[:, 0], variance[:, 0]),
    }


def _near_normal(height, size):
    """Moments by importance sampling about the mode. ``height`` takes one point."""
    mode = minimize(lambda point: -height(point) / 1e4, np.zeros(size), tol=1e-7).x
    steps = 1e-3 * np.eye(size)
    curvature = [
        [
            sum(-i * j * height(mode + i * a + j * b) for i in (1, -1) for j in (1, -1))
            for a in steps
        ]
        for b in steps
    ]
    # Scores whose own mean and covariance are exact leave only the weights' noise.
    scores = np.linalg.qr(np.random.default_rng(0).normal(size=(300, size)))[0] * np.sqrt(300)
    scores = np.vstack([scores, -scores])
    points = mode + scores @ np.linalg.cholesky(np.linalg.inv(np.array(curvature) / 4e-6)).T
    return softmax(np.array([*map(height, points)]) + (scores**2).sum(1) / 2), points


def large(model, counts):
    x = _constant(model, (100_000, 10), "f") * (2 * observed(model)[:, None] - 1)
    return {"beta": _moments(*_near_normal(lambda b: log_expit(x @ b) @ counts - b @ b / 2, 10))}


def claims(model, counts):
    x, y = _constant(model, (40_000, 6), "f"), observed(model)

    def height(point):
        beta, alpha = point[:6], np.exp(point[6])
        rows = stats.nbinom.logpmf(y, alpha, alpha / (alpha + np.exp(x @ beta)))
        return rows @ counts - beta @ beta / 2 - alpha / 2 + point[6]

    weights, points = _near_normal(height, 7)
    return {
        "beta": _moments(weights, points[:, :6]),
        "alpha": _moments(weights, np.exp(points[:, 6])),
    }


EXACT = {
    each.__name__: each
    for each in (returns, change_point, two_changes, abundance, spike_and_slab, large, claims)
}


def growth_curves(models, counts):
    """Log evidences: the effects and the line exactly, and the scales over their prior."""
    who, day = np.divmod(np.arange(200), 10)
    design, gap = np.column_stack([np.ones(200), day]), observed(models["pooled"]) - 25
    member = (who == np.arange(20)[:, None]) * counts
    gram, pull = np.einsum("gr,ri,rj->gij", member, design, design), member @ (design.T * gap).T
    u = stats.qmc.Sobol(4, rng=0).random_base2(15)
    # Where sigma and the slopes' scale lie outside these ranges, the data leave no mass.
    sigma, second = 1.5 + 4.5 * u[:, 0], 1.2 * u[:, 3]
    first, tie = stats.halfnorm.ppf(u[:, 1], scale=5), 2 * stats.beta.ppf(u[:, 2], 2, 2) - 1
    root = np.array([[first, 0 * first], [second * tie, second * np.sqrt(1 - tie**2)]])
    root, noise = np.moveaxis(root, 2, 0)[:, None], sigma[:, None, None, None] ** 2
    found = []
    for kept in ([[0], [0]], [[1], [0]], [[1], [1]]):
        factor, own, along = root * kept, gram / noise, pull[..., None] / noise
        inner = np.eye(2) + factor.mT @ own @ factor
        spread = factor @ np.linalg.solve(inner, factor.mT)
        line = (own - own @ spread @ own).sum(1) + np.diag([1 / 100, 1 / 9])
        left = (along - own @ spread @ along).sum(1)
        square = counts @ gap**2 / sigma**2 - (along.mT @ spread @ along).sum((1, 2, 3))
        square -= (left.mT @ np.linalg.solve(line, left))[:, 0, 0]
        logs = np.linalg.slogdet(inner)[1].sum(1) + np.linalg.slogdet(line)[1] + np.log(900)
        logs = -(square + logs + counts.sum() * np.log(2 * np.pi * sigma**2)) / 2
        logs += np.log(4.5 * stats.halfnorm.pdf(sigma, scale=5))
        logs += np.log(1.2 * stats.halfnorm.pdf(second)) * kept[1][0]
        found.append(logsumexp(logs) - np.log(len(u)))
    return found


def clinics(models, counts):
    """Log evidences: each clinic's effect by Gauss-Hermite, and the rest on a grid."""
    dose, sign = models["pooled"]["doses"].get_value(), 2 * observed(models["pooled"]) - 1
    member = ((np.arange(600) % 30 == np.arange(30)[:, None]) * counts)[:, counts > 0].T
    dose, sign = dose[counts > 0], sign[counts > 0]
    levels, slopes, taus = np.linspace(-1, 1, 21), np.linspace(0, 1.6, 17), np.arange(0.04, 2, 0.08)
    nodes, masses = np.polynomial.hermite_e.hermegauss(21)
    fixed = levels[:, None, None, None] + slopes[:, None, None] * dose
    prior = stats.norm.logpdf(levels, 0, 1.5)[:, None] + stats.norm.logpdf(slopes) + np.log(0.01)

    def given(tau):
        each = log_expit(sign * (fixed + tau * nodes[:, None])) @ member
        return logsumexp(logsumexp(each, 2, masses[:, None] / masses.sum()).sum(2) + prior)

    return given(0), logsumexp([given(tau) for tau in taus], b=0.08 * stats.halfnorm.pdf(taus))


EVIDENCES = {each.__name__: each for each in (growth_curves, clinics)}


def integrated(model):
    """For conjugate centred effects, one a row, which long chains of NUTS get wrong too.

    Returns them, the rows' log-likelihood without them, and a function from the rows' counts to
    their mean and variance. None for any other model.
    """
    [rv], y = model.observed_RVs, observed(model)
    effects = model.free_RVs[-1]
    kinds, given = (effects.owner.op.name, rv.owner.op.name), effects.owner.inputs[2:]
    trials = rv.owner.inputs[-2]
    if kinds == ("beta", "binomial") and effects.ndim:

        def moments(counts):
            a, b = given[0] + counts * y, given[1] + counts * (trials - y)
            return a / (a + b), a * b / (a + b) ** 2 / (a + b + 1)

        return effects, pm.logp(pm.BetaBinomial.dist(*given, n=trials), y), moments
    if kinds == ("gamma", "poisson"):
        shape, inverse, hours = given[0], 1 / given[1], model["hours"].get_value()

        def moments(counts):
            a, b = shape + counts * y, inverse + counts * hours
            return a / b, a / b**2

        return (
            effects,
            pm.logp(pm.NegativeBinomial.dist(shape / inverse * hours, shape), y),
            moments,
        )
    if effects.owner.op.name == "dirichlet":

        def moments(counts):
            a = given[0] + counts[:, None] * y
            total = pt.sum(a, 1, keepdims=True)
            return a / total, a * (total - a) / total**2 / (total + 1)

        return effects, pm.logp(pm.DirichletMultinomial.dist(y.sum(1), given[0]), y), moments
    return None
